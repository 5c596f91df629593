"""Layers that change a `variable`, and read it afterwards."""

from __future__ import annotations

from typing import Literal

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.gathering import Within


@register_layer_class
class VariableRead(Layer):
    """The value of a `variable` after the assignments that it waits for.

    Output: like the variable.
    """

    layer_class = "variable_read"
    takes_sources = False

    var: Ref = option(help="The `variable` layer.")
    control_dependencies: tuple[Ref, ...] | None = option(None, "Layers that run before this one.")

    def plan(self) -> Data:
        variable = self.links[self.var].original()
        self.key = variable.namesake_param() or ""
        if self.key not in variable.params or variable.params[self.key].shape != variable.output.batch_shape:
            raise ConfigError(f"expected a 'variable' without a batch or time axis as 'var', found {variable.output}")
        return variable.output

    @property
    def stored_name(self) -> str:
        return self.links[self.var].params[self.key].name

    def call(self, run: Call) -> Tensor:
        return run.environment.updates.get(self.stored_name, run[self.var].placeholder)


@register_layer_class
class VariableAssign(VariableRead):
    """Changes a `variable`. Training stores the new value after each step, as it does a running statistic.

    Output: the integer 0.
    """

    layer_class = "variable_assign"

    value: Ref = option(help="The new value, or what is added.")
    op: Literal["assign", "add"] = option("assign", "What to do with `value`.")

    def plan(self) -> Data:
        if self.in_loop:
            raise ConfigError("a loop cannot assign to a variable; carry the value from step to step with 'prev:'")
        self.within = Within(super().plan(), self.template(self.value), "a 'value'")
        return Data.of([], "int32")

    def call(self, run: Call) -> Tensor:
        old = super().call(run)
        new = tf.broadcast_to(tf.cast(self.within.tensor(run[self.var], run[self.value]), old.dtype), sizes(old))
        run.environment.updates[self.stored_name] = tf.stop_gradient(old + new if self.op == "add" else new)
        return tf.constant(0)
