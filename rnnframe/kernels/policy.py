"""`DevicePolicy`: which of several equivalent ways to compute something is the fastest on a device."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

from rnnframe.kernels.cpu_products import (
    WORTH_SPLITTING,
    WORTH_SWAPPING,
    pad_to_few_shapes,
    split_product,
    swapped_product,
)
from rnnframe.kernels.loop_buffers import first_rows
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import axis_size


@dataclasses.dataclass(frozen=True)
class DevicePolicy:
    """Only the first two fields change a result. The defaults are plain TensorFlow, which is right anywhere."""

    product_dtype: str = "float32"
    """The precision to which the factors of a product with weights are rounded."""
    quantizes: bool = False
    """Whether a `Matrix` multiplies in 8-bit integers."""
    fast_loops: bool = False
    """Whether loops may use hand-written gradients. Those need a traced graph, and XLA cannot compile them."""
    splits_products: bool = False
    """Whether a large product runs as two operations, each on half of the rows. The forward pass is one chain of
    operations, so where each operation has one thread, a second core would otherwise be idle."""
    pads_rows: bool = False
    """Whether a product in low precision is padded to one of a few shapes, as oneDNN compiles a kernel for each."""
    avoids_transposed: bool = False
    """Whether the larger factor of a product is never the transposed right one, which is slow without oneDNN."""
    argmax_by_top_k: bool = False
    """Whether `top_k` stands in for `argmax`. TensorFlow's CPU kernel for it is several times faster."""
    shortlists: bool = False
    """Whether a beam search narrows down a large vocabulary by maxima, which cost a CPU a tenth of a `top_k`."""
    blocks_attention: bool = False
    """Whether attention over long sequences takes a block of queries at a time, so that its memory is linear.
    Training does so only where a layer asks for it, since tracing both gradients would slow every start."""
    shares_caches: bool = False
    """Whether a search keeps attention caches in place, and skips ended hypotheses. Neither suits a gradient."""
    in_xla: bool = False
    """Whether XLA compiles the run. It may compute a value twice with different rounding, so that the two differ."""
    masks_by_product: bool = False
    """Whether a mask is cast and scaled. A select needs one operation less, but a CPU broadcasts for it slowly."""
    fuses_lstm: bool = False
    """Whether an LSTM over whole sequences is one kernel, which saves launches but computes the padding too."""
    stages_loops: bool = False
    """Whether a loop in training is a `staged_loop`, whose backward pass copies nothing from a GPU to the host."""
    searches_on_device: bool = False
    """Whether a search is a `device_loop`, which keeps its finished sequences and copies nothing to the host."""

    @classmethod
    def choose(
        cls,
        device: str | None = None,
        *,
        mixed_precision: str | None = None,
        inference_precision: str | None = None,
        training: bool = False,
        compiled: bool = False,
        plain_loops: bool = False,
    ) -> DevicePolicy:
        """`device` is "CPU" or "GPU". By default it is the GPU if TensorFlow sees one. `compiled` means by XLA."""
        on_cpu = device == "CPU" if device else not tf.config.get_visible_devices("GPU")
        has_one_thread = on_cpu and tf.config.threading.get_intra_op_parallelism_threads() == 1
        # A processor that multiplies in bfloat16 is faster still in int8. A GPU needs no scaling for bfloat16.
        reduced = ("int8" if on_cpu else "bfloat16") if inference_precision == "reduced" else inference_precision
        quantizes = reduced == "int8"
        return cls(
            product_dtype="float32" if quantizes else reduced or mixed_precision or "float32",
            quantizes=quantizes,
            fast_loops=not (compiled or quantizes),
            splits_products=has_one_thread and training and not (compiled or plain_loops),
            pads_rows=on_cpu,
            avoids_transposed=on_cpu and not compiled and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0",
            argmax_by_top_k=on_cpu and not compiled,
            shortlists=on_cpu,
            blocks_attention=not (training or compiled),
            shares_caches=not (training or compiled),
            in_xla=compiled,
            masks_by_product=on_cpu,
            fuses_lstm=not (on_cpu or compiled),
            stages_loops=not (on_cpu or compiled),
            searches_on_device=not (on_cpu or compiled),
        )

    def for_eager_run(self) -> DevicePolicy:
        """This policy without the choices that need a traced graph."""
        return dataclasses.replace(
            self,
            fast_loops=False,
            splits_products=False,
            shares_caches=False,
            stages_loops=False,
            searches_on_device=False,
        )

    def for_gradients(self) -> DevicePolicy:
        """This policy without the choices that cannot be differentiated."""
        return dataclasses.replace(self, searches_on_device=False, shares_caches=False)

    def rounded(self, weights: Tensor) -> Tensor:
        """`weights` in the precision of products."""
        return tf.cast(weights, self.product_dtype)

    def product(self, left: Tensor, right: Tensor, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
        """A matrix product in the precision of `right`. The result is float32."""
        left = tf.cast(left, right.dtype)
        if transpose_b and self.avoids_transposed and (right.shape.num_elements() or 0) >= WORTH_SWAPPING:
            return tf.cast(swapped_product(left, right), tf.float32)
        if right.dtype == tf.float32 or not self.pads_rows:
            return tf.cast(tf.matmul(left, right, transpose_a, transpose_b), tf.float32)
        padded = pad_to_few_shapes(left), pad_to_few_shapes(right) if transpose_a else right
        result = tf.matmul(*padded, transpose_a, transpose_b)
        return tf.cast(result if transpose_a else first_rows(result, axis_size(left, 0)), tf.float32)

    def multiply_rows(
        self,
        rows: Tensor,
        params: Sequence[Tensor],
        forward: Callable[[Tensor], Tensor],
        backward: Callable[[Tensor, Tensor], list[Tensor]],
    ) -> Tensor:
        """`forward(rows)`, which multiplies each row by `params[0]`. See `split_product` for `backward`."""
        if self._splits(params[0]):
            return split_product(rows, params, forward, backward)
        return forward(rows)

    def scaled_mask(self, mask: Tensor, scale: float, dtype: Any) -> Tensor:
        """`scale` where `mask` holds, and zero elsewhere."""
        if self.masks_by_product:
            return tf.cast(mask, dtype) * scale
        return tf.where(mask, tf.constant(scale, dtype), tf.constant(0, dtype))

    def multiplier(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        """rows -> rows * weights, for the steps of a loop. A step has few rows, so a split takes the weights apart."""
        if not self._splits(weights):
            return lambda rows: self.product(rows, weights)
        half = weights.shape[1] // 2
        halves = weights[:, :half], weights[:, half:]
        return lambda rows: tf.concat([self.product(rows, each) for each in halves], 1)

    def _splits(self, weights: Tensor) -> bool:
        return self.splits_products and (weights.shape.num_elements() or 0) >= WORTH_SPLITTING

    def argmax(self, scores: Tensor) -> Tensor:
        """The int32 index of the first maximum along the last axis."""
        if self.argmax_by_top_k:
            return tf.squeeze(tf.math.top_k(scores).indices, -1)
        return tf.argmax(scores, -1, tf.int32)


PLAIN_POLICY = DevicePolicy()
