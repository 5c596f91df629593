"""RETURNN's description of `Data` by a shape and axis numbers, as `extern_data` and `out_type` use it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from rnnframe.errors import ConfigError, unknown
from rnnframe.lazy import Tensor
from rnnframe.options import Configurable, option
from rnnframe.tensor.dim import BATCH, Dim, Kind, distinct

AUTO: Any = type("Auto", (), {"__repr__": lambda self: "auto"})()
"""The default of an argument that is inferred unless given, for cases in which None is a valid value."""

DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool", "string"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"),
)


class DataOptions(Configurable):
    """The keys of an `extern_data` entry or an `out_type`."""

    option_noun = "key"
    ignored_options = {
        "vocab": "labels come from the dataset",
        "beam": "beams follow from the network",
        "batch": "there is one batch",
    }

    name: str = option("", "Shown in messages.")
    shape: tuple[int | None, ...] | None = option(None, "Sizes without the batch; None varies.", minimum=0)
    dim: int | None = option(None, "The number of features or classes.", minimum=0)
    sparse: bool | None = option(None, "Whether the values are labels.")
    dtype: Any = option(None, "float32, or int32 for labels.")
    dims: tuple[Dim, ...] | None = option(None, "All dims, in place of `shape`.", aliases=("dim_tags",))
    sparse_dim: Dim | None = option(None, "The classes, in place of `sparse` and `dim`.")
    batch_dim_axis: int | None = option(0, "Where the batch is; None for no batch.")
    time_dim_axis: Any = option(AUTO, "Counting the batch axis. Default: the first varying axis.")
    feature_dim_axis: Any = option(AUTO, "Counting the batch axis. Default: the last fixed axis.")
    feature_dim: Dim | None = option(None, "The one of `dims` that holds the features.")
    version: Literal[1, 2] | None = option(None, "Under either, what is not stated is inferred.")
    same_dim_tags_as: Mapping[str | int | Dim, Dim] | None = option(None, 'Dims to share, such as `{"t": dim}`.')
    available_for_inference: bool = option(True, "Whether search may read it.")


def dtype_name(dtype: Any) -> str:
    """The name of a dtype, whether given by name or as NumPy's or TensorFlow's object."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else getattr(dtype, "name", dtype)
    if name not in DTYPES:
        raise ConfigError(unknown("dtype", name, DTYPES))
    return str(name)


def classic_fields(
    name: str,
    shape: Sequence[int | None] | None,
    placeholder: Tensor = None,
    size_placeholder: Mapping[int, Tensor] | None = None,
    **keys: Any,
) -> dict[str, Any]:
    """Translate the arguments of RETURNN's `Data` constructor into the fields of our `Data`."""
    if shape and all(isinstance(size, Dim) for size in shape):  # The second argument of `Tensor` is its dims.
        shape, keys = None, {"dims": shape, **keys}
    given = DataOptions({"shape": shape, **keys})
    sparse = bool(given.sparse or given.sparse_dim)
    dims = given.dims if given.dims is not None else _dims(name, given, sparse)
    for axis, shared in (given.same_dim_tags_as or {}).items():
        old = _shared_axis(axis, dims, given)
        dims = tuple(shared if dim == old else dim for dim in dims)
    dims = distinct(dims)
    time_dim = _time_dim(dims, given)
    static = [dim for dim in dims if dim.is_static and dim != time_dim]
    feature_dim = None if sparse else _dim_at(given.feature_dim_axis, dims, static[-1] if static else None)
    if given.feature_dim and (feature_dim := given.feature_dim.among(dims)) is None:
        raise ConfigError(f"the 'feature_dim' {given.feature_dim!r} is not among {list(dims)}")
    if given.dim is not None and feature_dim and feature_dim.size != given.dim:
        raise ConfigError(f"'dim' is {given.dim}, but the shape {given.shape} has {feature_dim.size} features")
    unbatched = [dim for dim in dims if not dim.is_batch]
    return {
        "name": name,
        "dims": dims,
        "dtype": dtype_name(given.dtype or ("int32" if sparse else "float32")),
        "time_dim": time_dim,
        "feature_dim": feature_dim,
        "sparse": sparse,
        "sparse_dim": given.sparse_dim.dimension if given.sparse_dim else given.dim if sparse else None,
        "available_for_inference": given.available_for_inference,
        "placeholder": placeholder,
        "lengths": {unbatched[axis]: lengths for axis, lengths in (size_placeholder or {}).items()},
    }


def _dims(name: str, given: DataOptions, sparse: bool) -> tuple[Dim, ...]:
    shape = given.shape
    if shape is None:
        if not sparse and "dim" not in given.given_options:
            raise ConfigError("dense data needs 'dim' or 'shape'")
        shape = () if given.time_dim_axis is None else (None,)
        shape += () if sparse or given.dim is None else (given.dim,)
    key = name.rpartition(":")[2]
    dims: list[Dim] = []
    for axis, size in enumerate(shape):
        if size is None:
            earlier = sum(dim.is_dynamic for dim in dims)
            symbol = f"T{earlier + 1 if earlier else ''}" + ("" if key in ("", "data") else f"_{key}")
            dims.append(Dim.dynamic(f"{f'spatial{axis}' if earlier else 'time'}:var:extern_data:{key}", symbol))
        else:
            kind: Kind = "feature" if axis == len(shape) - 1 and not sparse else "spatial"
            dims.append(Dim.static(size, f"{kind}{axis}:{name}", kind))
    if given.batch_dim_axis is not None:
        dims.insert(given.batch_dim_axis, BATCH)
    return tuple(dims)


def _time_dim(dims: Sequence[Dim], given: DataOptions) -> Dim | None:
    # Among declared dims, a spatial one of fixed size is time too if it cannot be the feature.
    is_sparse = given.sparse or given.sparse_dim
    fixed = [dim for dim in (dims if is_sparse else dims[:-1]) if dim.named and dim.kind == "spatial"]
    candidates = [dim for dim in (*(dim for dim in dims if dim.is_dynamic), *fixed) if dim != given.feature_dim]
    return _dim_at(given.time_dim_axis, dims, next(iter(candidates), None))


def _shared_axis(axis: str | int | Dim, dims: Sequence[Dim], given: DataOptions) -> Dim | None:
    if isinstance(axis, Dim):
        return axis
    if isinstance(axis, int):
        return _dim_at(axis, dims, None)
    word, _, number = axis.lower().partition(":")
    groups = {"spatial": "spatial", "s": "spatial", "dyn": "is_dynamic", "static": "is_static"}
    if word in groups and number.lstrip("-").isdigit():
        group = [dim for dim in dims if dim.kind == groups[word] or getattr(dim, groups[word], False)]
        return _dim_at(int(number), group, None)
    if word not in ("t", "time", "f", "feature"):
        raise ConfigError(f"'same_dim_tags_as' takes 'T', 'F', 'spatial:N' or an axis number, not {axis!r}")
    return _time_dim(dims, given) if word[0] == "t" else dims[-1]


def _dim_at(axis: Any, dims: Sequence[Dim], default: Dim | None) -> Dim | None:
    if axis is AUTO or axis is None:
        return default if axis is AUTO else None
    if not isinstance(axis, int) or not -len(dims) <= axis < len(dims):
        raise ConfigError(f"there is no axis {axis!r} among {len(dims)}")
    return dims[axis]
