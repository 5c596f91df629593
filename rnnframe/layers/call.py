"""What a layer gets while the network runs: its inputs, parameters, state and random numbers."""

from __future__ import annotations

import dataclasses
import functools
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rnnframe.cells.state import StateStore, StateVar
from rnnframe.layers.base import Layer
from rnnframe.layers.common import noise_dims
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.frames import Frames
from rnnframe.tensor.matrix import Matrix
from rnnframe.tensor.rows import Rows


@dataclasses.dataclass(frozen=True)
class Environment:
    """What all layers of a run share. A loop gives its layers a copy with its own rows, step and state."""

    params: Mapping[str, Tensor]
    rows: Rows
    training: bool = False
    global_step: Tensor = 0
    random_seed: int = 0
    replica: Tensor = 0
    fixed_shapes: bool = False
    """Shapes may not depend on values, as under XLA."""
    real_count: Tensor = None
    """If the batch was filled up to a size that is compiled, the number of sequences before the filler."""
    optimize_loops: bool = True
    matrix_dtype: str = "float32"
    updates: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    matrices: Mapping[Layer, Mapping[str, Matrix]] = dataclasses.field(default_factory=dict)
    """Those that a loop has made ready for its steps."""
    step: Tensor = 0
    """Tells the steps of a loop, and of loops within it, apart for random numbers."""
    store: StateStore | None = None
    search: Any = None
    """The step of a beam search, which `choice` prunes."""
    detours: Mapping[Layer, Callable] = dataclasses.field(default_factory=dict)
    """Functions of the environment and the values that compute a layer in place of the runner."""
    watch: Any = None
    """A function that is shown each layer with its value."""

    def replace(self, **changes: Any) -> Environment:
        return dataclasses.replace(self, **changes)

    @property
    def takes_fast_paths(self) -> bool:
        """Whether loops may use hand-written gradients. XLA and eager runs take the plain loop."""
        return self.optimize_loops and not self.fixed_shapes and not tf.executing_eagerly()

    @property
    def halves_products(self) -> bool:
        """Training's forward pass is one chain, which would leave a core idle if each operation has one thread."""
        return self.training and self.takes_fast_paths and tf.config.threading.get_intra_op_parallelism_threads() == 1

    @property
    def keeps_lookups(self) -> bool:
        """Outside loops, an embedding's gradient stays a row for each label read, which the updater clips."""
        return isinstance(self.step, int)

    def is_real(self, rows: Rows) -> Tensor:
        """For each row, whether its sequence is no filler."""
        sequence = tf.range(rows.count) if rows is self.rows else rows.index_in(self.rows)
        return sequence < (self.rows.count if self.real_count is None else self.real_count)

    def in_step(self, index: Tensor, rows: Rows) -> Environment:
        step = (tf.cast(self.step, tf.int64) * 65599 + tf.cast(index, tf.int64) + 1) % 2**32
        return self.replace(rows=rows, step=step)


