"""`StateVar`: one value that a loop carries from step to step."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rnnframe.core.shared_cache import SharedCache
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.align import aligned
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.masking import along, fit, positions
from rnnframe.tensor.matching import match_dims
from rnnframe.tensor.rows import Rows
from rnnframe.tensor.size import Size


class StateVar:
    """A name, a template, an initial value, and a final value that one step determines."""

    def __init__(self, name: str, template: Data, initial: Data, preallocated: bool = False) -> None:
        self.name = name
        self.template = template
        self.initial = initial
        self.current = initial
        self.final: Data | None = None
        self.preallocated = preallocated
        """Whether a growing dim has its full size from the start, as XLA needs."""
        self.gated = False
        """Whether rows may skip steps, so that they grow at different rates."""

    def read(self) -> Tensor:
        """The value at the start of this step."""
        return self.current.placeholder

    def set_final_value(self, value: Tensor | Data) -> None:
        """The value for the next step."""
        if not isinstance(value, Data):
            value = self.current.replace(placeholder=tf.cast(value, self.template.dtype))
        if not value.placeholder.shape.is_compatible_with(self.current.batch_shape):
            raise ConfigError(f"the state {self.name!r} is {self.template}, but was set to {value.placeholder.shape}")
        lengths = {dim: value.lengths_of(dim) for dim in value.dynamic_dims}
        self.final = value.replace(lengths=lengths)

    def append(self, entry: Tensor, dim: Dim | None = None) -> Data:
        """Grow along `dim`, by default time, by this step's entry, which lacks that axis. Gives all entries so far."""
        if dim is None and self.template.time_dim is None:
            raise ConfigError(f"the state {self.name!r} cannot grow: declare it with grows=True")
        dim = dim or self.template.time
        history, axis = self.current, self.current.axis(dim)
        entry = tf.expand_dims(entry, axis)
        if not self.preallocated:
            history = history.replace(placeholder=tf.concat([history.placeholder, entry], axis))
        if self.preallocated or self.gated:
            is_next = positions(history, dim) == along(history, history.batch_dim, history.lengths[dim])
            history = history.replace(placeholder=tf.where(is_next, entry, history.placeholder))
        history = history.replace(lengths={**history.lengths, dim: history.lengths[dim] + 1})
        self.set_final_value(history)
        return history

    def begin_step(self, value: Data) -> None:
        self.current, self.final = value, None

    def end_step(self) -> Data:
        if self.final is None:
            raise ConfigError(f"the state {self.name!r} was not set: call its set_final_value in every step")
        return self.final


def select(condition: Tensor, new: Data, old: Data) -> Data:
    """`new` in the rows where `condition` holds, and `old` in the others."""
    kept = old.placeholder
    for dim in new.dynamic_dims:
        kept = fit(kept, new.axis(dim), new.size(dim))
    lengths = {dim: tf.where(condition, value, old.lengths_of(dim)) for dim, value in new.lengths.items()}
    tensor = tf.where(along(new, new.batch_dim, condition), new.placeholder, kept)
    return new.replace(placeholder=tensor, lengths=lengths)


class StateStore:
    """The `StateVar`s of one run of a loop over `rows`.

    `known` are values from outside the loop, which tell the sizes of dynamic dims. A dim that they do not
    explain grows in the loop: it starts empty, or at `capacity` if shapes are fixed.
    """

    def __init__(self, rows: Rows, known: Iterable[Data] = (), capacity: Tensor | None = None) -> None:
        self.rows = rows
        self.capacity = capacity
        self.state_vars: dict[str, StateVar] = {}
        self.prepared: dict[str, Any] = {}
        """By a layer's path, what its `first_state` has computed for all steps."""
        self.shared_caches: dict[str, SharedCache] = {}
        """By a layer's path, where a search keeps the earlier entries of the layer's `cache_states`."""
        self._extents = {dim.size: (data, dim) for data in known for dim in data.dynamic_dims}

    def create_state_var(self, name: str, initial_value: Any = None, data_shape: Data | None = None) -> Tensor:
        """Register a `StateVar` and return its `read()`. The initial value defaults to zeros, and is broadcast."""
        if name in self.state_vars:
            raise ConfigError(f"the state {name!r} is created twice")
        if initial_value is None and data_shape is None:
            raise ConfigError(f"the state {name!r} needs an initial value or a data_shape")
        template = (data_shape or _template_of(name, initial_value)).copy_template().with_first()
        if isinstance(initial_value, Data):
            initial_value = _laid_out_as(self.rows.lift(initial_value), template)
        elif initial_value is None:
            initial_value = "" if template.dtype == "string" else 0
        tensor = tf.cast(initial_value, template.dtype)
        if data_shape is None and template.dynamic_dims:
            initial = template.replace(placeholder=tensor, rows=self.rows)
            initial = initial.replace(lengths={dim: initial.lengths_of(dim) for dim in template.dynamic_dims})
        else:
            initial = self.filled(template, tensor)
        self.state_vars[name] = StateVar(name, template, initial, self.capacity is not None)
        return initial.placeholder

    def filled(self, template: Data, tensor: Tensor) -> Data:
        """A value for each row, with `tensor` broadcast to the template."""
        template = template.with_first()
        extents = {dim: self._extent(dim) for dim in template.dynamic_dims}
        sizes = [self.rows.count if d.is_batch else extents[d][0] if d in extents else d.size for d in template.dims]
        return template.replace(
            placeholder=tf.broadcast_to(tensor, sizes),
            lengths={dim: lengths for dim, (_, lengths) in extents.items()},
            rows=self.rows if template.batch_dim else None,
        )

    def _extent(self, dim: Dim) -> tuple[Tensor, Tensor]:
        """The padded size and the lengths along `dim`."""
        size: Any = dim.size
        if size in self._extents:
            data, known = self._extents[size]
            return data.size(known), tf.broadcast_to(data.lengths_of(known), [self.rows.count])
        bases = {base.base: base for base in self._extents if isinstance(base, Size) and base == Size(base.base)}
        if size.symbols <= bases.keys():
            extents = {symbol: self._extent(self._extents[bases[symbol]][1]) for symbol in size.symbols}
            padded, lengths = (size.evaluate(lambda symbol, i=i: extents[symbol][i]) for i in (0, 1))
            return tf.maximum(padded, 0), tf.maximum(lengths, 0)
        return 0 if self.capacity is None else self.capacity, tf.zeros([self.rows.count], tf.int32)


def _template_of(name: str, value: Any) -> Data:
    if isinstance(value, Data):
        return value
    tensor = tf.convert_to_tensor(value)
    own = [
        Dim.dynamic(f"{name}:{axis}", "T") if size is None else Dim.static(size, f"{name}:{axis}")
        for axis, size in enumerate(tensor.shape[1:])
    ]
    return Data.of([BATCH, *own] if len(tensor.shape) else [], tensor.dtype.name)


def match_initial_value(value: Data, template: Data) -> dict[Dim, Dim]:
    """The state's dim for each dim of its initial value. A dim that the state lacks must have the size 1."""
    renaming = match_dims(value, template)
    if any(dim.size != 1 for dim in value.dims if dim not in renaming):
        raise ConfigError(f"expected an initial value like {template}, found {value}")
    return renaming


def _laid_out_as(value: Data, template: Data) -> Tensor:
    renaming = match_initial_value(value, template)
    if units := [dim for dim in value.dims if dim not in renaming]:
        value = value.without(*units, placeholder=tf.squeeze(value.placeholder, [value.axis(dim) for dim in units]))
    return aligned(value, template.dims, renaming)
