"""Language models, members of an ensemble and the internal language model, built in the step of a search.

Each is known by the plan that it has on its own. Its layers are then made again from its net dict, where they read the
labels that the search chooses. So their state follows the beam, compiles and exports as the model's own does.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

from rnnframe.core.call import Call
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.scope import Place
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.losses import LOSSES
from rnnframe.losses.sampling import SamplingLoss
from rnnframe.network import Mode, Network, Plan
from rnnframe.network.graph import names, reachable
from rnnframe.network.scopes import Input, NetScope, RootScope
from rnnframe.rec.ctc_decode import CtcDecode
from rnnframe.rec.layer import RecLayer, loop_around
from rnnframe.rec.nodes import Previous, StepIndex, StepOf
from rnnframe.rec.rebuilding import RebuiltScope, held
from rnnframe.rec.search_site import SearchSite
from rnnframe.rec.transducer_decode import TransducerDecode
from rnnframe.search.blank_layers import IsLabel
from rnnframe.search.choice import Choice
from rnnframe.search.ensemble import LogProbs
from rnnframe.search.labels import LabelSet
from rnnframe.search.transducer_beam import CurrentFrame
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.dim import BATCH


class GuestScope(RootScope):
    """The outermost scope of another network within the plan of `host`. It reads the host's inputs named `shared`."""

    def __init__(self, name: str, network: Network, mode: Mode, host: Layer, shared: Collection[str] = ()) -> None:
        super().__init__(network.net_dict, network.extern_data, network.settings, mode, network.config)
        self.host, self.shared = _outermost(host), shared
        self.made, self.path, self.param_path = self.host.made, f"{name}:", param_prefix(name)

    def data(self, key: str) -> Layer:
        return self.host.data(key) if (key or "data") in self.shared else super().data(key)


def param_prefix(name: str) -> str:
    """What the names of another network's parameters begin with. No layer's folder has a colon."""
    return f"{name}:/"


@dataclasses.dataclass(frozen=True, eq=False)
class EnsembleMember:
    name: str
    network: Network
    plan: Plan
    site: SearchSite
    weights: Mapping[str, Tensor]
    """By the names that they have in the plan of the search."""

    def beside(self, layer: Layer) -> Layer:
        root, searcher = GuestScope(self.name, self.network, Mode.SEARCH, layer, self.plan.inputs), self.site.searcher
        if isinstance(searcher, CtcDecode):
            frames = root.resolve(searcher.scope.path + searcher.source_names()[0])
            return root.add(LogProbs("log_probs", frames, searcher.input_type, root))
        loop, choice = _loop_of(layer), _only_choice(self.site)
        if transducer := _transducer_in(root, self.site):
            encoder = transducer.scope.resolve(transducer.encoder)
            leader = loop.inner.layers["frame"]
            assert isinstance(leader, CurrentFrame)
            frame = loop.inner.add(CurrentFrame(f"{self.name}:frame", encoder, loop.inner, leader.encoder))
            prediction = transducer.prediction_in(loop, f"{self.name}:")
            return _log_probs(self.name, transducer.joint_in(loop, f"{self.name}:", frame, prediction), choice, loop)
        own = root.resolve(searcher.path)
        assert isinstance(own, RecLayer)
        given = {choice.name: layer}
        for feed in (x for x in searcher.order.feeds if isinstance(x, StepOf)):
            sequence = own.inner.resolve(feed.name).source_layers[0]
            given[feed.name] = loop.inner.add(StepOf(f"{self.name}:{feed.name}", sequence, loop.inner))
        unit = RebuiltScope(own.inner, loop, self.name, given)
        return _log_probs(self.name, unit.resolve(choice.source_names()[0]), choice, loop)


@dataclasses.dataclass(frozen=True, eq=False)
class DecoderWithoutInput:
    """The model's own decoder, in which everything that comes from the input is zero."""

    site: SearchSite

    def __post_init__(self) -> None:
        if self.site.is_ctc or not self._from_input:
            raise ConfigError("it has no decoder that reads both an input and its own labels")
        _only_choice(self.site)

    def beside(self, layer: Layer) -> Layer:
        loop, choice = _loop_of(layer), _only_choice(self.site)
        if transducer := _transducer_in(_outermost(layer), self.site):
            frame, prediction = Zeros.like(loop.inner.layers["frame"]), loop.inner.layers["prediction"]
            return _log_probs("ilm", transducer.joint_in(loop, "ilm:", frame, prediction), choice, loop)
        unit = ZeroingScope(loop.inner, loop, "ilm", {choice.name: layer})
        unit.zeroed = self._from_input
        return _log_probs("ilm", unit.resolve(choice.source_names()[0]), choice, loop)

    @functools.cached_property
    def _from_input(self) -> set[str]:
        """The paths of the floats that the loop reads from outside, and that depend on the input."""
        assert isinstance(self.site.searcher, RecLayer)
        order = self.site.searcher.order
        return {x.path for x in (*order.outer, *order.feeds) if "float" in x.output.dtype and _inputs_of([x])}


