"""Variables, sums and losses, and `Merge`."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any, Literal

from rnnframe.blocks.axes import axis_name
from rnnframe.blocks.base import Block, Branches, LayerBlock, Value, elementwise
from rnnframe.blocks.context import blamed
from rnnframe.blocks.nesting import leaves
from rnnframe.errors import ConfigError, unknown
from rnnframe.tensor.axes import Axis
from rnnframe.tensor.data_options import dtype_name
from rnnframe.tensor.shape import Shape

Reduction = Literal["keep", "sum", "mean"]

_REDUCING = {mode: mode for mode in ("sum", "mean", "prod", "max", "min", "logsumexp")} | {"and": "all", "or": "any"}
_ELEMENTWISE = {"elemwise_sum": "add", "elemwise_mul": "mul"}
MERGE_MODES = ("concat", *_REDUCING, *_ELEMENTWISE)


def zeros(*dims: Any, dtype: Any = "float32", device: str | None = None, trainable: bool = False) -> Value:
    """A variable of zeros. The dims are positive integers, or one list of them; none gives a scalar."""
    return _variable("zeros", 0, dims, dtype, device, trainable)


def ones(*dims: Any, dtype: Any = "float32", device: str | None = None, trainable: bool = False) -> Value:
    """A variable of ones."""
    return _variable("ones", 1, dims, dtype, device, trainable)


def rand_uniform(*dims: Any, dtype: Any = "float32", device: str | None = None, trainable: bool = False) -> Value:
    """A variable whose initial values are drawn from [0, 1)."""
    return _variable("rand_uniform", "random_uniform", dims, dtype, device, trainable)


def undefined(*dims: Any, dtype: Any = "float32", device: str | None = None, trainable: bool = False) -> Value:
    """A variable whose initial values do not matter, as a checkpoint will give them."""
    return _variable("undefined", 0, dims, dtype, device, trainable)


def _variable(name: str, init: Any, dims: Any, dtype: Any, device: str | None, trainable: bool) -> Value:
    with blamed(name):
        sizes = list(dims[0].sizes if len(dims) == 1 and isinstance(dims[0], Shape) else leaves(dims))
        if not all(isinstance(x, numbers.Integral) and not isinstance(x, bool) and int(x) > 0 for x in sizes):
            raise ConfigError(f"expected dims that are positive integers, found {sizes}")
        if "float" not in dtype_name(dtype) and (trainable or isinstance(init, str)):
            raise ConfigError(
                f"expected a floating-point dtype for a trained or random value, found {dtype_name(dtype)}"
            )
    options = {"shape": [int(x) for x in sizes], "init": init, "dtype": dtype_name(dtype), "trainable": trainable}
    return LayerBlock("variable", name=name, **options, **({"device": device} if device else {}))()


def sum(value: Value, axes: Axis | Sequence[Axis] | None = None) -> Value:
    """The sum over `axes`, by default over all. Padding is left out. An integer counts the axes of `value.shape`."""
    with blamed("sum"):
        spelt = "all" if axes is None else [_named(value, axis) for axis in leaves(axes)]
    return LayerBlock("reduce", "sum", spelt, name="sum")(value)


def detach(value: Value) -> Value:
    """The same value, through which no gradient passes."""
    return LayerBlock("eval", "tf.stop_gradient(source(0))", name="detach")(value)


def reduce_loss(losses: Value, time: Reduction = "sum", batch: Reduction = "mean") -> Value:
    """Reduce per-frame losses [B, T], first over each sequence's own frames and then over the batch.

    With time kept, a mean over the batch is over the sequences that have that frame.
    """
    with blamed("reduce_loss"):
        if stray := [mode for mode in (time, batch) if mode not in ("keep", "sum", "mean")]:
            raise ConfigError(unknown("reduction", stray[0], ("keep", "sum", "mean")))
        template = losses.node.template if isinstance(losses, Value) else None
        if template and (len(template.dims) != 2 or not template.batch_dim or not template.time_dim):
            raise ConfigError(f"expected one loss for each frame, as [B, T], found {template}")
    if (time, batch) == ("keep", "mean"):
        present = LayerBlock("eval", "tf.ones_like(source(0))", name="present")(losses)
        totals = [reduce_loss(value, "keep", "sum") for value in (losses, present)]
        return LayerBlock("eval", "tf.math.divide_no_nan(source(0), source(1))", name="mean_over_batch")(totals)
    for axis, word, mode in (("T", "time", time), ("B", "batch", batch)):
        if mode != "keep":
            losses = LayerBlock("reduce", mode, axis, name=f"{mode}_over_{word}")(losses)
    return losses


def minimize(value: Value, scale: float = 1.0) -> Value:
    """Mark a value as a loss: once it is in the net dict, training minimises its sum."""
    return LayerBlock("copy", loss="as_is", loss_scale=scale, name="loss")(value)


class Merge(Block):
    """Joins its inputs or, given `branches`, what each of those makes of the input. `Merge("sum")` names a mode.

    "concat" joins along `axis`. "sum", "mean", "prod", "max", "min", "and", "or" and "logsumexp" do so too, and then
    reduce that axis. "elemwise_sum" and "elemwise_mul" work value by value, and broadcast.
    """

    input_count = (1, None)

    def __init__(
        self, branches: Sequence[Callable[..., Any]] | str | None = None, mode: str = "concat", axis: Axis = -1
    ) -> None:
        if isinstance(branches, str) and mode == "concat":
            mode = branches
            branches = None
        with blamed("merge"):
            if mode not in MERGE_MODES:
                raise ConfigError(unknown("mode", mode, MERGE_MODES))
            if branches is not None and not (isinstance(branches, list | tuple) and branches):
                raise ConfigError(f"expected a list of blocks as 'branches', found {branches!r:.80}")
        self.branches = None if branches is None else Branches(branches)
        self.mode, self.axis = mode, axis
        super().__init__("merge")

    def apply(self, *inputs: Any) -> Value:
        values = list(leaves(self.branches.apply(*inputs) if self.branches else inputs))
        if self.mode in _ELEMENTWISE:
            return elementwise(_ELEMENTWISE[self.mode], values, self.name)
        joined = LayerBlock("concat", [(value, _named(value, self.axis)) for value in values], name=self.name)()
        if self.mode == "concat":
            return joined
        return LayerBlock("reduce", _REDUCING[self.mode], _named(joined, self.axis), name=self.mode)(joined)


def _named(value: Value, axis: Any) -> Axis:
    is_index = isinstance(axis, numbers.Integral) and isinstance(value, Value)
    return axis_name(value.node.template, int(axis)) if is_index else axis
