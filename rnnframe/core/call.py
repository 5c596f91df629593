"""What a layer gets while the network runs: its inputs, parameters, state and random numbers."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol

from rnnframe.core.common_options import CommonOptions, noise_dims
from rnnframe.core.environment import Environment
from rnnframe.core.layer_plan import LayerPlan
from rnnframe.core.params import Param
from rnnframe.core.scope import EnclosingLoop
from rnnframe.core.shared_cache import SharedCache
from rnnframe.core.state import StateStore, StateVar
from rnnframe.errors import ConfigError, known, unknown
from rnnframe.kernels import keyed_noise, random_numbers
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.align import Concatenation
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.packed_sequences import PackedSequences
from rnnframe.tensor.rows import Rows


class PlannedLayer(Hashable, Protocol):
    """What a `Call` needs of its layer."""

    path: str
    common: CommonOptions

    def keeps(self, member: str) -> bool: ...

    @property
    def layer_plan(self) -> LayerPlan: ...

    @property
    def sources(self) -> list[Data]: ...

    @property
    def input(self) -> Data: ...

    @property
    def concatenation(self) -> Concatenation | None: ...

    @property
    def in_loop(self) -> bool: ...

    @property
    def enclosing_loop(self) -> EnclosingLoop[Any]: ...

    @property
    def embeddings(self) -> Mapping[str, str]: ...

    def declared_state(self, name: str) -> Data: ...

    def matrices(self, run: Call) -> dict[str, Matrix]: ...


class _StateVars(dict[str, StateVar]):
    def __missing__(self, name: str) -> StateVar:
        raise ConfigError(unknown("state", name, self))


class Call:
    """One run of one layer. Values are batch-major `Data`, and their padding is finite but arbitrary."""

    def __init__(
        self,
        layer: PlannedLayer,
        environment: Environment,
        rows: Rows,
        sources: Sequence[Data],
        links: Mapping[str, Data],
    ) -> None:
        self.layer = layer
        self._plan = layer.layer_plan
        self.environment = environment
        self.rows = rows
        self.raw_sources = [value.with_feature_dim(layer.common.in_dim) for value in sources]
        self.links = links
        self.training = environment.training
        self.emitted: dict[str, Data] = {}
        self._draws = 0

    # Inputs

    @functools.cached_property
    def sources(self) -> list[Data]:
        """The values of `from`, after dropout."""
        return [
            self._dropped_input(value, template)
            for value, template in zip(self.raw_sources, self.layer.sources, strict=True)
        ]

    @functools.cached_property
    def input(self) -> Data:
        """The sources concatenated along their features, after dropout."""
        template, concatenation = self.layer.input, self.layer.concatenation
        return self._dropped_input(concatenation(self.raw_sources) if concatenation else self.raw_sources[0], template)

    def __getitem__(self, key: str) -> Data:
        """The value of a linked layer."""
        return known("link", key, self.links)

    # Parameters

    def param(self, name: str) -> Tensor:
        param = known("parameter", name, self._plan.params)
        if param.given_by:
            return self._given_param(param)
        value = param.derived(self.environment.params) if param.derived else self.environment.params[param.name]
        is_noisy = self.training and "float" in param.dtype and not param.is_statistic
        return self._with_weight_noise(name, value) if is_noisy else value

    def _given_param(self, param: Param) -> Tensor:
        assert param.given_by is not None
        key, order = param.given_by
        if key not in self.links:
            raise ConfigError(f"expected the 'layer_output' for {param.name!r} to be the same in every step")
        return tf.reshape(self.links[key].transposed(order).placeholder, param.shape)

    def _with_weight_noise(self, name: str, value: Tensor) -> Tensor:
        """It is drawn once for each batch, whatever the loop's step."""
        common, shape = self.layer.common, sizes(value)
        if deviation := common.param_variational_noise:
            noise = self._uniform(shape, self.environment.counter.at(0), f"noise {name}")
            value += deviation * tf.cast(random_numbers.normal_from(noise), value.dtype)
        if common.param_dropout and len(shape) >= (common.param_dropout_min_ndim or 0):
            noise = self._uniform(shape, self.environment.counter.at(0), f"drop {name}")
            value = self._thinned(value, common.param_dropout, noise)
        return value

    @functools.cached_property
    def matrices(self) -> Mapping[str, Matrix]:
        """Those of `Layer.matrices`, bound to this run's device policy and sparse lookups."""
        if self.layer in self.environment.matrices:
            return self.environment.matrices[self.layer]
        embeddings = self.layer.embeddings if self.layer.keeps("embeddings") else {}
        stored = {key: self._plan.params[name].name for key, name in embeddings.items()}
        return {key: self.environment.bound(x, stored.get(key)) for key, x in self.layer.matrices(self).items()}

    def update(self, name: str, value: Tensor) -> None:
        """Store a running statistic after this run."""
        if not known("parameter", name, self._plan.params).is_stored:
            raise ConfigError(f"training updates {name!r}, so it can only be given as a 'variable' of its shape")
        self.environment.updates[self._plan.params[name].name] = tf.stop_gradient(value)

    # Noise

    def seed(self) -> Tensor:
        """A fresh seed for one of `tf.random.stateless_*`, to be used with `alg="philox"` where that is taken."""
        return self._seed(self.environment.replica, self.environment.step)

    def _draw_name(self, purpose: str | None = None) -> str:
        """What tells a draw from the others of its step. That of a `purpose` is the same each time."""
        self._draws += purpose is None
        return f"{self.environment.random_seed} {self.layer.path} {purpose or self._draws}"

    def _seed(self, replica: Tensor, step: Tensor) -> Tensor:
        place = zlib.crc32(self._draw_name().encode())
        replica, global_step, step = (tf.cast(x, tf.int64) for x in (replica, self.environment.global_step, step))
        return tf.stack([place + replica * 2**32, global_step * 2**32 + step])

    def uniform(self, shape: Sequence[Tensor]) -> Tensor:
        return self._uniform(shape, self.environment.counter)

    def _uniform(self, shape: Sequence[Tensor], counter: random_numbers.Counter, purpose: str | None = None) -> Tensor:
        return counter.uniform(shape, self._draw_name(purpose), self.environment.fixed_shapes)

    def uniform_by_position(self, shape: Sequence[Tensor]) -> Tensor:
        """Like `uniform`, but each number depends only on its sequence and its position, and not on the batch.

        The first axis is that of the rows, if the output has one. The layer must set `draws_by_position`.
        """
        environment, has_rows = self.environment, self._plan.output.batch_dim is not None
        seed = self._seed(environment.replica if self.training else 0, 0 if has_rows else environment.step)
        key = keyed_noise.mixed(seed[0], seed[1])
        if not has_rows:
            return keyed_noise.uniform_at(key, shape)
        keys = keyed_noise.row_keys(self.rows, environment.sequence_keys, environment.search_step)
        return keyed_noise.uniform_at(keyed_noise.mixed(key, keys), shape[1:])

    def dropout(
        self, tensor: Tensor, rate: float | None, shape: Sequence[Tensor] | None = None, always: bool = False
    ) -> Tensor:
        """In training, zero a share of the entries and scale up the rest. `shape` is the mask's."""
        if not rate or not (self.training or always):
            return tensor
        return self._thinned(tensor, rate, self.uniform(sizes(tensor) if shape is None else shape))

    def _dropped(self, tensor: Tensor, rate: float, shape: Sequence[Tensor], by_row: bool = False) -> Tensor:
        """Dropout with the same mask whether or not a loop runs the layer on all steps at once."""
        moved = self.environment.moved_out.get(self.layer)
        if moved is None or not by_row:
            counter = moved.outer_counter if moved else self.environment.counter
            return self._thinned(tensor, rate, self._uniform(shape, counter))
        skipped = tf.cast(moved.first_row, tf.int64) * tf.cast(math.prod(shape[1:]), tf.int64)
        return self._thinned(tensor, rate, moved.outer_counter.uniform_after(skipped, shape, self._draw_name()))

    def _thinned(self, tensor: Tensor, rate: float, noise: Tensor) -> Tensor:
        return tensor * self.environment.policy.scaled_mask(noise >= rate, 1 / max(1 - rate, 1e-12), tensor.dtype)

    def _dropped_input(self, value: Data, template: Data) -> Data:
        common = self.layer.common
        if not common.dropout or not (self.training or common.dropout_on_forward) or value.sparse:
            return value
        varying = noise_dims(template, common, self.layer.in_loop)
        shape = [value.size(dim) if dim in varying else 1 for dim in value.dims]
        by_row = value.batch_dim in varying
        return value.replace(placeholder=self._dropped(value.placeholder, common.dropout, shape, by_row))

    # State

    @property
    def store(self) -> StateStore:
        assert self.environment.store is not None, "only layers in a loop have state"
        return self.environment.store

    def create_state_var(self, name: str, initial_value: Any = None, data_shape: Data | None = None) -> Tensor:
        """Bind the initial value of a declared state, in `first_state`. The loop creates the `StateVar`."""
        declared = self.layer.declared_state(name)
        return self.layer.enclosing_loop.create_state_var(
            f"{self.layer.path}/{name}", initial_value, data_shape or declared
        )

    @property
    def state_vars(self) -> dict[str, StateVar]:
        """The layer's own, by their declared names."""
        return _StateVars({name: self.store.state_vars[f"{self.layer.path}/{name}"] for name in self._plan.states})

    @property
    def shared_cache(self) -> SharedCache | None:
        """Under search, the earlier entries of the layer's `cache_states`. The states then hold only the latest."""
        return self.store.shared_caches.get(self.layer.path)

    @property
    def frames(self) -> PackedSequences:
        """All steps of the loop, in `call_sequence`."""
        assert isinstance(self.rows, PackedSequences)
        return self.rows

    # Outputs

    def result(self, tensor: Tensor, template: Data | None = None, lengths: Mapping[Dim, Tensor] | None = None) -> Data:
        """`tensor` as the output. Lengths that are not given come from the inputs, or from `Layer.derive`."""
        template = (template or self._plan.output).with_first()
        given = {
            dim: value for data in (*self.links.values(), *self.raw_sources) for dim, value in data.lengths.items()
        }
        for derived, (dim, length) in self._plan.derived.items():
            if dim in given:
                given[derived] = tf.maximum(length(given[dim]), 0)
        given.update(lengths or {})
        own = {dim: given.get(dim, given.get(dim.original)) for dim in template.dynamic_dims if template.batch_dim}
        own = {dim: value for dim, value in own.items() if value is not None}
        return template.replace(placeholder=tf.convert_to_tensor(tensor), lengths=own, rows=None)

    def emit(self, name: str, value: Data | Tensor) -> None:
        """Give a sub-output that `plan` declared."""
        self.emitted[name] = value if isinstance(value, Data) else self.result(value, self._plan.sub_outputs[name])
