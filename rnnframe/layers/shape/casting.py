"""Layers that keep the values and change what they stand for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError, unknown
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes, find_dims
from rnnframe.tensor.data import Data, dense
from rnnframe.tensor.data_options import dtype_name
from rnnframe.tensor.dim import Dim, distinct
from rnnframe.tensor.masking import fit, masked
from rnnframe.tensor.merged_batch import merged_parts


@register_layer_class
class Identity(Layer):
    """Passes its input on.

    Output: the input.
    """

    layer_class = "identity"
    keeps_padding = True

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        return run.input


@register_layer_class
class Cast(Layer):
    """Converts the values to another dtype.

    Output: like the input. Labels stay labels only as integers.
    """

    layer_class = "cast"
    keeps_padding = True

    dtype: Any = option(help='Such as "float32", "int32" or "bool".')

    def plan(self) -> Data:
        data, dtype = self.input, dtype_name(self.dtype)
        if (dtype == "string") != (data.dtype == "string"):
            raise ConfigError(f"cannot cast {data} to {dtype}")
        return data.replace(dtype=dtype) if "int" in dtype else data.replace(**dense(dtype))

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        return tf.cast(run.input.placeholder, self.output.dtype)


@register_layer_class
class ReinterpretData(Layer):
    """Gives the same values other lengths, axis roles or classes.

    Output: like the input, with the stated changes.
    """

    layer_class = "reinterpret_data"
    keeps_padding = True

    size_base: Ref | None = option(None, "A layer whose time axis, with its lengths, replaces the input's.")
    batch_dim_base: Ref | None = option(None, "A layer with the same batch. Equal batches need no such statement.")
    set_axes: Mapping[str, Axes | None] | None = option(None, 'The axes that become "T" or "F", or None for none.')
    switch_axes: Axes | None = option(None, 'Two axes that trade their roles, such as "TF".')
    set_dim_tags: Mapping[Any, Dim] | tuple[tuple[Any, Dim], ...] | None = option(None, "A new `Dim` for some axes.")
    enforce_batch_major: bool = option(False, "Make the batch the first axis.")
    enforce_time_major: bool = option(False, "Make time the first axis.")
    set_sparse: bool | None = option(None, "Whether the values are labels.")
    set_sparse_dim: int | Dim | None = option(None, "The number of classes; None for unknown.")
    increase_sparse_dim: int = option(0, "Classes to add.")

    def plan(self) -> Data:
        data = self.input
        if self.batch_dim_base and merged_parts((base := self.template(self.batch_dim_base)).batch_dim) != merged_parts(
            data.batch_dim
        ):
            raise ConfigError(f"expected a 'batch_dim_base' with the batch of {data}, found {base}")
        if self.enforce_batch_major and self.enforce_time_major:
            raise ConfigError("'enforce_batch_major' and 'enforce_time_major' exclude each other")
        if self.enforce_batch_major:
            data = data.copy_as_batch_major()
        elif self.enforce_time_major and (data.time_dim or not self.in_loop):
            data = data.copy_as_time_major()
        data = self._with_classes(self._with_roles(data))
        self.renaming = self._renaming(data)
        self.order = data.with_first().dims
        return data.with_replaced(self.renaming)

    def named_dims(self) -> list[Dim]:
        return [*super().named_dims(), *dict(self.set_dim_tags or {}).values()]

    def _with_roles(self, data: Data) -> Data:
        roles = {"t": data.time_dim, "f": data.feature_dim}
        if self.switch_axes is not None:
            pair = find_dims(data, self.switch_axes)
            if len(pair) != 2 or data.batch_dim in pair:
                raise ConfigError(f"expected 'switch_axes' to name two axes of {data} other than the batch")
            roles = {role: pair[1 - pair.index(dim)] if dim in pair else dim for role, dim in roles.items()}
        for role, axis in (self.set_axes or {}).items():
            if role.lower() not in roles:
                raise ConfigError(unknown("role in 'set_axes'", role, ["T", "F"]))
            dims = find_dims(data, axis)
            if len(dims) > 1 or data.batch_dim in dims:
                raise ConfigError(f"expected {axis!r} to name one axis of {data} other than the batch")
            roles[role.lower()] = dims[0] if dims else None
        return data.replace(time_dim=roles["t"], feature_dim=roles["f"])

    def _with_classes(self, data: Data) -> Data:
        if self.set_sparse and "float" in data.dtype:
            raise ConfigError(f"only integers can be labels, found {data}; use 'cast'")
        if self.set_sparse is not None and self.set_sparse != data.sparse:
            data = data.with_dims(data.dims, sparse=self.set_sparse, sparse_dim=None)
        if "set_sparse_dim" in self.given_options and (data.sparse or self.set_sparse_dim is not None):
            classes = self.set_sparse_dim
            classes = classes.dimension if isinstance(classes, Dim) else classes
            data = data.with_dims(data.dims, sparse=True, sparse_dim=classes)
        if self.increase_sparse_dim:
            if not data.sparse_dim:
                raise ConfigError(f"'increase_sparse_dim' expects labels of a known number of classes, found {data}")
            data = data.replace(sparse_dim=data.sparse_dim + self.increase_sparse_dim)
        return data

    def _renaming(self, data: Data) -> dict[Dim, Dim]:
        renaming = {}
        for axis, new in dict(self.set_dim_tags or {}).items():
            old = self.dim(axis)
            if new.dimension not in (None, old.dimension) or old.is_batch != new.is_batch:
                raise ConfigError(f"expected a dim of size {old} for {axis!r} in 'set_dim_tags', found {new!r}")
            renaming[old] = self.out_axis(old, new) if old.is_static else new
        if self.size_base is not None:
            base = self.template(self.size_base)
            ours, theirs = _varying(data), _varying(base)
            if not self.in_loop and not (ours and theirs):
                raise ConfigError(f"'size_base' expects a time axis in both {data} and {base}")
            renaming.update(zip(ours, theirs, strict=False))
        if any(dim.priority for dim in renaming.values()):
            return dict(zip(data.dims, distinct(renaming.get(dim, dim) for dim in data.dims), strict=True))
        if len({renaming.get(dim, dim) for dim in data.dims}) < len(data.dims):
            raise ConfigError(f"two axes of {data} would become the same")
        return renaming

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        data = run.input.transposed(self.order)
        tensor, lengths = data.placeholder, {self.renaming.get(d, d): value for d, value in data.lengths.items()}
        for old, new in self.renaming.items():
            if self.size_base is not None and old != new and new in (base := run[self.size_base]).dims:
                tensor = masked(data.replace(placeholder=tensor), dims=[old]).placeholder
                tensor = fit(tensor, data.axis(old), base.size(new))
                lengths.pop(new, None)
        return run.result(tensor, lengths=lengths)


def _varying(data: Data) -> list[Dim]:
    """The time dim, then the other dynamic ones."""
    return [*([data.time_dim] if data.time_dim else []), *(d for d in data.dynamic_dims if d != data.time_dim)]
