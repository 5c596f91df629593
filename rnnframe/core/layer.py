"""`Layer`: options, links to other layers, a plan that needs no TensorFlow, and a computation."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from rnnframe.core.call import Call
from rnnframe.core.common_options import CommonOptions, Ref, noise_dims, refs_in
from rnnframe.core.declarations import Declarations
from rnnframe.core.layer_plan import PlanDraft
from rnnframe.core.loss_registry import LOSSES
from rnnframe.core.out_shape import template_like
from rnnframe.core.out_type import check_stated_type, with_lengths_of
from rnnframe.core.overrides import is_overridden, still_holds
from rnnframe.core.params import param_folder
from rnnframe.core.scope import BorrowingScope, EnclosingLoop, Place, Scope
from rnnframe.core.streaming import NeedsTrial, Streaming
from rnnframe.core.template_request import TemplateRequest
from rnnframe.core.traits import Traits
from rnnframe.errors import ConfigError, known, unknown
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor
from rnnframe.options import Configurable
from rnnframe.tensor.align import Concatenation
from rnnframe.tensor.axes import Axes, find_dim, find_dims
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, SINGLE_STEP, Dim, dims_in
from rnnframe.tensor.masking import is_extreme


class Confidence(enum.IntEnum):
    """How far the planner trusts a guess at a template, when `prev:` closes a cycle."""

    LAST_RESORT = 0
    WIDTH_ONLY = 1
    SOME_INPUTS = 2
    CERTAIN = 3


Guess = tuple[Confidence, Data]

_IN_PLACE_OF_OUTPUT = ("before_softmax", "before_log_softmax", "table")


class InitialValue(NamedTuple):
    """A layer whose output is a parameter's initial value. `renaming` maps its dims to the parameter's `dims`."""

    source: Layer
    renaming: dict[Dim, Dim]
    dims: tuple[Dim, ...]


class Layer(Configurable, Traits, Declarations):
    """A subclass declares its options as annotated attributes, and implements `plan` and `call`.

    A layer always sees one batch axis. In a loop it is planned for one step, and its rows may then be one step's
    sequences, their hypotheses, or all steps at once; it need not know which.

    The builder takes a layer through three phases. `link` finds its inputs, `replan` gives its frozen `LayerPlan`, and
    `seal` ends planning. After that the layer does not change, however often `call` runs.
    """

    layer_class: ClassVar[str] = ""
    scope: Scope[Layer]

    def __init__(
        self, name: str, given: Mapping[str, Any], scope: Scope[Layer], place: Place[Layer] | None = None
    ) -> None:
        self._place = place = place or Place()
        self.name = name
        self.scope = scope
        self.path = place.path or scope.path + name
        self.given = given
        own = self.spellings()
        common = {*CommonOptions.spellings(), *CommonOptions.ignored_options, *CommonOptions.unrunnable_options}
        is_common = {key: key in common and key not in own for key in given}
        super().__init__({key: value for key, value in given.items() if not is_common[key]}, scope.behavior_version)
        self.common = CommonOptions({**scope.common_defaults, **{key: given[key] for key in given if is_common[key]}})
        for key, reason in {**CommonOptions.unrunnable_options, **self.unrunnable_options}.items():
            # For an index, 0 is a value like any other. Elsewhere it switches the option off.
            if key not in own and given.get(key) is not None and (given[key] or key.endswith("_idx")):
                self.refusal = ConfigError(f"option {key!r} is not supported: {reason}")
        own_folder = param_folder(scope.param_path, name, self.common.name_scope)
        self.param_path = own_folder if place.param_path is None else place.param_path
        self.source_layers: list[Layer] = list(place.sources)
        self.links: dict[str, Layer] = {}
        """Further inputs, by reference or by a key of the subclass's choice."""
        self.template_links: dict[str, Layer] = {}
        """Layers of which only the template is needed."""
        self.sub_outputs: dict[str, SubOutput] = {}
        """Those of `sub_output_names` that another layer reads."""

    @classmethod
    def suggested_names(cls) -> list[str]:
        return [*cls.spellings(), *CommonOptions.spellings()]

    @classmethod
    def variant(cls, given: Mapping[str, Any]) -> type[Layer]:
        """The class that handles these options."""
        return cls

    @classmethod
    def get_out_data_from_opts(cls, name: str, sources: Sequence[Any] = (), **options: Any) -> Data:
        """The output's template. Inputs, also those in options, are given as `Data` or as layers.

        The builder gets every template from here. This version runs `plan`: on the builder's own layer if the
        arguments are still the builder's, and otherwise on a layer that it makes from them.
        """
        request = TemplateRequest.carried_by(sources)
        if request and request.matches(cls, name, sources, options):
            return request.layer._run_plan()
        inputs: dict[str, Layer] = {}
        given = {key: _named(value, inputs) for key, value in {**options, "from": list(sources)}.items()}
        if isinstance(given.get("target"), str) and given["target"] in inputs:
            given["target"] = f"layer:{given['target']}"
        neighbours = [request.layer] if request else [x for x in inputs.values() if not isinstance(x, TemplateOnly)]
        scope = BorrowingScope(inputs, neighbours[0].scope if neighbours else None)
        if request:
            scope.take_settings_of(request.layer.scope)
        elif neighbours:
            scope.behavior_version = neighbours[0].scope.behavior_version
        return cls.variant(given)._template_alone(name, given, scope)

    @classmethod
    def _template_alone(cls, name: str, given: Mapping[str, Any], scope: BorrowingScope[Layer]) -> Data:
        layer = cls(name, given, scope)
        layer.link()
        for other in layer.template_inputs:
            if not other.is_planned:  # It is a sub-output that nothing has read so far.
                other.replan()
        return layer.replan(by_class=False).replace(beam=layer.hypotheses())

    def keeps(self, member: str) -> bool:
        """Whether what `member` promises holds for this class's `call`. Ask before taking a shortcut by it."""
        return still_holds(type(self), member)

    def has_shortcut(self, method: str) -> bool:
        """Whether it has this optional method, such as `call_sequence`, and that stands for its `call`."""
        return is_overridden(type(self), method) and self.keeps(method)

    # Linking

    def link(self) -> None:
        """Find the inputs. Their templates are not known yet."""
        self.source_layers = self.source_layers or [self.scope.resolve(name) for name in self.source_names()]
        for name in self.options():
            self.links.update({ref: self.scope.resolve(ref) for ref in refs_in(getattr(self, name))})
        for ref in refs_in(self.common.state):
            self.links["state"] = self.scope.resolve(ref)

    def link_target(self) -> None:
        """For a layer whose `n_out` defaults to the size of its target."""
        key = self.common.target_key or (self.common.loss and self.scope.default_target)
        if key and self.common.width is None:
            self.template_links["target"] = self.scope.target(key)

    def source_names(self) -> tuple[Ref, ...]:
        names = self.common.sources
        if names is None and self.takes_sources and self.scope.behavior_version >= 1:
            raise ConfigError("option 'from' is required from behavior_version 1 on")
        if names is None:
            return (Ref("data"),) if self.takes_sources else ()
        return names if isinstance(names, tuple) else (names,)

    @property
    def inputs(self) -> list[Layer]:
        """The layers whose values `call` needs."""
        gate = [self.scope.gate] if self.states and self.scope.gate else []
        return [*self.source_layers, *self.links.values(), *gate]

    @property
    def template_inputs(self) -> list[Layer]:
        """The layers whose templates `plan` needs."""
        links = (layer for key, layer in self.links.items() if key != "state" or self.common.state is None)
        return [*self.source_layers, *links, *self.template_links.values()]

    @property
    def start_inputs(self) -> list[Layer]:
        """Those of `inputs` that `first_state` reads, before the loop."""
        return [self.links["initial"]] if self.states and "initial" in self.links else []

    @property
    def requires(self) -> list[Layer]:
        """The layers that must run if this one does."""
        return self.inputs

    def sub_output_names(self) -> Iterable[str]:
        """The further outputs, which others read as "layer/name"."""
        return ()

    def sub_output(self, name: str) -> Layer:
        if name not in self.sub_output_names():
            raise ConfigError(unknown(f"part of {self.path!r}", name, self.sub_output_names()))
        if name not in self.sub_outputs:
            self.sub_outputs[name] = SubOutput(self, name)
        return self.sub_outputs[name]

    def passed_on(self) -> Layer | None:
        """The layer whose value this one gives unchanged, if it does. It may be asked before `link`."""
        return None

    def original(self) -> Layer:
        """The layer itself, unless it only stands for one that was planned in another network."""
        return self

    def concatenated_layers(self) -> list[Layer]:
        """The layers whose features lie side by side in this one's output. Pretraining grows each on its own."""
        return [self]

    def namesake_param(self) -> str | None:
        """The parameter that is named after the layer, if there is one. Two layers can share it despite their names."""
        return None

    def initial_values(self) -> Mapping[str, InitialValue]:
        """The parameters that start as another layer's output, once it is planned."""
        return {}

    def named_dims(self) -> list[Dim]:
        """The dims that its options say its output has. Other layers can take their lengths from here."""
        return dims_in([value for key, value in self.given.items() if key.startswith("out_")])

    def state_of_output(self) -> str | None:
        """The declared state that holds the layer's output, if there is one. `prev:` starts from its initial value."""
        return None

    def offered(self, name: str) -> Layer | None:
        """The sub-output of this name, if there is one."""
        return self.sub_output(name) if name in self.sub_output_names() else None

    def find_sub_output(self, name: str) -> Layer | None:
        """The sub-output of this name, here or in the layer whose value this one passes on.

        One that readers take in place of the output, such as the logits, is not found behind an overridden `call`.
        """
        layer: Layer | None = self
        seen = set()
        while layer and layer not in seen:
            if name in _IN_PLACE_OF_OUTPUT and not any(map(layer.keeps, ("sub_output_names", "offered", "passed_on"))):
                return None
            if found := layer.offered(name):
                return found
            seen.add(layer)
            layer = layer.passed_on()
        return None

    # Planning

    def plan(self) -> Data:
        """The output's template. Also declares parameters, states and sub-outputs. It may be called more than once."""
        return self._open_draft.stated or self.input

    def replan(self, feeds_back: bool = False, by_class: bool = True) -> Data:
        """Make a new `layer_plan` from the inputs' templates, through the class's `get_out_data_from_opts`."""
        self._draft = draft = PlanDraft(feeds_back)
        try:
            template = self._template_request().send() if by_class else self._run_plan()
            if template is not draft.output:
                # The class stated a template of its own. `plan` must still declare the parameters that go with it.
                template = with_lengths_of(self.sources, template)
                self._draft = draft = PlanDraft(feeds_back, stated=template)
                self._run_plan()
        finally:
            self._draft = None
        self._keep(draft.frozen(template.copy_template().replace(name=self.path)))
        return self.output

    def _template_request(self) -> TemplateRequest[Layer]:
        given = {key: value for key, value in self.given.items() if key not in ("from", "sources", "name")}
        options = {
            key: self.links.get(value, value) if isinstance(value, str) else value for key, value in given.items()
        }
        return TemplateRequest(self, self._place.named_class or type(self), self.name, self.source_layers, options)

    def _run_plan(self) -> Data:
        draft = self._open_draft
        self._check_in_dim()
        draft.output = template = self._with_out_dim(self.plan().copy_template())
        if self.common.state is not None:
            self._plan_given_state()
        takes_stated_width = draft.stated is not None and type(self).plan is not Layer.plan
        if not (self.defines_type or takes_stated_width):
            check_stated_type(self.common, template)
        if self.common.dropout and self.drops_input:
            for source in [self.input] if draft.concatenation else self.sources:
                if not source.sparse:
                    noise_dims(source, self.common, self.in_loop)
        return template

    def _plan_given_state(self) -> None:
        if len(self.states) != 1 or len(list(refs_in(self.common.state))) != 1 or "state" not in self.links:
            raise ConfigError("'state' takes one layer, for a layer that keeps one value from step to step of a loop")
        self.needs_single_steps = True

    def _check_in_dim(self) -> None:
        """It may also be the labels' classes, or the features of all sources together."""
        wanted = self.common.in_dim
        if (
            wanted is None
            or self.net_option
            or not self.source_layers
            or any(wanted.among(x.dims) for x in self.sources)
        ):
            return
        if self.input.dim != wanted.dimension or (self.input.feature_dim and self.input.feature_dim.named):
            raise ConfigError(f"expected its 'in_dim' {wanted!r} in {self.input}")

    def _with_out_dim(self, template: Data) -> Data:
        """`out_dim` names the features, also of a layer that only passes them on."""
        named, features = self.common.out_dim, template.feature_dim
        if named is None or features is None or not features.is_static:
            return template
        if (found := named.among(template.dims)) and (found != features or found.original == named):
            return template
        return template.with_replaced({features: self.out_axis(features, named)})

    def guess(self) -> Guess | None:
        """The template as far as it is known while some inputs, in a `prev:` cycle, have none yet."""
        width = self.common.width
        return None if not width else (Confidence.WIDTH_ONLY, Data.of([BATCH, self.new_dim(width)]))

    def last_guess(self) -> Guess | None:
        """For a layer that has no `guess`: what its `out_type`, `out_shape` or `initial_output` suggests."""
        common = self.common
        if isinstance(common.out_type, Mapping) and {"dims", "dim_tags"} & common.out_type.keys():
            return Confidence.CERTAIN, Data(**{"name": self.path, **common.out_type})
        dtype = {bool: "bool", int: "int32", float: "float32"}.get(type(common.initial_output))
        if common.out_shape is not None:
            return Confidence.LAST_RESORT, template_like(tuple(common.out_shape))
        return (Confidence.LAST_RESORT, Data.of([BATCH], dtype)) if dtype else None

    @property
    def enclosing_loop(self) -> EnclosingLoop[Layer]:
        assert self.scope.loop is not None, f"{self} is in no loop"
        return self.scope.loop

    @property
    def in_loop(self) -> bool:
        return self.scope.loop is not None

    @property
    def runs_in_each_step(self) -> bool:
        """Whether a loop must compute it for every step, even from inputs that are the same in all of them."""
        return bool(self.states) or self.varies_by_step or self.needs_whole_sequences

    @property
    def gives_extreme_values(self) -> bool:
        """Whether it may write a value such as minus infinity. By default, that is whether an option holds one."""
        return any(map(is_extreme, self.given.values()))

    @property
    def sources(self) -> list[Data]:
        """The templates of `from`."""
        return [layer.output.with_feature_dim(self.common.in_dim) for layer in self.source_layers]

    @property
    def input(self) -> Data:
        """The template of the sources, concatenated along their features."""
        if not self.source_layers:
            raise ConfigError("expected at least one source in 'from'")
        return self.concatenation.template if self.concatenation else self.sources[0]

    @property
    def concatenation(self) -> Concatenation | None:
        """How several sources become the one `input`."""
        if len(self.source_layers) < 2 or self._declared.concatenation:
            return self._declared.concatenation
        joined = Concatenation(self.sources, f"{self.path}:input")
        if self._draft:
            self._draft.concatenation = self.paired(joined)
        return joined

    @property
    def input_parts(self) -> tuple[int, ...]:
        """The widths of the sources that make up the input."""
        sources = [part for layer in self.source_layers for part in layer.concatenated_layers()]
        return (self.input.width,) if self.common.in_dim else tuple(source.output.width for source in sources)

    def template(self, key: str) -> Data:
        """The template of a linked layer."""
        return known("link", key, {**self.template_links, **self.links}).output

    def dim(self, axis: Axes) -> Dim:
        """The one dim of the input that `axis` spells."""
        return find_dim(self.input, axis)

    def dims(self, axes: Axes | None) -> tuple[Dim, ...]:
        return find_dims(self.input, axes)

    def means_steps(self, axis: Axes | None) -> bool:
        """Whether `axis` means the steps of the enclosing loop, so that the layer sees one step at a time."""
        if isinstance(axis, Dim):
            return axis == SINGLE_STEP or (self.in_loop and not axis.among(self.input.dims) and axis == self._loop_time)
        return self.in_loop and self.input.time_dim is None and str(axis).lower() in ("t", "time")

    @property
    def _loop_time(self) -> Dim | None:
        loop = self.enclosing_loop
        return loop.time if all(layer.is_planned for layer in loop.time_links().values()) else None

    def new_dim(self, size: int, role: str = "feature") -> Dim:
        """A static dim of this layer's making. Any role but "feature" gives a spatial one."""
        return Dim.static(size, f"{self.path}:{role}", "feature" if role == "feature" else "spatial")

    def out_features(self) -> Dim:
        """The feature dim that `n_out`, `out_dim`, `out_type` or, after `link_target`, the target asks for."""
        if self._draft and self._draft.stated and self._draft.stated.feature_dim:
            return self._draft.stated.feature_dim
        if self.common.width is not None:
            return self.out_axis(self.new_dim(self.common.width), self.common.stated_features)
        if "target" not in self.template_links:
            raise ConfigError("option 'n_out' is required, or a 'target' to take it from")
        extra = LOSSES[self.common.loss].extra_classes if self.common.loss else 0
        return self.new_dim(self.template("target").width + extra)

    def derive(self, dim: Dim, length: Callable[[Any], Any]) -> Dim:
        """The dim whose lengths are `length` of those of `dim`. The function may use +, -, * and // with integers."""
        derived = dim.resized(length(dim.size), self.path)
        if derived.is_dynamic and derived != dim and self._draft:
            self._draft.derived[derived] = dim, length
        elif derived.is_static and derived != dim:  # Two sides of a square shrink alike, yet stay two dims.
            axis = next((source.axis(dim) for source in self.sources if dim in source.dims), None)
            derived = dataclasses.replace(derived, origin=f"{self.path}:{axis}")
        return derived

    def hypotheses(self) -> int | None:
        """The hypotheses per sequence in the output."""
        return max((layer.output.beam or 0 for layer in self.inputs), default=0) or None

    def schedule(self, running: Collection[Layer]) -> None:
        """Called last, for a layer that holds others, with all layers that will run."""

    def multiply_adds(self, size: Callable[[Dim], Any]) -> Any:
        """The work in products, given the size of each dim. By default each matrix meets each frame once."""
        weights = sum(param.size for param in self.params.values() if len(param.shape) > 1 and param.shape[0] > 1)
        if not weights or not self.source_layers or self.sources[0].sparse:
            return 0
        return math.prod((size(dim) for dim in self.output.frame_dims), start=weights)

    def misfit(self, lengths: Mapping[Dim, Any], values: Mapping[Layer, Any]) -> tuple[int, str] | None:
        """A sequence of the batch that this layer cannot take, and why. The arguments hold what the host knows."""
        return None

    def streaming(self, time: Dim) -> Streaming:
        """How the planned layer can take an input in pieces along `time`.

        A subclass that overrides `call` does not inherit its parent's answer, as it may compute anything.
        """
        return NeedsTrial()

    # Running

    def fastest_order(self, source: Layer) -> tuple[Dim, ...] | None:
        """The order of an input's dims that `call` needs no transposition for. A search lays it out so, once."""
        return None

    def matrices(self, run: Call) -> dict[str, Matrix]:
        """What `run.matrices` gives. It is computed from parameters alone, once, before any loop."""
        return {}

    def call(self, run: Call) -> Data | Tensor:
        """The output. A bare tensor has the template's axes with the batch first."""
        raise ConfigError(f"the class {type(self).__name__} does not define call(self, run)")

    def first_state(self, run: Call) -> None:
        """Runs once before the loop, to call `run.create_state_var`. A state that it leaves out starts as zeros."""

    def call_sequence(self, run: Call) -> Data | Tensor:
        """Optional, for a layer with state: like `call`, but on all steps at once, which are `run.frames`."""
        raise NotImplementedError

    def states_after_sequence(self, run: Call) -> dict[str, Data | Tensor]:
        """Optional beside `call_sequence`: each state after the last step. A loop then reads a prompt in one pass."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.layer_class or type(self).__name__} {self.path!r}>"


class SubOutput(Layer):
    """A further output of `owner`, which declares it with `declare_sub_output` and gives it with `run.emit`."""

    layer_class = "part"
    takes_sources = False

    def __init__(self, owner: Layer, key: str, name: str | None = None, place: Place[Layer] | None = None) -> None:
        place = place or Place(f"{owner.path}/{key}", sources=(owner,))
        super().__init__(name or f"{owner.name}/{key}", {}, owner.scope, place)
        self.owner = owner
        self.key = key

    def state_of_output(self) -> str | None:
        return self.key if self.key in self.owner.states else None

    def plan(self) -> Data:
        # In a `prev:` cycle the owner may only have been guessed so far.
        return self.owner.layer_plan.sub_outputs.get(self.key, self.owner.output)


class TemplateOnly(Layer):
    """Stands for a layer of which only the template is given."""

    takes_sources = False

    def __init__(self, name: str, template: Data, scope: Scope | None = None) -> None:
        super().__init__(name, {}, scope or Scope())
        self.revise_plan(template)

    def plan(self) -> Data:
        return self.output


def _named(value: Any, inputs: dict[str, Layer]) -> Any:
    """An option's value, with a name in the place of each template or layer. Adds those to `inputs`."""
    if type(value) in (list, tuple):
        return [_named(item, inputs) for item in value]
    template, name = getattr(value, "output", value), f"input{len(inputs)}"
    if not isinstance(template, Data):
        return value
    inputs[name] = value if isinstance(value, Layer) else TemplateOnly(name, template.copy_template())
    return name