class Call:
    """One run of one layer. Values are batch-major `Data`, and their padding is finite but arbitrary."""

    def __init__(
        self, layer: Layer, environment: Environment, rows: Rows, sources: Sequence[Data], links: Mapping[str, Data]
    ) -> None:
        self.layer = layer
        self.environment = environment
        self.rows = rows
        self.raw_sources = list(sources)
        self.links = links
        self.training = environment.training
        self.emitted: dict[str, Data] = {}
        self._draws = 0

    # Inputs

    @functools.cached_property
    def sources(self) -> list[Data]:
        """The values of `from`, after dropout."""
        return [
            self._dropped_input(value, layer.output)
            for value, layer in zip(self.raw_sources, self.layer.source_layers, strict=True)
        ]

    @functools.cached_property
    def input(self) -> Data:
        """The sources concatenated along their features, after dropout."""
        template, concatenation = self.layer.input, self.layer.concatenation
        return self._dropped_input(concatenation(self.raw_sources) if concatenation else self.raw_sources[0], template)

    def __getitem__(self, key: str) -> Data:
        """The value of a linked layer."""
        return self.links[key]

    # Parameters

    def param(self, name: str) -> Tensor:
        param = self.layer.params[name]
        value = param.derived(self.environment.params) if param.derived else self.environment.params[param.name]
        return self.dropout(value, self.layer.common.param_dropout) if len(param.shape) > 1 else value

    @functools.cached_property
    def matrices(self) -> Mapping[str, Matrix]:
        """Those of `Layer.matrices`, in the precision that the settings ask of products."""
        if self.layer in self.environment.matrices:
            return self.environment.matrices[self.layer]
        own = {key: matrix.cast(self.environment.matrix_dtype) for key, matrix in self.layer.matrices(self).items()}
        return {key: matrix.halved() for key, matrix in own.items()} if self.environment.halves_products else own

    def update(self, name: str, value: Tensor) -> None:
        """Store a running statistic after this run."""
        self.environment.updates[self.layer.params[name].name] = tf.stop_gradient(value)

    # Noise

    def seed(self) -> Tensor:
        """A fresh seed for one of `tf.random.stateless_*`, to be used with `alg="philox"` where that is taken."""
        self._draws += 1
        environment = self.environment
        place = zlib.crc32(f"{environment.random_seed} {self.layer.path} {self._draws}".encode())
        replica, global_step, step = (
            tf.cast(x, tf.int64) for x in (environment.replica, environment.global_step, environment.step)
        )
        return tf.stack([place + replica * 2**32, global_step * 2**32 + step])

    def uniform(self, shape: Sequence[Tensor]) -> Tensor:
        return tf.random.stateless_uniform(shape, self.seed(), alg="philox")

    def dropout(
        self, tensor: Tensor, rate: float | None, shape: Sequence[Tensor] | None = None, always: bool = False
    ) -> Tensor:
        """In training, zero a share of the entries and scale up the rest. `shape` is the mask's."""
        if not rate or not (self.training or always):
            return tensor
        kept = self.uniform(sizes(tensor) if shape is None else shape) >= rate
        return tensor * (tf.cast(kept, tensor.dtype) / max(1 - rate, 1e-12))

    def _dropped_input(self, value: Data, template: Data) -> Data:
        common = self.layer.common
        if not common.dropout or not (self.training or common.dropout_on_forward) or value.sparse:
            return value
        varying = noise_dims(template, common.dropout_noise_shape)
        shape = [value.size(dim) if dim in varying else 1 for dim in value.dims]
        return value.replace(placeholder=self.dropout(value.placeholder, common.dropout, shape, always=True))

    # State

    @property
    def store(self) -> StateStore:
        assert self.environment.store is not None, "only layers in a loop have state"
        return self.environment.store

    def create_state_var(self, name: str, initial_value: Any = None, data_shape: Data | None = None) -> Tensor:
        """Bind the initial value of a declared state, in `first_state`."""
        declared = self.layer.declared_state(name)
        return self.store.create_state_var(f"{self.layer.path}/{name}", initial_value, data_shape or declared)

    @property
    def state_vars(self) -> dict[str, StateVar]:
        """The layer's own, by their declared names."""
        return {name: self.store.state_vars[f"{self.layer.path}/{name}"] for name in self.layer.states}

    @property
    def frames(self) -> Frames:
        """All steps of the loop, in `call_sequence`."""
        assert isinstance(self.rows, Frames)
        return self.rows

    # Outputs

    def result(self, tensor: Tensor, template: Data | None = None, lengths: Mapping[Dim, Tensor] | None = None) -> Data:
        """`tensor` as the output. Lengths that are not given come from the inputs, or from `Layer.derive`."""
        template = (template or self.layer.output).with_first()
        known = {
            dim: value for data in (*self.links.values(), *self.raw_sources) for dim, value in data.lengths.items()
        }
        for derived, (dim, length) in self.layer.derived.items():
            if dim in known:
                known[derived] = tf.maximum(length(known[dim]), 0)
        known.update(lengths or {})
        own = {dim: known.get(dim, known.get(dim.original)) for dim in template.dynamic_dims if template.batch_dim}
        own = {dim: value for dim, value in own.items() if value is not None}
        return template.replace(placeholder=tf.convert_to_tensor(tensor), lengths=own, rows=None)

    def emit(self, name: str, value: Data | Tensor) -> None:
        """Give a part that `plan` declared."""
        self.emitted[name] = value if isinstance(value, Data) else self.result(value, self.layer.part_templates[name])
