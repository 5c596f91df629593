"""Layers that draw random numbers, in training and outside it."""

from __future__ import annotations

import math
from typing import Any, Literal

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.kernels.random_numbers import normal_from
from rnnframe.layers.constants import Filled
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.data import Data
from rnnframe.tensor.data_options import dtype_name
from rnnframe.tensor.dim import Dim


@register_layer_class
class Random(Filled):
    """Draws random numbers, anew for each batch of training and each step of a loop.

    Output: `shape`.
    """

    layer_class = "random"
    ignored_options = {"algorithm": "the numbers follow from the seed alone", "stop_grad": "a draw has no gradient"}
    unrunnable_options = dict.fromkeys(("explicit_state", "auto_update_state"), "random numbers need no state here")
    draws_by_position = True

    shape: tuple[int | Dim, ...] = option(help="The output's dims.")
    distribution: Literal["uniform", "normal", "truncated_normal"] = option(help="The last ends at two deviations.")
    minval: Ref | float | None = option(None, 'The least "uniform" value. Default: 0.')
    maxval: Ref | float | None = option(None, 'The end of "uniform" values, which is not included.')
    bound: Ref | float | None = option(None, '"uniform" values lie within plus and minus this.')
    mean: Ref | float | None = option(None, "Default: 0.")
    stddev: Ref | float | None = option(None, "The standard deviation. Default for normal values: 1.")
    dtype: Any = option("float32", 'Only "uniform" values can be integers.')
    seed: int | None = option(None, "In place of the setting `random_seed`.")
    static: bool = option(False, "Give the same numbers every time.")

    def plan(self) -> Data:
        template = self.filled(self.shape, dtype_name(self.dtype))
        ranges = [name for name in ("maxval", "bound", "stddev") if getattr(self, name) is not None]
        if self.distribution == "uniform" and len(ranges) != 1:
            raise ConfigError("expected one of 'maxval', 'bound' and 'stddev' for \"uniform\" values")
        if self.distribution != "uniform" and ({*ranges} - {"stddev"} or self.minval or "float" not in template.dtype):
            raise ConfigError(f"expected only 'mean' and 'stddev', and a real dtype, for {self.distribution!r} values")
        for name in ("minval", "maxval", "bound", "mean", "stddev"):
            if isinstance(given := getattr(self, name), Ref) and not {*self.template(given).dims} <= {*template.dims}:
                raise ConfigError(f"expected a {name!r} with no other axes than {template}")
        self.varies_by_step = not self.static
        return template

    def call(self, run: Call) -> Tensor:
        environment = run.environment if self.seed is None else run.environment.replace(random_seed=self.seed)
        if self.static:
            environment = environment.replace(global_step=0, step=0, search_step=0, replica=0)
        shape = [self.extent(run, dim) for dim in self.output.with_first().dims]
        unit = Call(self, environment, run.rows, [], {}).uniform_by_position(shape)
        mean = self._number(run, self.mean, 0.0)
        if self.distribution != "uniform":
            normal = normal_from(unit) if self.distribution == "normal" else normal_from(unit, 2.0)
            return tf.cast(mean + self._number(run, self.stddev, 1.0) * normal, self.output.dtype)
        if self.maxval is None:
            bound = self._number(run, self.bound, 0.0) + self._number(run, self.stddev, 0.0) * math.sqrt(3)
            low, high = mean - bound, mean + bound
        else:
            low, high = self._number(run, self.minval, 0.0), self._number(run, self.maxval, 0.0)
        values = low + (high - low) * unit
        return tf.cast(
            tf.minimum(tf.floor(values), high - 1) if "int" in self.output.dtype else values, self.output.dtype
        )

    def _number(self, run: Call, given: Ref | float | None, default: float) -> Tensor:
        if isinstance(given, Ref):
            return tf.cast(aligned(run[given], self.output.with_first().dims), tf.float32)
        return default if given is None else given


@register_layer_class
class RandInt(Random):
    """Draws integers, all equally likely.

    Output: `shape`.
    """

    layer_class = "rand_int"
    distribution, bound, mean, stddev, static = "uniform", None, None, None, False

    maxval: Ref | int = option(help="The end, which is not included.")
    dtype: Any = option("int32", "The output's dtype.")
