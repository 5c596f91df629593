"""Layer classes in RETURNN's manner, whose `__init__` computes the output, and the `Layer` that runs one."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from rnnframe.compat.old_data import OldData
from rnnframe.compat.placeholders import on_placeholders, over_time
from rnnframe.compat.variables import Provider, provided_by
from rnnframe.compat.views import LayerView, NetworkView
from rnnframe.core import registry
from rnnframe.core.call import Call
from rnnframe.core.common_options import CommonOptions
from rnnframe.core.config_code import config_code
from rnnframe.core.layer import Guess, Layer
from rnnframe.core.out_type import with_stated_type
from rnnframe.core.scope import Place, Scope
from rnnframe.errors import ConfigError
from rnnframe.layers.nn.linear import guess_frames
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.align import get_concat_sources_data_template as concatenated
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.rows import per_row


class LayerBase:
    layer_class: ClassVar[str] = ""
    recurrent: ClassVar[bool] = False
    """Whether it mixes the frames of a sequence."""
    _rec_previous_layer = None

    def __init__(self, name: str, network: Any, output: OldData, sources: Sequence[Any], **common: Any) -> None:
        self.name, self.network, self.output, self.sources = name, network, output, list(sources)
        self.input_data = common["input_data"]
        self.rec_vars_outputs: dict[str, Tensor] = {}
        self.output_before_activation = None
        if unexpected := common.keys() - {"input_data", *CommonOptions.spellings(), *CommonOptions.ignored_options}:
            raise ConfigError(f"the class {type(self).__name__} has no option {min(unexpected)!r}")

    def var_creation_scope(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def add_param(self, param: Tensor, **_: Any) -> Tensor:
        """There is nothing to do, since `tf.get_variable` has declared the parameter."""
        return param

    @classmethod
    def transform_config_dict(cls, d: dict[str, Any], network: Any, get_layer: Callable[[str], Any]) -> None:
        names = d.pop("from")
        d["sources"] = [get_layer(name) for name in ([names] if isinstance(names, str) else names)]

    @classmethod
    def get_out_data_from_opts(
        cls, name: str, sources: Sequence[Any] = (), n_out: int | None = None, out_type: Any = None, **_: Any
    ) -> Data:
        template = get_concat_sources_data_template(sources) if sources else Data.of([BATCH])
        return with_stated_type(
            {**({"dim": n_out, "sparse": False} if n_out else {}), **(out_type or {})}, template, name
        )


class _ConcatInputLayer(LayerBase):
    """It reads `self.input_data`: the sources, concatenated and after dropout."""


class CopyLayer(_ConcatInputLayer):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.output = self.input_data.copy()


def get_concat_sources_data_template(sources: Sequence[Any], name: str = "concat") -> OldData:
    return OldData.like(concatenated(sources, name))


def register_layer_class(layer_class: Any) -> Any:
    if not issubclass(layer_class, LayerBase):
        return registry.register_layer_class(layer_class)
    attributes = {"layer_class": layer_class.layer_class, "old_class": layer_class, "__doc__": layer_class.__doc__}
    attributes["__module__"] = layer_class.__module__  # The registry tells from this which config owns it.
    registry.register_layer_class(type(layer_class.__name__, (OldLayer,), attributes))
    return layer_class


@dataclasses.dataclass(frozen=True)
class _Reference:
    name: str


class OldLayer(Layer):
    """Makes an instance of `old_class` for each run. Planning makes one on placeholders, to learn its parameters."""

    old_class: ClassVar[type[LayerBase]]
    defines_type = True
    compiles = False
    reads_beam = True  # Its code may ask a source for `search_choices`.
    rehearsal: LayerBase | None = None

    def __init__(self, name: str, given: Mapping[str, Any], scope: Scope, place: Place[Layer] | None = None) -> None:
        common = {key: value for key, value in given.items() if key in CommonOptions.spellings()}
        super().__init__(name, common, scope, place)
        self.arguments = dict(given)
        self.needs_whole_sequences = self.old_class.recurrent and self.in_loop
        self._steps = Dim.dynamic(f"time:{self.path}", "T")
        self._own_dims: dict[Dim, Dim] = {}

    def link(self) -> None:
        def get_layer(name: str) -> _Reference:
            self.links[name] = self.scope.resolve(name)
            return _Reference(name)

        self.arguments["from"] = self.source_names()
        with self._blamed():
            self.old_class.transform_config_dict(self.arguments, network=NetworkView(self, None), get_layer=get_layer)
        self.source_layers = [self.links[source.name] for source in self.arguments.get("sources", ())]
        self.link_target()

    def guess(self) -> Guess | None:
        return guess_frames(self) or super().guess()

    def plan(self) -> Data:
        if "target" in self.template_links:
            self.arguments["n_out"] = self.out_features().dimension
        views = {key: _view(x, None, self._as_seen(x.output)) for key, x in self.links.items()}
        with self._blamed():
            stated = self.old_class.get_out_data_from_opts(**self._arguments(views, None))
        self._stated = OldData.like(stated).plain().copy_template()
        template = self._stated.with_replaced(self._rehearsed())
        if not self.needs_whole_sequences:
            return template
        return template.without(template.time)

    def _rehearsed(self) -> dict[Dim, Dim]:
        """Declare the parameters, and give a new dim for each whose lengths the class changes."""

        def declare(name: str, shape: tuple[int, ...], initializer: Any, trainable: bool, dtype: str) -> Tensor:
            self.declare_param(name, shape, _initializer(initializer), trainable, dtype)
            return tf.compat.v1.placeholder(dtype, shape)

        def stand_in(template: Data) -> Data:
            return on_placeholders(self._as_seen(template), lengths)

        lengths: dict[Dim, Tensor] = {}
        with tf.Graph().as_default():
            values = {key: stand_in(layer.output) for key, layer in self.links.items()}
            output = self._computed(values, stand_in(self.input) if self.source_layers else None, declare, None)
        changed = [dim for dim, found in output.lengths.items() if found is not lengths.get(dim, found)]
        return {
            dim: self._own_dims.setdefault(dim, Dim.dynamic(f"time:{self.path}", f"T_{self.name}")) for dim in changed
        }

    def call(self, run: Call) -> Data:
        if self.needs_whole_sequences:
            raise self._not_step_by_step()
        output = self._computed(run.links, run.input if self.source_layers else None, _reader(run), run)
        lengths = {self._own_dims.get(dim, dim): value for dim, value in output.lengths.items()}
        return output.replace(dims=self.output.dims, lengths=lengths, rows=None)

    def call_sequence(self, run: Call) -> Data:
        if self.scope.gate:
            raise self._not_step_by_step()

        def unpacked(value: Data) -> Data:
            return value if value.batch_dim is None else run.frames.unpack(per_row(value, run.frames), self._steps)

        values = {key: unpacked(value) for key, value in run.links.items()}
        output = self._computed(values, unpacked(run.input), _reader(run), run)
        return run.frames.pack(output, output.time)

    def _not_step_by_step(self) -> ConfigError:
        return ConfigError(
            f"the class {self.old_class.__name__} can run on whole sequences, but not step by step. "
            "For that, derive it from rnnframe.Layer"
        )

    def _computed(self, values: Mapping[str, Data], joined: Data | None, provider: Provider, run: Call | None) -> Data:
        views = {key: _view(self.links[key], run, value) for key, value in values.items()}
        known = {dim: lengths for value in values.values() for dim, lengths in value.lengths.items()}
        output = OldData.like(self._stated.replace(lengths={x: known[x] for x in self._stated.dims if x in known}))
        if joined and set(joined.dims) == set(self.input.dims):
            joined = joined.transposed(self.input.dims)
        with self._blamed(), provided_by(provider):
            made = self.old_class(
                output=output, input_data=joined and OldData.like(joined), **self._arguments(views, run)
            )
        if made.output.placeholder is None:
            raise ConfigError(f"the class {self.old_class.__name__} must set `self.output.placeholder`")
        self.rehearsal = made if run is None else self.rehearsal
        return made.output.plain()

    def _arguments(self, views: Mapping[str, Any], run: Call | None) -> dict[str, Any]:
        def filled(value: Any) -> Any:
            if isinstance(value, list):
                return [filled(item) for item in value]
            return views[value.name] if isinstance(value, _Reference) else value

        given = {key: filled(value) for key, value in self.arguments.items()}
        return {**given, "name": self.name, "network": NetworkView(self, run)}

    def _as_seen(self, template: Data) -> Data:
        """A source's template as the class sees it: with the loop's steps, if it needs whole sequences."""
        is_stepped = self.needs_whole_sequences and template.batch_dim is not None
        return over_time(template, self._steps) if is_stepped else template

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        with config_code(f"the class {self.old_class.__name__}"):
            yield


def _view(layer: Layer, run: Call | None, value: Data) -> Any:
    """A source as the class sees it. A source of such a class keeps its type and attributes, which code may read."""
    view = LayerView(layer, run, value)
    if not isinstance(layer, OldLayer) or layer.rehearsal is None:
        return view
    made = copy.copy(layer.rehearsal)
    made.output, made.network = view.output, view.network
    return made


def _reader(run: Call) -> Provider:
    return lambda name, *_: run.param(name)


def _initializer(given: Any) -> Any:
    """Replace a TensorFlow initializer by rnnframe's of the same name, whose values follow from `random_seed`."""
    given = given() if isinstance(given, type) else given
    if not hasattr(given, "get_config"):
        return "glorot_uniform" if given is None else given
    options = {key: value for key, value in given.get_config().items() if key not in ("seed", "dtype")}
    return {"class": type(given).__name__, **options}
