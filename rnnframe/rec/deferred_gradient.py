"""Taking the gradient of an encoder's values out of the backward loop.

Attention reads all encoder frames in every step, so every step of the backward loop would build a gradient of the
encoder's size. But a product is linear in each factor. The encoder's gradient can therefore be computed after the loop,
for all steps at once, from the other factor and the gradient of the product.
"""

from __future__ import annotations

from collections.abc import Mapping

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.kernels.loop_buffers import GradientHook, SavedActivation, StackBuffer
from rnnframe.lazy import Tensor, tf
from rnnframe.network.runner import Values, evaluate
from rnnframe.tensor.data import Data
from rnnframe.tensor.packed_sequences import PackedSequences


class DeferredGradient:
    """Runs a `layer` that multiplies a value of this step by `shared`, whose value is the same in all steps."""

    def __init__(
        self, layer: Layer, shared: Layer, value: Data, environment: Environment, frames: PackedSequences
    ) -> None:
        self.layer, self.shared, self.value = layer, shared, value
        self.environment, self.frames = environment.replace(rows=frames), frames
        (self.varying,) = (other for other in layer.inputs if other is not shared)
        self.factors: StackBuffer = SavedActivation(self.varying.output.shape)
        self.products = GradientHook(frames, layer.output.shape, [value.placeholder], self._gradient)
        self.buffers = [self.factors, self.products]

    @staticmethod
    def shared_input(layer: Layer, shared: Mapping[Layer, Data]) -> Layer | None:
        """The input whose gradient can be deferred, if there is one."""
        found = [other for other in layer.inputs if other in shared]
        is_product = layer.is_product and layer.keeps("is_product")
        if not (is_product and len(found) == 1 and len(layer.inputs) == 2) or layer.common.dropout:
            return None
        value = shared[found[0]]
        templates = [other.output for other in (layer, *layer.inputs)]
        plain = all(x.dtype == "float32" and x.batch_dim and {*x.dynamic_dims} <= {*value.lengths} for x in templates)
        return found[0] if plain and value.dynamic_dims else None

    def evaluate(self, index: Tensor, environment: Environment, values: Values) -> Values:
        constant = values[self.shared].with_placeholder(tf.stop_gradient(values[self.shared].placeholder))
        result = evaluate(self.layer, environment, {self.varying: values[self.varying], self.shared: constant})[
            self.layer
        ]
        self.factors.write(index, values[self.varying].placeholder)
        return {self.layer: result.with_placeholder(self.products.through(index, result.placeholder))}

    def _gradient(self, of_products: Tensor) -> Tensor:
        template = self.varying.output.with_first()
        lengths = {dim: tf.gather(self.value.lengths[dim], self.frames.index) for dim in template.dynamic_dims}
        factors = template.replace(placeholder=self.factors.joined(), lengths=lengths, rows=self.frames)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.value.placeholder)
            products = evaluate(self.layer, self.environment, {self.varying: factors, self.shared: self.value})
        return tape.gradient(products[self.layer].placeholder, self.value.placeholder, of_products)
