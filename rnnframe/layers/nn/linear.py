"""Layers that pass frames on, through a matrix or an activation or as they are."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rnnframe.core.activations import Activation
from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref, refs_in
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    NeedsTrial,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.gathering import Within
from rnnframe.tensor.masking import lowest, masked, sequence_mask, where_else


@register_layer_class
class Copy(Layer):
    """Concatenates its sources along their features.

    Output: like the sources, with the sum of their features.
    """

    layer_class = "copy"
    keeps_padding = True

    def passed_on(self) -> Layer | None:
        names = self.source_names()
        drops = self.common.dropout and (self.scope.training or self.common.dropout_on_forward)
        return self.scope.resolve(names[0]) if len(names) == 1 and not drops else None

    def concatenated_layers(self) -> list[Layer]:
        is_known = self.source_layers and all(source.is_planned for source in self.source_layers)
        return self.source_layers if is_known else [self]

    def guess(self) -> Guess | None:
        return guess_frames(self) or super().guess()

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        return run.input


@register_layer_class
class Dropout(Copy):
    """The same as `copy`, for use with the option `dropout`.

    Output: like the input.
    """

    layer_class = "dropout"


@register_layer_class
class ScaledGradient(Layer):
    """Passes its input on, and multiplies the gradient. A negative scale trains what comes before as an adversary.

    Output: like the input.
    """

    layer_class = "scaled_grad"

    scale: float | Ref = option(help="Multiplies the gradient.")
    shift: float | Ref | None = option(None, "Added to the scaled gradient.")
    scale_shift_by_sum_over_axis: Axes | None = option(None, "Multiply `shift` by the gradient's L1 norm over these.")
    clip_max_axis: Axes | None = option(None, "Clip to the largest magnitude that the gradient had over these.")

    def plan(self) -> Data:
        names = refs_in([self.scale, self.shift])
        self.numbers = {name: self.paired(Within(self.input, self.template(name), repr(name))) for name in names}
        self.summed, self.clipped = self.dims(self.scale_shift_by_sum_over_axis), self.dims(self.clip_max_axis)
        return self.input

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        data = run.input
        found = {name: tf.cast(within.tensor(data, run[name]), data.dtype) for name, within in self.numbers.items()}
        scale, shift = (found[x] if isinstance(x, Ref) else x for x in (self.scale, self.shift))
        valid = None if shift is None else sequence_mask(data)

        def changed(gradient: Tensor) -> Tensor:
            gradient = tf.convert_to_tensor(gradient)
            result, size = scale * gradient, tf.abs(gradient)
            if shift is not None:
                result += shift * (tf.reduce_sum(size, list(map(data.axis, self.summed)), True) if self.summed else 1)
            if self.clipped:
                limit = tf.reduce_max(size, list(map(data.axis, self.clipped)), True)
                result = tf.maximum(tf.minimum(result, limit), -limit)
            return result if valid is None else where_else(valid, result, 0)

        return custom_gradient(lambda x: (tf.identity(x), changed))(data.placeholder)


class Activated(Layer):
    """A layer that ends with an activation. Before a softmax it offers the logits, which losses and search prefer."""

    activation: str | None = option(None, 'Such as "relu", "tanh" or "softmax".')

    opts: Mapping[str, Any] | None = None

    def sub_output_names(self) -> Iterable[str]:
        name = (self.activation or "").lower()
        return [f"before_{name}"] if name in ("softmax", "log_softmax") else []

    def activated_template(self, template: Data) -> Data:
        self.function = Activation(self.activation, self.opts)
        varying = [dim for dim in template.dynamic_dims if dim != template.time_dim]
        self.normalized = template.feature_dim or (varying[-1] if varying else None)
        if self.function.over_features and self.normalized is None:
            raise ConfigError(f"the activation {self.activation!r} needs features, found {template}")
        return (
            template.replace(dtype="float32")
            if self.function.words == ["abs"] and template.dtype == "complex64"
            else template
        )

    def activation_streaming(self) -> Streaming:
        """If the output has no feature axis besides time, an activation such as the softmax may act along time."""
        features = self.output.feature_dim
        return NeedsTrial() if self.activation and (features is None or features.is_dynamic) else FrameWise()

    def activated(self, run: Call, value: Data) -> Data:
        for name in self.sub_output_names():
            run.emit(name, value)
        if self.function.over_features and self.normalized:
            value = value.with_last(self.normalized)
            if self.normalized.is_dynamic:
                neutral = 0 if "l2_normalize" in self.function.words else lowest(value.placeholder.dtype)
                value = masked(masked(value, 1), neutral, [self.normalized])
                return masked(value.with_placeholder(self.function(value.placeholder)))
        if not self.function.is_unbounded:
            return value.with_placeholder(self.function(value.placeholder))
        return masked(value.with_placeholder(self.function(masked(value, 1).placeholder)))


@register_layer_class
class ActivationLayer(Activated):
    """Applies a function to each value, or to each frame's features.

    Output: like the input.
    """

    layer_class = "activation"
    keeps_padding = True

    activation: str | None = option(help='Such as "relu", "tanh" or "softmax".')
    opts: Mapping[str, Any] | None = option(None, 'Arguments of the function, such as `{"eps": 1e-10}` for "safe_log".')

    def plan(self) -> Data:
        return self.activated_template(self.input)

    def streaming(self, time: Dim) -> Streaming:
        return self.activation_streaming()

    def call(self, run: Call) -> Data:
        return self.activated(run, run.input)


@register_layer_class
class Linear(Activated):
    """Multiplies each frame by a matrix and adds a bias. For labels that is an embedding.

    Output: like the input, with `n_out` features.
    """

    layer_class = "linear"
    refused_options = {"darc1": "compute the penalty in an 'eval' layer with the loss 'as_is'"}

    with_bias: bool = option(True, "Whether to add the bias `b`.")
    forward_weights_init: Any = option("glorot_uniform", "The initial value of `W`.")
    bias_init: Any = option(0.0, "The initial value of `b`.")
    use_transposed_weights: bool = option(False, "Store `W` as [outputs, inputs].")
    grad_filter: float | None = option(None, "Drop a frame's gradient if its mean square exceeds this.", minimum=0)

    def link(self) -> None:
        super().link()
        self.link_target()

    def guess(self) -> Guess | None:
        return guess_frames(self) or super().guess()

    def plan(self) -> Data:
        features = self.out_features()
        shape = (self.input.width, features.dimension or 0)
        order = -1 if self.use_transposed_weights else 1
        parts, axes = (self.input_parts, shape[1:])[::order], (0, 1)[::order]
        self.declare_param("W", shape[::order], self.forward_weights_init, parts=parts, feature_axes=(axes[0], axes[1]))
        if self.with_bias:
            self.declare_param("b", shape[1:], self.bias_init)
        return self.activated_template(self.input.with_features(features))

    def multiply_adds(self, size: Callable[[Dim], Any]) -> Any:
        return 0 if self.input.sparse else math.prod(map(size, self.output.frame_dims), start=self.params["W"].size)

    @property
    def embeddings(self) -> Mapping[str, str]:
        return {"W": "W"} if self.input.sparse and not self.use_transposed_weights else {}

    def matrices(self, run: Call) -> dict[str, Matrix]:
        bias = run.param("b") if self.with_bias else None
        once = not self.input.sparse and len(self.input.dims) == 2 and self.input.batch_dim is not None
        return {"W": Matrix(run.param("W"), bias, self.use_transposed_weights, once_per_step=once)}

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        tensor = run.matrices["W"].apply(run.input)
        if self.grad_filter:
            tensor = _filter_gradient(tensor, self.grad_filter)
        return self.activated(run, run.result(tensor))


@register_layer_class
class Softmax(Linear):
    """A `linear` layer whose activation is the softmax.

    Output: like the input, with a probability for each of `n_out` classes.
    """

    layer_class = "softmax"

    activation: str | None = option("softmax", 'Or "log_softmax".')


@register_layer_class
class Hidden(Linear):
    """An old name of `linear`.

    Output: like the input, with `n_out` features.
    """

    layer_class = "hidden"


@register_layer_class
class Forward(Linear):
    """An old name of `linear`.

    Output: like the input, with `n_out` features.
    """

    layer_class = "forward"


def guess_frames(layer: Layer) -> Guess | None:
    """For a layer that keeps its input's frames: those of the sources that are known, with the stated features."""
    known = [source.output for source in layer.source_layers if source.is_planned]
    target = layer.template_links.get("target")
    if not (layer.common.width or (target and target.is_planned)) or not (known or target):
        return None
    if not known:
        return Confidence.WIDTH_ONLY, Data.of([BATCH, layer.out_features()])
    return Confidence.SOME_INPUTS, max(known, key=lambda x: len(x.frame_dims)).with_features(layer.out_features())


def _filter_gradient(tensor: Tensor, threshold: float) -> Tensor:
    def filtered(gradient: Tensor) -> Tensor:
        return tf.where(tf.reduce_mean(tf.square(gradient), -1, keepdims=True) > threshold, 0.0, gradient)

    return custom_gradient(lambda x: (tf.identity(x), filtered))(tensor)
