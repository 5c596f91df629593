"""`Data`: the description of a tensor (its template) and, while a network runs, the tensor and its lengths."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data_options import AUTO, classic_fields
from rnnframe.tensor.dim import Dim, distinct
from rnnframe.tensor.shape import Shape


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Data:
    """An immutable tensor description. `Data(name=, shape=, ...)` is RETURNN's constructor; `Data.of` takes dims.

    A template is a `Data` without a tensor. It keeps its dims in the order that axis numbers in a config refer to. The
    values that layers exchange at run time have the same order, except that the batch comes first.
    """

    name: str
    dims: tuple[Dim, ...]
    dtype: str
    time_dim: Dim | None
    feature_dim: Dim | None
    sparse: bool
    sparse_dim: int | None
    """The number of classes that sparse values index, if known."""
    available_for_inference: bool = True
    beam: int | None = None
    """The number of hypotheses per sequence, under search."""
    placeholder: Tensor = None
    lengths: Mapping[Dim, Tensor] = dataclasses.field(default_factory=dict)
    """An int32 vector over the batch for each dynamic dim. A dim with no entry has no padding."""
    rows: Rows | None = None
    """What the entries of the batch axis stand for."""

    def __init__(self, name: str = "", shape: Sequence[int | None] | None = None, **classic: Any) -> None:
        vars(self).update(classic_fields(name, shape, **classic))

    @classmethod
    def of(cls, dims: Iterable[Dim], dtype: str = "float32", **fields: Any) -> Data:
        """A template. Time defaults to the first dynamic dim, and the feature to the last static one."""
        blank = object.__new__(cls)
        vars(blank).update(name="", dims=(), time_dim=None, feature_dim=None, sparse=False, sparse_dim=None, lengths={})
        return blank.with_dims(dims, dtype=dtype, **fields)

    # Copies

    def replace(self, **changes: Any) -> Data:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def with_dims(self, dims: Iterable[Dim], time_dim: Any = AUTO, feature_dim: Any = AUTO, **changes: Any) -> Data:
        """A copy with other dims.

        The time and feature dims are kept if they are among `dims`, and chosen anew if not.
        """
        dims = tuple(dims)
        if time_dim is AUTO:
            time_dim = self.time_dim if self.time_dim in dims else next((d for d in dims if d.is_dynamic), None)
        if changes.get("sparse", self.sparse):
            feature_dim = None
        elif feature_dim is AUTO:
            last_static = next((dim for dim in reversed(dims) if dim.is_static and dim != time_dim), None)
            feature_dim = self.feature_dim if self.feature_dim in dims else last_static
        lengths = {dim: value for dim, value in self.lengths.items() if dim in dims}
        changes = {"placeholder": None, "lengths": lengths, **changes}
        return self.replace(dims=dims, time_dim=time_dim, feature_dim=feature_dim, **changes)

    def without(self, *dims: Dim | None, **changes: Any) -> Data:
        return self.with_dims((dim for dim in self.dims if dim not in dims), **changes)

    def with_replaced(self, replacements: Mapping[Dim, Dim], **changes: Any) -> Data:
        """A template in which each new dim takes the place and the role of the old one."""
        time_dim, feature_dim = (dim and replacements.get(dim, dim) for dim in (self.time_dim, self.feature_dim))
        return self.with_dims((replacements.get(dim, dim) for dim in self.dims), time_dim, feature_dim, **changes)

    def with_features(self, feature_dim: Dim, dtype: str = "float32") -> Data:
        """A dense template with `feature_dim` last, in place of the features or the labels."""
        dims = distinct((*self.frame_dims, feature_dim))
        return self.with_dims(dims, AUTO, dims[-1], **dense(dtype))

    def with_feature_dim(self, wanted: Dim | None) -> Data:
        """The same tensor with `wanted` as its features, if it has that axis."""
        dim = None if wanted is None or self.sparse else wanted.among(self.dims)
        return self.replace(feature_dim=dim, time_dim=None if dim == self.time_dim else self.time_dim) if dim else self

    def with_placeholder(self, tensor: Tensor) -> Data:
        return self.replace(placeholder=tensor, dtype=tensor.dtype.name)

    def copy_template(self) -> Data:
        return self.replace(placeholder=None, lengths={}, rows=None)

    def transposed(self, dims: Iterable[Dim]) -> Data:
        dims = tuple(dims)
        if dims == self.dims:
            return self
        order = [self.axis(dim) for dim in dims]
        tensor = None if self.placeholder is None else tf.transpose(self.placeholder, order)
        return self.replace(dims=dims, placeholder=tensor)

    def with_last(self, *dims: Dim) -> Data:
        """Transposed so that `dims` are the last axes."""
        return self.transposed((*(dim for dim in self.dims if dim not in dims), *dims))

    def with_first(self, *dims: Dim) -> Data:
        """Transposed so that `dims` follow the batch, which comes first."""
        front = (*(dim for dim in self.dims if dim.is_batch), *dims)
        return self.transposed((*front, *(dim for dim in self.dims if dim not in front)))

    def copy_as_batch_major(self) -> Data:
        return self.with_first()

    def copy_as_time_major(self) -> Data:
        return self.transposed((self.time, *(dim for dim in self.dims if dim != self.time)))

    # Dims

    @property
    def result_dims(self) -> tuple[Dim, ...]:
        """The dims in the order in which users get results: batch, time, any others, features."""
        places = {self.feature_dim: 3, self.time_dim: 1, self.batch_dim: 0}
        return tuple(sorted(self.dims, key=lambda dim: places.get(dim, 2)))

    @property
    def symbolic_shape(self) -> Shape:
        """The sizes of `result_dims`."""
        return Shape(self.result_dims)

    @property
    def batch_dim(self) -> Dim | None:
        return next((dim for dim in self.dims if dim.is_batch), None)

    @property
    def time(self) -> Dim:
        """The time dim. It is an error if there is none."""
        if self.time_dim is None:
            raise ConfigError(f"expected a time axis, found {self}")
        return self.time_dim

    @property
    def features(self) -> Dim:
        """The feature dim. It is an error if there is none of fixed size."""
        if self.feature_dim is None or not self.feature_dim.is_static:
            raise ConfigError(f"expected dense data with a feature axis of fixed size, found {self}")
        return self.feature_dim

    @property
    def width(self) -> int:
        """The number of features or, for sparse data, of classes. It is an error if that is not known."""
        return self.sparse_dim if self.sparse and self.sparse_dim else cast(int, self.features.size)

    @property
    def frame_dims(self) -> tuple[Dim, ...]:
        """All dims but the feature."""
        return tuple(dim for dim in self.dims if dim != self.feature_dim)

    @property
    def dynamic_dims(self) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.dims if dim.is_dynamic)

    def axis(self, dim: Dim) -> int:
        return self.dims.index(dim)

    def same_template(self, other: Data) -> bool:
        fields = ("dims", "dtype", "time_dim", "feature_dim", "sparse", "sparse_dim")
        return all(getattr(self, field) == getattr(other, field) for field in fields)

    # The tensor

    def size(self, dim: Dim) -> Tensor:
        """The tensor's extent along `dim`, padding included: an integer where tracing knows it."""
        return axis_size(self.placeholder, self.axis(dim))

    def lengths_of(self, dim: Dim) -> Tensor:
        """Each sequence's length along `dim`."""
        if dim in self.lengths:
            if is_per_frame(self.lengths[dim]):
                raise ConfigError(f"the axis {dim.name!r} has a length for each frame; it can be masked or reduced")
            return self.lengths[dim]
        return tf.fill([self.size(self.batch_dim) if self.batch_dim else 1], self.size(dim))

    # The attributes that RETURNN's `Data` has

    @property
    def batch_shape(self) -> tuple[int | None, ...]:
        return tuple(dim.dimension for dim in self.dims)

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(dim.dimension for dim in self.dims if not dim.is_batch)

    @property
    def dim(self) -> int | None:
        return self.sparse_dim if self.sparse or not self.feature_dim else self.feature_dim.dimension

    @property
    def batch_dim_axis(self) -> int | None:
        return self.axis(self.batch_dim) if self.batch_dim else None

    @property
    def time_dim_axis(self) -> int | None:
        return self.axis(self.time_dim) if self.time_dim else None

    @property
    def feature_dim_axis(self) -> int | None:
        return self.axis(self.feature_dim) if self.feature_dim else None

    @property
    def time_dim_axis_excluding_batch(self) -> int | None:
        return self.without(self.batch_dim).axis(self.time_dim) if self.time_dim else None

    @property
    def size_placeholder(self) -> dict[int, Tensor]:
        """Lengths by axis, not counting the batch axis."""
        return {self.without(self.batch_dim).axis(dim): lengths for dim, lengths in self.lengths.items()}

    def get_placeholder_as_batch_major(self) -> Tensor:
        return self.copy_as_batch_major().placeholder

    def get_sequence_lengths(self) -> Tensor:
        return self.lengths_of(self.time)

    def __str__(self) -> str:
        shape = f"[{', '.join(str(dim) for dim in self.copy_template().with_first().dims)}]"
        if self.sparse:
            return f"{shape} of {self.sparse_dim} labels" if self.sparse_dim else f"{shape} of labels"
        return shape if self.dtype == "float32" else f"{shape} {self.dtype}"

    def __repr__(self) -> str:
        return f"Data({self.name!r}, {self})"