@dataclasses.dataclass(frozen=True, eq=False)
class LanguageNetwork:
    """A language model: a loop with a `choice`, or layers that read the labels, delayed by one, as their only input."""

    name: str
    network: Network
    plan: Plan
    site: SearchSite | None
    """Its loop, if it has one that chooses."""
    own_labels: LabelSet
    search_labels: LabelSet
    columns: Sequence[int]
    """For each label of the search, its number in the language model."""
    weights: Mapping[str, Tensor]

    def beside(self, layer: Layer) -> Layer:
        loop, blank = _loop_of(layer), self.search_labels.blank
        root, gate = GuestScope(self.name, self.network, self.plan.mode, layer), None
        if blank is not None:
            given = {"from": layer.name, "initial_output": True}
            gate = loop.previous(loop.inner.add(IsLabel(f"{self.name}:is_label", given, loop.inner, blank)), loop.inner)
            if any(isinstance(x, StepIndex) for x in self.plan.running):
                raise ConfigError("the language model reads ':i', which counts the blanks of this search too")
        chosen = self._chosen(layer, loop)
        if self.site:
            scores = self._of_loop(self.site, root, loop, chosen, gate)
        else:
            scores = self._of_sequence(root, loop, loop.previous(chosen, loop.inner), gate)
        return held(f"{self.name}:held", scores, gate, loop) if gate else scores

    def _chosen(self, choice: Layer, loop: RecLayer) -> Layer:
        if not loop.prompt:
            return loop.inner.add(Renumbered(f"{self.name}:label", choice, self.columns, self.own_labels))
        if list(self.columns) != list(range(self.own_labels.size)):
            raise ConfigError("the language model must number the labels as this model does, as they share a prompt")
        return choice

    def _of_loop(self, site: SearchSite, root: NetScope, loop: RecLayer, chosen: Layer, gate: Layer | None) -> Layer:
        own, choice = root.resolve(site.searcher.path), _only_choice(site)
        assert isinstance(own, RecLayer)
        given = {choice.name: chosen}
        if gate:
            # The gate is true one step after a label, and what is computed from that label must be there by then.
            ungated = RebuiltScope(own.inner, loop, f"{self.name}:after", given)
            given = {name: ungated.resolve(name) for name in _functions_of(choice)}
        unit = RebuiltScope(own.inner, loop, self.name, given, gate)
        return _log_probs(self.name, unit.resolve(choice.source_names()[0]), choice, loop)

    def _of_sequence(self, root: NetScope, loop: RecLayer, label: Layer, gate: Layer | None) -> Layer:
        ((name, output),), (key,) = self.plan.output_layers.items(), self.plan.inputs
        scope = RebuiltScope(root, loop, self.name, {f"data:{key}": label}, gate)
        for planned in (x for x in self.plan.order if isinstance(x, RecLayer)):  # Its steps become the search's.
            own = root.resolve(planned.path)
            assert isinstance(own, RecLayer)
            if own.scope is not root:
                raise ConfigError(f"the language model's loop {planned.path!r} must not lie in a subnetwork")
            frame = scope.build(f"{own.name}/source", {"class": "copy", "from": own.source_names()})
            unit = RebuiltScope(own.inner, loop, f"{self.name}:{own.name}", {"data:source": frame}, gate)
            unit.parent, scope.layers[own.name] = scope, unit.resolve("output")
        return loop.inner.add(LogProbs(f"{self.name}:log_probs", scope.resolve(name), _score_type(output), loop.inner))


def check_reads_only_labels(site: SearchSite) -> None:
    """Refuse a loop that is no language model."""
    assert isinstance(site.searcher, RecLayer)
    _only_choice(site)
    if read := _inputs_of([*site.searcher.order.outer, *site.searcher.order.feeds]):
        raise ConfigError(f"it is no language model, as its decoder reads {names(read)}")


