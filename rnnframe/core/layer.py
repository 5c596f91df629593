"""`Layer`: options, links to other layers, a plan that needs no TensorFlow, and a computation."""

from __future__ import annotations

import dataclasses
import enum
import importlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from rnnframe.core.common_options import CommonOptions, Ref, noise_dims, refs_in
from rnnframe.core.initializers import initializer
from rnnframe.core.out_type import check_stated_type, with_lengths_of
from rnnframe.core.params import Param, folder_name
from rnnframe.core.scope import Scope
from rnnframe.core.streaming import NeedsTrial, Streaming
from rnnframe.core.traits import Traits
from rnnframe.errors import ConfigError, unknown
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor
from rnnframe.options import Configurable
from rnnframe.tensor.align import Concatenation
from rnnframe.tensor.axes import Axes, find_dim, find_dims
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.matching import Pair

if TYPE_CHECKING:
    from rnnframe.core.call import Call

Recipe = TypeVar("Recipe")


class Confidence(enum.IntEnum):
    """How far the planner trusts a guess at a template, when `prev:` closes a cycle."""

    WIDTH_ONLY = 1
    SOME_INPUTS = 2
    CERTAIN = 3


Guess = tuple[Confidence, Data]


class Layer(Configurable, Traits):
    """A subclass declares its options as annotated attributes, and implements `plan` and `call`.

    A layer always sees one batch axis. In a loop it is planned for one step, and its rows may then be one step's
    sequences, their hypotheses, or all steps at once; it need not know which.
    """

    layer_class: ClassVar[str] = ""
    refusal: ConfigError | None = None
    """Why it cannot run, if it can only be planned."""

    output: Data

    def __init__(self, name: str, given: Mapping[str, Any], scope: Scope) -> None:
        self.name = name
        self.scope = scope
        self.path = scope.path + name
        self.param_path = f"{scope.param_path}{folder_name(name)}/"
        self.given = given
        own = self.spellings()
        is_common = {
            key: key not in own and (key in CommonOptions.spellings() or key in CommonOptions.ignored_options)
            for key in given
        }
        super().__init__({key: value for key, value in given.items() if not is_common[key]}, scope.behavior_version)
        self.common = CommonOptions({key: value for key, value in given.items() if is_common[key]})
        self.source_layers: list[Layer] = []
        self.links: dict[str, Layer] = {}
        """Further inputs, by reference or by a key of the subclass's choice."""
        self.template_links: dict[str, Layer] = {}
        """Layers of which only the template is needed."""
        self.sub_outputs: dict[str, SubOutput] = {}
        self._forget_plan()

    @classmethod
    def suggested_names(cls) -> list[str]:
        return [*cls.spellings(), *CommonOptions.spellings()]

    @classmethod
    def variant(cls, given: Mapping[str, Any]) -> type[Layer]:
        """The class that handles these options."""
        return cls

    @classmethod
    def get_out_data_from_opts(cls, name: str, sources: Sequence[Any] = (), **options: Any) -> Data:
        """The output's template. Inputs, also those in options, are given as `Data` or as layers."""
        # Imported late: the planner stands above the layers, and a layer that holds others needs all of it.
        planner = importlib.import_module("rnnframe.network.alone")
        return planner.template_alone(cls, name, {**options, "from": list(sources)})

    # Linking

    def link(self) -> None:
        """Find the inputs. Their templates are not known yet."""
        self.source_layers = self.source_layers or [self.scope.resolve(name) for name in self.source_names()]
        for name in self.options():
            self.links.update({ref: self.scope.resolve(ref) for ref in refs_in(getattr(self, name))})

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
        return [*self.source_layers, *self.links.values(), *self.template_links.values()]

    @property
    def start_inputs(self) -> list[Layer]:
        """Those of `inputs` that `first_state` reads, before the loop."""
        return [self.links["initial"]] if self.states and "initial" in self.links else []

    @property
    def requires(self) -> list[Layer]:
        """The layers that must run if this one does."""
        return self.inputs

    def sub_output_names(self) -> Iterable[str]:
        """The further outputs, which others read as "layer/part"."""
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

    def concatenated_layers(self) -> list[Layer]:
        """The layers whose features lie side by side in this one's output. Pretraining grows each on its own."""
        return [self]

    def state_of_output(self) -> str | None:
        """The declared state that holds the layer's output, if there is one. `prev:` starts from its initial value."""
        return None

    def offered(self, name: str) -> Layer | None:
        """The part of this name, if there is one."""
        return self.sub_output(name) if name in self.sub_output_names() else None

    def find_sub_output(self, name: str) -> Layer | None:
        """The part of this name, here or in the layer whose value this one passes on."""
        layer: Layer | None = self
        seen = set()
        while layer and layer not in seen:
            if found := layer.offered(name):
                return found
            seen.add(layer)
            layer = layer.passed_on()
        return None

    # Planning

    def plan(self) -> Data:
        """The output's template. Also declares parameters, states and parts. It may be called more than once."""
        owner = next(kind for kind in type(self).__mro__ if "get_out_data_from_opts" in vars(kind))
        if owner is Layer or self.scope.is_alone:
            return self.input
        options = {
            key: self.links.get(v, v) if isinstance(v, str) else v for key, v in self.given.items() if key != "from"
        }
        stated = self.get_out_data_from_opts(name=self.name, sources=self.source_layers, **options)
        return with_lengths_of(self.sources, stated)

    def replan(self) -> Data:
        self._forget_plan()
        template = self.plan().copy_template()
        if not self.defines_type:
            check_stated_type(self.common, template)
        if self.common.dropout and self.drops_input:
            for source in [self.input] if self.concatenation else self.sources:
                noise_dims(source, None if source.sparse else self.common.dropout_noise_shape)
        self.output = template.replace(name=self.path)
        return self.output

    def guess(self) -> Guess | None:
        """The template as far as it is known while some inputs, in a `prev:` cycle, have none yet."""
        width = self.common.width
        return None if not width else (Confidence.WIDTH_ONLY, Data.of([BATCH, self.new_dim(width)]))

    def _forget_plan(self) -> None:
        self.params: dict[str, Param] = {}
        self.states: dict[str, Data] = {}
        self.sub_output_templates: dict[str, Data] = {}
        self.pairs: list[Pair] = []
        self.derived: dict[Dim, tuple[Dim, Callable[[Any], Any]]] = {}
        self.concatenation: Concatenation | None = None

    @property
    def is_planned(self) -> bool:
        return hasattr(self, "output")

    @property
    def in_loop(self) -> bool:
        return self.scope.loop is not None

    @property
    def runs_in_each_step(self) -> bool:
        """Whether a loop must compute it for every step, even from inputs that are the same in all of them."""
        return bool(self.states) or self.varies_by_step or self.needs_whole_sequences

    @property
    def sources(self) -> list[Data]:
        """The templates of `from`."""
        return [layer.output for layer in self.source_layers]

    @property
    def input(self) -> Data:
        """The template of the sources, concatenated along their features."""
        if not self.source_layers:
            raise ConfigError("expected at least one source in 'from'")
        if len(self.source_layers) == 1:
            return self.source_layers[0].output
        self.concatenation = self.concatenation or self.paired(Concatenation(self.sources, f"{self.path}:input"))
        return self.concatenation.template

    @property
    def input_parts(self) -> tuple[int, ...]:
        """The widths of the sources that make up the input."""
        sources = [part for layer in self.source_layers for part in layer.concatenated_layers()]
        return tuple(source.output.width for source in sources)

    def template(self, key: str) -> Data:
        """The template of a linked layer."""
        return (self.links.get(key) or self.template_links[key]).output

    def dim(self, axis: Axes) -> Dim:
        """The one dim of the input that `axis` spells."""
        return find_dim(self.input, axis)

    def dims(self, axes: Axes | None) -> tuple[Dim, ...]:
        return find_dims(self.input, axes)

    def new_dim(self, size: int, role: str = "feature") -> Dim:
        """A static dim of this layer's making. Any role but "feature" gives a spatial one."""
        return Dim.static(size, f"{self.path}:{role}", "feature" if role == "feature" else "spatial")

    def out_features(self) -> Dim:
        """The feature dim that `n_out`, `out_dim`, `out_type` or, after `link_target`, the target asks for."""
        if self.common.out_dim is not None:
            return self.common.out_dim
        if self.common.width is not None:
            return self.new_dim(self.common.width)
        if "target" not in self.template_links:
            raise ConfigError("option 'n_out' is required, or a 'target' to take it from")
        extra = self.scope.extra_classes(self.common.loss) if self.common.loss else 0
        return self.new_dim(self.template("target").width + extra)

    def derive(self, dim: Dim, length: Callable[[Any], Any]) -> Dim:
        """The dim whose lengths are `length` of those of `dim`. The function may use +, -, * and // with integers."""
        derived = dim.resized(length(dim.size), self.path)
        if derived.is_dynamic and derived != dim:
            self.derived[derived] = dim, length
        elif derived.is_static and derived != dim:  # both sides of a square shrink alike, and must stay two dims
            axis = next((source.axis(dim) for source in self.sources if dim in source.dims), None)
            derived = dataclasses.replace(derived, origin=f"{self.path}:{axis}")
        return derived

    def paired(self, recipe: Recipe) -> Recipe:
        """Note the dims that a `Broadcast` or its like pairs, so that each batch is checked for equal lengths."""
        self.pairs += recipe.pairs  # type: ignore[attr-defined]
        return recipe

    def declare_param(
        self,
        name: str,
        shape: Iterable[int],
        init: Any = "glorot_uniform",
        trainable: bool = True,
        dtype: str = "float32",
        parts: tuple[tuple[int, ...], ...] | None = None,
    ) -> None:
        """A running statistic is declared with `trainable=False`."""
        l2 = self.scope.l2 + (self.common.L2 or 0) if trainable else 0.0
        trainable = trainable and self.common.trainable and self.scope.trainable
        self.params[name] = Param(self.param_path + name, tuple(shape), initializer(init), dtype, trainable, l2, parts)

    def declare_state(self, name: str, template: Data) -> None:
        if not self.in_loop:
            raise ConfigError("this layer keeps state from step to step, so it belongs in the unit of a 'rec' layer")
        self.states[name] = template if template.batch_dim else template.with_dims((BATCH, *template.dims))

    def declared_state(self, name: str) -> Data:
        if name not in self.states:
            raise ConfigError(f"the state {name!r} must first be declared in plan(), with self.declare_state")
        return self.states[name]

    def declare_sub_output(self, name: str, template: Data) -> None:
        self.sub_output_templates[name] = template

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

    def matrices(self, run: Call) -> dict[str, Matrix]:
        """What `run.matrices` gives. It is computed from parameters alone, once, before any loop."""
        return {}

    def call(self, run: Call) -> Data | Tensor:
        """The output. A bare tensor has the template's axes with the batch first."""
        raise ConfigError(f"the class {type(self).__name__} does not define call(self, run)")

    def first_state(self, run: Call) -> None:
        """Runs once before the loop, to call `run.create_state_var`. A state that it leaves out starts as zeros."""

    call_sequence: Any = None
    """Optional, for a layer with state: like `call`, but on all steps at once, which are `run.frames`."""

    def __repr__(self) -> str:
        return f"<{self.layer_class or type(self).__name__} {self.path!r}>"


class SubOutput(Layer):
    """A further output of `owner`, which declares it with `declare_sub_output` and gives it with `run.emit`."""

    layer_class = "part"
    takes_sources = False

    def __init__(self, owner: Layer, key: str) -> None:
        super().__init__(f"{owner.name}/{key}", {}, owner.scope)
        self.path = f"{owner.path}/{key}"
        self.owner = owner
        self.key = key
        self.source_layers = [owner]

    def plan(self) -> Data:
        # In a `prev:` cycle the owner may only have been guessed so far.
        return self.owner.sub_output_templates.get(self.key, self.owner.output)


class TemplateOnly(Layer):
    """Stands for a layer of which only the template is given."""

    takes_sources = False

    def __init__(self, name: str, template: Data, scope: Scope | None = None) -> None:
        super().__init__(name, {}, scope or Scope())
        self.output = template

    def plan(self) -> Data:
        return self.output