class Rows:
    """The entries of a `Data`'s batch axis. There are `count`, and row `i` came from row `index[i]` of `parent`.

    `rnnframe.tensor.rows` explains the idea, and has the subclasses for beams and loops.
    """

    def __init__(self, count: Tensor, parent: Rows | None = None, index: Tensor = None) -> None:
        self.count = count
        self.parent = parent
        self.index = index
        self.depth: int = parent.depth + 1 if parent else 0

    def equals(self, other: Rows) -> bool:
        """Whether the two have the same entries in the same order, though different layers made them."""
        return self is other

    def index_in(self, ancestor: Rows) -> Tensor:
        """For each row, the row of `ancestor` that it came from. These rows count as their own ancestor."""
        if ancestor is self:
            return tf.range(self.count)
        if self.parent is None:
            raise ConfigError("its inputs come from two unrelated searches; put a 'decide' layer after one of them")
        return self.index if self.parent.equals(ancestor) else tf.gather(self.parent.index_in(ancestor), self.index)

    def lift(self, data: Data) -> Data:
        """Gather `data`, which belongs to an ancestor of these rows, so that it has one entry for each of them."""
        if data.rows is self or data.rows is None:
            return data
        if self.equals(data.rows):
            return data.replace(rows=self)
        index = self.index_in(data.rows)
        return map_rows(data, lambda tensor: take(tensor, index), self)