class Renumbered(Layer):
    """The label that a choice has picked, as another network numbers it."""

    layer_class = "renumbered"

    def __init__(self, name: str, choice: Layer, numbers: Sequence[int], other: LabelSet) -> None:
        super().__init__(name, {"initial_output": other.start}, choice.scope, Place(sources=(choice,)))
        self.numbers, self.count = numbers, other.size

    def guess(self) -> Guess | None:
        return Confidence.CERTAIN, self.plan()

    def plan(self) -> Data:
        return Data.of([BATCH], **labels(self.count))

    def call(self, run: Call) -> Tensor:
        return tf.gather(tf.constant(self.numbers, tf.int32), run.input.placeholder)


class Zeros(Layer):
    layer_class = "zeros_like"

    @classmethod
    def like(cls, layer: Layer) -> Layer:
        place = Place(f"{layer.path}:zeros", layer.param_path, (layer,))
        return layer.scope.add(cls(layer.name, {}, layer.scope, place))

    def call(self, run: Call) -> Data:
        return run.input.with_placeholder(tf.zeros_like(run.input.placeholder))


class ZeroingScope(RebuiltScope):
    """Its layers read zeros in the place of those whose paths are `zeroed`."""

    zeroed: Collection[str] = ()

    def resolve(self, reference: str) -> Layer:
        found = super().resolve(reference)
        if found.path in self.zeroed and f"zeros {found.path}" not in self.layers:
            self.layers[f"zeros {found.path}"] = Zeros.like(found)
        return self.layers.get(f"zeros {found.path}", found)


def _outermost(layer: Layer) -> NetScope:
    assert isinstance(layer.scope, NetScope)
    return layer.scope.outermost


def _loop_of(choice: Layer) -> RecLayer:
    loop = loop_around(choice)
    if loop is None or choice.scope is not loop.inner:
        raise ConfigError("another network can only run beside a 'choice' that stands directly in its loop's unit")
    return loop


def _only_choice(site: SearchSite) -> Choice:
    if len(site.choices) > 1:
        raise ConfigError("its loop has several 'choice' layers")
    _loop_of(site.choices[0])
    return site.choices[0]


def _transducer_in(root: NetScope, site: SearchSite) -> TransducerDecode | None:
    """The layer of `root` that corresponds to the `transducer_decode` of a plan's site."""
    found = [root.resolve(x.path) for x in site.after if isinstance(x, TransducerDecode)]
    return next((layer for layer in found if isinstance(layer, TransducerDecode)), None)


def _log_probs(name: str, scores: Layer, choice: Choice, loop: RecLayer) -> Layer:
    return loop.inner.add(LogProbs(f"{name}:log_probs", scores, choice.input_type, loop.inner))


def _score_type(output: Layer) -> str:
    """Whether a language model's output holds probabilities, their logarithms or logits, as its loss takes them."""
    if stated := (output.common.loss_opts or {}).get("input_type"):
        return stated
    if isinstance(output, RecLayer):
        return _score_type(output.inner.resolve("output"))
    if output.find_sub_output("before_log_softmax"):
        return "log_prob"
    is_sampled = output.common.loss in LOSSES and issubclass(LOSSES[output.common.loss or ""], SamplingLoss)
    return "logits" if is_sampled and not output.find_sub_output("before_softmax") else "prob"


def _inputs_of(layers: Iterable[Layer]) -> list[Layer]:
    return [x for x in reachable(layers, lambda layer: layer.inputs) if isinstance(x, Input)]


def _functions_of(choice: Choice) -> Mapping[str, Layer]:
    """The choice, and the layers of its unit that read it in the same step. They may depend on nothing else."""
    loop = _loop_of(choice)
    needed = set(reachable(choice.source_layers, lambda x: [] if x is choice else x.inputs))
    after: set[Layer] = {choice}
    for layer in (x for x in loop.order.body if x in needed and x is not choice and not isinstance(x, Previous)):
        if after.isdisjoint(layer.inputs):
            continue
        if layer.states or any(x in loop.order.body and x not in after for x in layer.inputs):
            raise ConfigError(
                f"beside a model with a blank, the language model's {layer.path!r} must read 'prev:{choice.name}', "
                f"and not {choice.name!r}"
            )
        after.add(layer)
    return {layer.name: layer for layer in loop.order.body if layer in after and layer.scope is loop.inner}
