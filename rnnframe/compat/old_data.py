"""`Data` with the attributes that config code expects of it."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from rnnframe.core.out_type import with_stated_type
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.axes import Axes, find_dim, find_dims
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.masking import sequence_mask

_TIME_QUERIES: ContextVar[list[str] | None] = ContextVar("time_queries", default=None)


@contextlib.contextmanager
def recording_time_queries() -> Iterator[list[str]]:
    """Collect the names of the attributes through which code asks any `OldData` about its time axis."""
    queries: list[str] = []
    token = _TIME_QUERIES.set(queries)
    try:
        yield queries
    finally:
        _TIME_QUERIES.reset(token)


def _record_time_query(name: str) -> None:
    if (queries := _TIME_QUERIES.get()) is not None:
        queries.append(name)


@dataclasses.dataclass(frozen=True)
class LengthsOf:
    """Stands for the lengths along `dim` during planning. As a `size_placeholder` it makes that axis `dim`."""

    dim: Dim


class OldData(Data):
    """Unlike `Data` it can be changed in place, as layer classes written for RETURNN do with their output."""

    undefined = False

    def __init__(self, name: str = "", shape: Sequence[int | None] | None = None, **classic: Any) -> None:
        lengths = classic.pop("size_placeholder", None)
        if (tensor := classic.pop("raw_tensor", None)) is not None:
            classic["placeholder"] = tensor
        super().__init__(name, shape, **classic)
        self.size_placeholder = lengths or {}

    @classmethod
    def like(cls, data: Data) -> OldData:
        copy = object.__new__(cls)
        vars(copy).update(vars(data))
        return copy

    def plain(self) -> Data:
        copy = object.__new__(Data)
        vars(copy).update(vars(self))
        return copy

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "size_placeholder":
            changed = self._with_lengths(value or {})
        elif name in ("shape", "dim", "sparse", "time_dim_axis", "feature_dim_axis"):
            stated = {"dim": self.dim, name: value} if name == "sparse" else {name: value}
            changed = with_stated_type(stated, self, self.name).replace(placeholder=self.placeholder)
        else:
            changed = self.replace(**{"placeholder" if name == "raw_tensor" else name: value})
        vars(self).update(vars(changed))

    def _with_lengths(self, given: Mapping[int, Any]) -> Data:
        dims = [dim for dim in self.dims if not dim.is_batch]
        shared = {dims[axis]: value.dim for axis, value in given.items() if isinstance(value, LengthsOf)}
        lengths = {dims[axis]: value for axis, value in given.items() if not isinstance(value, LengthsOf)}
        return self.with_replaced(shared, placeholder=self.placeholder, lengths=lengths)

    def lengths_of(self, dim: Dim) -> Tensor:
        return LengthsOf(dim) if self.placeholder is None and dim not in self.lengths else super().lengths_of(dim)

    @property
    def size_placeholder(self) -> dict[int, Tensor]:
        dims = [dim for dim in self.dims if not dim.is_batch]
        return _Sizes(self, {axis: self.lengths_of(dim) for axis, dim in enumerate(dims) if dim.is_dynamic})

    @size_placeholder.setter
    def size_placeholder(self, lengths: Mapping[int, Tensor]) -> None:
        self.__setattr__("size_placeholder", lengths)

    @property
    def dim_tags(self) -> tuple[Dim, ...]:
        return self.dims

    @property
    def raw_tensor(self) -> Tensor:
        return self.placeholder

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def batch_ndim(self) -> int:
        return len(self.dims)

    @property
    def batch_shape_dense(self) -> tuple[int | None, ...]:
        return (*self.batch_shape, self.dim) if self.sparse else self.batch_shape

    @property
    def is_batch_major(self) -> bool:
        return self.batch_dim_axis == 0

    @property
    def is_time_major(self) -> bool:
        return super().time_dim_axis == 0

    @property
    def time_dim_axis(self) -> int | None:
        _record_time_query("time_dim_axis")
        return super().time_dim_axis

    def get_sequence_lengths(self) -> Tensor:
        _record_time_query("get_sequence_lengths")
        return super().get_sequence_lengths()

    def have_time_axis(self) -> bool:
        return self.time_dim is not None

    def copy(self, name: str | None = None) -> Data:
        return self.replace(name=name or self.name)

    def copy_template(self, name: str | None = None) -> Data:
        return super().copy_template().replace(name=name or self.name)

    def copy_template_new_dim_tags(self, new_dim_tags: Sequence[Dim], name: str | None = None) -> Data:
        return self.copy_template(name).with_dims(new_dim_tags)

    def copy_template_replace_dim_tag(self, axis: int, new_dim_tag: Dim, name: str | None = None) -> Data:
        return self.copy_template(name).with_replaced({self.dims[axis]: new_dim_tag})

    def copy_template_excluding_axis(self, exclude_axis: int, name: str | None = None) -> Data:
        return self.copy_template(name).without(self.dims[exclude_axis])

    def copy_template_excluding_time_dim(self, name: str | None = None) -> Data:
        return self.copy_template(name).without(self.time)

    def copy_transpose(self, perm: Sequence[Axes]) -> Data:
        return self.transposed(find_dim(self, axis) for axis in perm)

    def have_batch_axis(self) -> bool:
        return self.batch_dim is not None

    def get_dim_tag(self, axis: int) -> Dim:
        return self.dims[axis]

    def get_dim_tag_from_description(self, axis: Axes) -> Dim:
        return find_dim(self, axis)

    def copy_with_feature_last(self) -> Data:
        return self.with_last(self.features)

    def get_placeholder_as_time_major(self) -> Tensor:
        return self.copy_as_time_major().placeholder

    def get_axis_from_description(self, axis: Axes) -> int:
        return self.axis(find_dim(self, axis))

    def get_axes_from_description(self, axes: Axes) -> list[int]:
        return [self.axis(dim) for dim in find_dims(self, axes)]

    def get_dynamic_axes(self) -> list[int]:
        return [self.axis(dim) for dim in self.dynamic_dims]

    def get_dynamic_size(self, axis: int) -> Tensor:
        return self.lengths_of(self.dims[axis])

    def get_time_dim_tag(self) -> Dim:
        return self.time

    def get_batch_dim(self) -> Tensor:
        return self.size(self.batch_dim or BATCH)

    def time_dimension(self) -> Tensor:
        _record_time_query("time_dimension")
        return self.size(self.time)

    def get_sequence_mask_broadcast(self) -> Tensor:
        return sequence_mask(self.replace(lengths={self.time: self.get_sequence_lengths()}))

    def get_sequence_mask(self) -> Tensor:
        mask = tf.sequence_mask(self.get_sequence_lengths(), self.time_dimension())
        return tf.transpose(mask) if self.is_time_major else mask


class _Sizes(dict[int, Tensor]):
    """A `size_placeholder`. Setting an entry changes the data that it came from."""

    def __init__(self, data: OldData, lengths: Mapping[int, Tensor]) -> None:
        super().__init__(lengths)
        self._data = data

    def __setitem__(self, axis: int, lengths: Tensor) -> None:
        super().__setitem__(axis, lengths)
        self._data.size_placeholder = self
