"""Layers that make values from their options alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.data_options import dtype_name
from rnnframe.tensor.dim import BATCH, Dim, distinct

_DTYPE_OF_KIND = {"b": "bool", "i": "int32", "u": "int32", "f": "float32", "c": "complex64", "U": "string"}


class FromOptions(Layer):
    """A layer with no input, whose value is the same for every sequence."""

    takes_sources = False

    def link(self) -> None:
        super().link()
        self.source_layers = []  # Configs often give a `from` here, which cannot affect the value.

    def dims_of(self, shape: Sequence[int | Dim]) -> tuple[Dim, ...]:
        if any(isinstance(size, Dim) and size.is_dynamic for size in shape):
            raise ConfigError(f"expected a 'shape' of fixed sizes, found {list(shape)}")
        roles = [f"static{axis}" for axis in range(len(shape) - 1)] + ["feature"]
        return distinct(size if isinstance(size, Dim) else self.new_dim(size, roles[i]) for i, size in enumerate(shape))

    def for_each_row(self, run: Call, tensor: Tensor) -> Tensor:
        return tf.broadcast_to(
            tensor, [run.rows.count if d.is_batch else d.size for d in self.output.with_first().dims]
        )


@register_layer_class
class Constant(FromOptions):
    """Gives a number, a flag or an array.

    Output: the shape of `value`, with no batch axis unless that is asked for.
    """

    layer_class = "constant"

    value: Any = option(0.0, "A number, a flag or an array.")
    dtype: Any = option(None, "Default: int32, float32 or bool, by the value.")
    shape: tuple[int | Dim, ...] | None = option(None, "A shape to fill with the value.")
    with_batch_dim: bool = option(False, "Repeat the value for each sequence.")
    sparse_dim: int | Dim | None = option(None, "The number of classes, if the value is a label.")

    def plan(self) -> Data:
        try:
            self.array = np.asarray(self.value)
        except ValueError:
            self.array = np.asarray(None)
        if self.array.dtype.kind not in _DTYPE_OF_KIND:
            raise ConfigError(f"expected a number, a flag or an array as 'value', found {self.value!r}")
        by_value = self.array.dtype if isinstance(self.value, np.ndarray) else _DTYPE_OF_KIND[self.array.dtype.kind]
        dims = self.dims_of(self.array.shape if self.shape is None else self.shape)
        if self.array.ndim and self.array.shape != tuple(dim.size for dim in dims if not dim.is_batch):
            raise ConfigError(f"expected a 'value' of the shape {self.shape}, found {self.array.shape}")
        if self.with_batch_dim and BATCH not in dims:
            dims = (BATCH, *dims)
        classes = self.sparse_dim.dimension if isinstance(self.sparse_dim, Dim) else self.sparse_dim
        kind = {**(labels(classes) if classes else {}), "dtype": dtype_name(self.dtype or by_value)}
        return Data.of(dims, **kind)

    def call(self, run: Call) -> Tensor:
        dtype = self.output.dtype
        return self.for_each_row(run, tf.constant(self.array if dtype == "string" else self.array.astype(dtype)))


@register_layer_class
class Variable(FromOptions):
    """Gives a parameter, which has the layer's name.

    Output: `shape`, after a batch and a time axis if those are asked for.
    """

    layer_class = "variable"

    shape: tuple[int | Dim, ...] = option(help="The parameter's shape.", minimum=1)
    init: Any = option(0.0, "The initial value.")
    dtype: Any = option("float32", "Only floating-point parameters are trained.")
    add_batch_axis: bool = option(False, "Repeat the value for each sequence.")
    add_time_axis: bool = option(False, "Add a time axis of size 1.")
    param_name: str | None = option(None, "The parameter's name, in place of the layer's.")
    device: str | None = option(None, 'Where it is kept, such as "cpu" or "gpu:1". Default: with the others.')

    def plan(self) -> Data:
        dims, dtype = self.dims_of(self.shape), dtype_name(self.dtype)
        if BATCH in dims:
            raise ConfigError("a parameter's 'shape' cannot hold the batch; set 'add_batch_axis'")
        self.key = self.param_name or self.name.rpartition("/")[2]
        device = None if self.device is None else _device_name(self.device)
        self.declare_param(
            self.key, [dim.dimension or 0 for dim in dims], self.init, "float" in dtype, dtype, device=device
        )
        time = [self.new_dim(1, "time")] if self.add_time_axis else []
        batch = [BATCH] if self.add_batch_axis else []
        return Data.of((*batch, *time, *dims), dtype, time_dim=time[0] if time else None)

    def namesake_param(self) -> str | None:
        return self.key

    def call(self, run: Call) -> Tensor:
        return self.for_each_row(run, run.param(self.key))


def _device_name(given: str) -> str:
    match = re.fullmatch(r"/?(?:DEVICE:)?(CPU|GPU)(?::(\d+))?", given.upper())
    if not match:
        raise ConfigError(f"expected a 'device' such as 'cpu', 'gpu' or 'gpu:1', found {given!r}")
    return f"{match[1]}:{match[2] or 0}"
