"""Layers that make values from their options alone."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import InitialValue
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.layers.extents import ReadsExtents
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import find_dim
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.data_options import dtype_name
from rnnframe.tensor.dim import BATCH, Dim, distinct
from rnnframe.tensor.matching import match_dims

_DTYPE_OF_KIND = {"b": "bool", "i": "int32", "u": "int32", "f": "float32", "c": "complex64", "U": "string"}


class FromOptions(ReadsExtents):
    """A layer with no input, whose value is the same for every sequence."""

    takes_sources = False

    def link(self) -> None:
        super().link()
        self.source_layers = []  # Configs often give a `from` here, which cannot affect the value.

    def dims_of(self, shape: Sequence[int | Dim]) -> tuple[Dim, ...]:
        roles = [f"static{axis}" for axis in range(len(shape) - 1)] + ["feature"]
        return distinct(
            self.known_dim(x) if isinstance(x, Dim) else self.new_dim(x, roles[i]) for i, x in enumerate(shape)
        )

    def for_each_row(self, run: Call, tensor: Tensor) -> Tensor:
        return tf.broadcast_to(tensor, [self.extent(run, dim) for dim in self.output.with_first().dims])


class Filled(FromOptions):
    """A layer that fills a `shape`. If one of its dims varies, the output has a batch axis too."""

    shape: tuple[int | Dim, ...] | None
    sparse_dim: int | Dim | None = option(None, "The number of classes, if the values are labels.")
    feature_dim: Dim | None = option(None, "The dim of `shape` that holds the features. Default: the last fixed one.")
    shape_deps: tuple[Ref, ...] = option((), "Layers that make the varying dims of `shape`, or that have its beam.")

    def link(self) -> None:
        super().link()
        self.link_extents(self.shape or ())

    def filled(self, shape: Sequence[int | Dim], dtype: str, with_batch: bool = False) -> Data:
        dims = self.dims_of(shape)
        if (with_batch or any(dim.is_dynamic for dim in dims)) and not any(dim.is_batch for dim in dims):
            dims = (BATCH, *dims)
        classes = self.sparse_dim.dimension if isinstance(self.sparse_dim, Dim) else self.sparse_dim
        template = Data.of(dims, **{**(labels(classes) if self.sparse_dim else {}), "dtype": dtype})
        return template.with_feature_dim(self.feature_dim and find_dim(template, self.feature_dim))


@register_layer_class
class Constant(Filled):
    """Gives a number, a flag or an array.

    Output: the shape of `value`, with no batch axis unless that is asked for.
    """

    layer_class = "constant"

    value: Any = option(0.0, "A number, a flag or an array.")
    dtype: Any = option(None, "Default: int32, float32 or bool, by the value.")
    shape: tuple[int | Dim, ...] | None = option(None, "A shape to fill with the value.")
    with_batch_dim: bool = option(False, "Repeat the value for each sequence.")

    def plan(self) -> Data:
        try:
            self.array = np.asarray(self.value)
        except ValueError:
            self.array = np.asarray(None)
        if self.array.dtype.kind not in _DTYPE_OF_KIND:
            raise ConfigError(f"expected a number, a flag or an array as 'value', found {self.value!r}")
        by_value = self.array.dtype if isinstance(self.value, np.ndarray) else _DTYPE_OF_KIND[self.array.dtype.kind]
        shape = self.array.shape if self.shape is None else self.shape
        template = self.filled(shape, dtype_name(self.dtype or by_value), self.with_batch_dim)
        if self.array.ndim and self.array.shape != template.shape:
            raise ConfigError(f"expected a 'value' of the shape {self.shape}, found {self.array.shape}")
        return template

    def call(self, run: Call) -> Tensor:
        dtype = self.output.dtype
        return self.for_each_row(run, tf.constant(self.array if dtype == "string" else self.array.astype(dtype)))


@register_layer_class
class TrainFlag(FromOptions):
    """Tells whether the network is being trained.

    Output: one flag.
    """

    layer_class = "train_flag"

    def plan(self) -> Data:
        return Data.of([], "bool")

    def call(self, run: Call) -> Tensor:
        return tf.constant(run.training)


@register_layer_class
class GlobalTrainStep(FromOptions):
    """Gives the number of batches that the model has been trained on.

    Output: one int64.
    """

    layer_class = "global_train_step"

    def plan(self) -> Data:
        return Data.of([], "int64")

    def call(self, run: Call) -> Tensor:
        return tf.cast(run.environment.global_step, tf.int64)


@register_layer_class
class Variable(FromOptions):
    """Gives a parameter, which has the layer's name.

    Output: `shape`, after a batch and a time axis if those are asked for.
    """

    layer_class = "variable"

    shape: tuple[int | Dim, ...] = option(help="The parameter's shape.", minimum=1)
    init: Any = option(0.0, "The initial value.")
    init_by_layer: str | None = option(None, "A layer whose output, broadcast by dim, is the initial value.")
    saveable: bool = option(True, "If False, a checkpoint may lack it. It is still saved, for resuming.")
    non_critical_for_restore: bool = option(False, "Whether a checkpoint may lack it.")
    dtype: Any = option("float32", "Only floating-point parameters are trained.")
    add_batch_axis: bool = option(False, "Repeat the value for each sequence.")
    add_time_axis: bool = option(False, "Add a time axis of size 1.")
    param_name: str | None = option(None, "The parameter's name, in place of the layer's.")
    device: str | None = option(None, 'Where it is kept, such as "cpu" or "gpu:1". Default: with the others.')

    def link(self) -> None:
        super().link()
        self.link_extents(self.shape)
        if self.init_by_layer:
            self.template_links["init"] = self.scope.resolve(self.init_by_layer)

    def plan(self) -> Data:
        dims, dtype = self.dims_of(self.shape), dtype_name(self.dtype)
        if BATCH in dims:
            raise ConfigError("a parameter's 'shape' cannot hold the batch; set 'add_batch_axis'")
        if not all(dim.is_static for dim in dims):
            raise ConfigError(f"expected a 'shape' of fixed sizes, found {list(self.shape)}")
        self.own = Data.of(dims)
        if self.init_by_layer:
            self.renaming = match_dims(self.template("init"), self.own)
            if len(self.renaming) < len(self.template("init").dims) or self.given.get("init") is not None:
                raise ConfigError(f"expected no 'init', and an 'init_by_layer' with no other axes than {self.own}")
        self.key = self.param_name or self.name.rpartition("/")[2]
        device = None if self.device is None else _device_name(self.device)
        self.declare_param(
            self.key,
            [dim.dimension or 0 for dim in dims],
            0.0 if self.init is None else self.init,
            "float" in dtype,
            dtype,
            device=device,
        )
        if self.non_critical_for_restore or not self.saveable:
            self._open_draft.params[self.key] = dataclasses.replace(self.params[self.key], may_be_absent=True)
        time = [self.new_dim(1, "time")] if self.add_time_axis else []
        batch = [BATCH] if self.add_batch_axis else []
        return Data.of((*batch, *time, *dims), dtype, time_dim=time[0] if time else None)

    def initial_values(self) -> Mapping[str, InitialValue]:
        if not self.init_by_layer:
            return {}
        return {self.key: InitialValue(self.template_links["init"], self.renaming, self.own.dims)}

    def namesake_param(self) -> str | None:
        return self.key

    def call(self, run: Call) -> Tensor:
        return self.for_each_row(run, run.param(self.key))


def _device_name(given: str) -> str:
    match = re.fullmatch(r"/?(?:DEVICE:)?(CPU|GPU)(?::(\d+))?", given.upper())
    if not match:
        raise ConfigError(f"expected a 'device' such as 'cpu', 'gpu' or 'gpu:1', found {given!r}")
    return f"{match[1]}:{match[2] or 0}"