def map_rows(data: Data, function: Callable[[Tensor], Tensor], rows: Rows | None) -> Data:
    """Apply a selection of rows to a value's tensor and lengths. A value with no batch axis stays as it is."""
    if data.batch_dim is None:
        return data
    lengths = {dim: function(value) for dim, value in data.lengths.items()}
    return data.replace(placeholder=function(data.placeholder), lengths=lengths, rows=rows)


def take(tensor: Tensor, index: Tensor) -> Tensor:
    """`tensor[index]`, with a dense gradient, which loops and optimizers handle far better than slices."""
    if not tensor.dtype.is_floating:
        return tf.gather(tensor, index)

    @custom_gradient
    def gather(values: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        def backward(gradient: Tensor) -> Tensor:
            # XLA needs the size as a constant, and a number that a forward loop has saved is none.
            return tf.math.unsorted_segment_sum(gradient, index, axis_size(values, 0))

        return tf.gather(values, index), backward

    return gather(tensor)


def is_per_frame(lengths: Tensor) -> bool:
    """Whether these lengths are [batch, time], as those of a stretch that starts at each frame are."""
    return getattr(getattr(lengths, "shape", None), "rank", None) == 2


def dense(dtype: str = "float32") -> dict[str, Any]:
    """The `Data` fields that mark a tensor as dense, for use as keyword arguments."""
    return {"dtype": dtype, "sparse": False, "sparse_dim": None}


def labels(classes: int | None) -> dict[str, Any]:
    """The `Data` fields that mark a tensor as class indices, for use as keyword arguments."""
    return {"dtype": "int32", "sparse": True, "sparse_dim": classes}


def axis_size(tensor: Tensor, axis: int) -> Tensor:
    """A tensor's size along an axis: an integer where tracing knows it."""
    size = tensor.shape[axis]
    return tf.shape(tensor)[axis] if size is None else size


def at_least(size: Tensor, minimum: int) -> Tensor:
    """The larger of `size` and `minimum`. It is a Python integer if `size` is one, so that shapes stay static."""
    return max(size, minimum) if isinstance(size, int) else tf.maximum(size, minimum)


def sizes(tensor: Tensor) -> list[Tensor]:
    """A tensor's sizes: integers where tracing knows them."""
    known = tensor.shape.as_list()
    if None not in known:
        return known
    found = tf.unstack(tf.shape(tensor), len(known))
    return [found[axis] if size is None else size for axis, size in enumerate(known)]
