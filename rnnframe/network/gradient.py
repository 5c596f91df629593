"""`gradient`: the derivative of one layer by another, as a layer."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.lazy import tf
from rnnframe.network.graph import ordered, reachable
from rnnframe.network.runner import run_layers
from rnnframe.options import option
from rnnframe.tensor.data import Data
from rnnframe.tensor.masking import masked


@register_layer_class
class Gradient(Layer):
    """The gradient of the sum of one layer by another. The layers between the two are computed a second time.

    Output: like `x`.
    """

    layer_class = "gradient"
    takes_sources = False

    y: Ref = option(help="The layer to differentiate.")
    x: Ref = option(help="A layer that `y` depends on.")

    def plan(self) -> Data:
        x, y = self.template(self.x), self.template(self.y)
        if "float" not in x.dtype or "float" not in y.dtype:
            raise ConfigError(f"expected real numbers as 'y' and 'x', found {y} and {x}")
        if y.batch_dim and not x.batch_dim:
            self.reads_across_batch = True
        return x

    def schedule(self, running: Collection[Layer]) -> None:
        x, y = self.links[self.x], self.links[self.y]
        before = reachable([y], lambda layer: [] if layer is x or layer.closes_cycle else layer.inputs)
        dependent = [x]
        for layer in ordered(before, lambda layer: [] if layer is x else layer.inputs):
            if layer is not x and not layer.closes_cycle and any(other in dependent for other in layer.inputs):
                dependent.append(layer)
        self.between = dependent[1:]
        if y not in dependent or any(layer.states or layer.selects_rows for layer in self.between if layer.in_loop):
            raise ConfigError(f"expected {y.path!r} to depend on {x.path!r}, and in a loop through no state or choice")
        outer = {other: None for layer in self.between for other in layer.inputs if other not in dependent}
        self.links |= {f"outer {index}": layer for index, layer in enumerate(outer)}

    def call(self, run: Call) -> Data:
        values = {layer: run[key] for key, layer in self.links.items() if layer not in self.between}
        x = run[self.x].with_placeholder(tf.identity(run[self.x].placeholder))
        policy = run.environment.policy.for_gradients()
        if run.training:  # Training differentiates this gradient again, which a loop's written-out one does not allow.
            policy = dataclasses.replace(policy, fast_loops=False)
        environment = run.environment.replace(policy=policy)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x.placeholder)
            values = run_layers(self.between, environment, values | {self.links[self.x]: x})
            total = tf.reduce_sum(masked(values[self.links[self.y]]).placeholder)
        found = tape.gradient(total, x.placeholder, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        return x.with_placeholder(tf.convert_to_tensor(found))
