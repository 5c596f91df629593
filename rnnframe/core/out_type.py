"""`n_out` and `out_type`: what a config states about a layer's output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rnnframe.core.common_options import CommonOptions
from rnnframe.errors import ConfigError
from rnnframe.tensor.data import Data, dense
from rnnframe.tensor.data_options import AUTO, DataOptions, dtype_name
from rnnframe.tensor.dim import BATCH, Dim


def check_stated_type(common: CommonOptions, template: Data) -> None:
    """Refuse a statement that the planned template contradicts."""
    if common.width is not None and template.dim is not None and template.dim != common.width:
        raise ConfigError(f"expected {common.width} features, as its options state, but the output is {template}")
    if isinstance(common.out_type, Mapping):
        stated = DataOptions(common.out_type)
        sizes = [size for size in stated.shape or () if size is not None]
        if (stated.dtype and dtype_name(stated.dtype) != template.dtype) or not set(sizes) <= set(template.shape):
            raise ConfigError(f"expected the 'out_type' {dict(common.out_type)}, but the output is {template}")


def with_lengths_of(sources: Sequence[Data], stated: Data) -> Data:
    """A shape such as (None, 8) does not say whose lengths it has. They are those of the first source with any."""
    known = {dim for source in sources for dim in source.dims}
    open_dims = [dim for dim in stated.dynamic_dims if dim not in known and dim.name.startswith(("time:", "spatial"))]
    offered = next((source.dynamic_dims for source in sources if source.dynamic_dims), ())
    return stated.with_replaced(dict(zip(open_dims, (x for x in offered if x not in stated.dims), strict=False)))


def with_stated_type(stated_keys: Mapping[str, Any], template: Data, origin: str) -> Data:
    """The template that an `out_type` describes. What it leaves open, dims included, comes from `template`."""
    stated = DataOptions(stated_keys)
    if stated.dims is not None:
        return Data(**{"name": origin, **stated_keys})
    sparse = template.sparse and not _is_float(stated.dtype) if stated.sparse is None else stated.sparse
    sparse = sparse or stated.sparse_dim is not None
    dtype = stated.dtype or (template.dtype if sparse == template.sparse else "int32" if sparse else "float32")
    dims = _stated_dims(stated, template, sparse, origin)
    classes = stated.sparse_dim.dimension if stated.sparse_dim else stated.dim or template.sparse_dim
    kind = {"dtype": dtype_name(dtype), "sparse": True, "sparse_dim": classes} if sparse else dense(dtype_name(dtype))
    time_dim = AUTO if stated.time_dim_axis is AUTO else _at(dims, stated.time_dim_axis)
    last_static = next((dim for dim in reversed(dims) if dim.is_static and dim != time_dim), None)
    feature_dim = last_static if stated.feature_dim_axis is AUTO else _at(dims, stated.feature_dim_axis)
    if set(dims) == set(template.dims) and stated.feature_dim_axis is AUTO and stated.shape is None:
        feature_dim = template.feature_dim
    return template.with_dims(dims, time_dim, feature_dim, **kind)


def _stated_dims(stated: DataOptions, template: Data, sparse: bool, origin: str) -> list[Dim]:
    unbatched = [dim for dim in template.dims if not dim.is_batch]
    if stated.shape is not None:
        dims = [_taken(unbatched, size, f"{origin}:{axis}") for axis, size in enumerate(stated.shape)]
    elif sparse:
        dims = [dim for dim in unbatched if dim != template.feature_dim]
    elif stated.dim is not None and not (template.feature_dim and template.feature_dim.size == stated.dim):
        dims = [*(dim for dim in unbatched if dim != template.feature_dim), Dim.static(stated.dim, origin)]
    else:
        dims = unbatched
    batch_axis = template.batch_dim_axis or 0
    if "batch_dim_axis" in stated.given_options:
        if stated.batch_dim_axis is None:
            return dims
        batch_axis = stated.batch_dim_axis
    elif stated.shape is None and template.batch_dim is None:
        return dims
    elif stated.time_dim_axis in (0, 1) and dims and dims[0].is_dynamic:
        batch_axis = 1 - stated.time_dim_axis
    elif not (dims and dims[0].is_dynamic):
        batch_axis = 0
    return [*dims[:batch_axis], template.batch_dim or BATCH, *dims[batch_axis:]]


def _taken(free: list[Dim], size: int | None, origin: str) -> Dim:
    """The first of the `free` dims that has this size, or else a new one."""
    for dim in free:
        if dim.dimension == size:
            free.remove(dim)
            return dim
    return Dim.dynamic(origin, f"T_{origin}") if size is None else Dim.static(size, origin)


def _at(dims: list[Dim], axis: int | None) -> Dim | None:
    if axis is not None and not -len(dims) <= axis < len(dims):
        raise ConfigError(f"'out_type' names the axis {axis}, but has only {len(dims)}")
    return None if axis is None else dims[axis]


def _is_float(dtype: Any) -> bool:
    return dtype is not None and not dtype_name(dtype).startswith(("int", "uint"))
