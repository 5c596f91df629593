"""`Loss`: a layer's score against its target. It is a node of the graph, so in a loop it is moved out like a layer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from rnnframe.core.activations import safe_log
from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.loss_registry import LOSSES
from rnnframe.core.scope import Place, Scope
from rnnframe.errors import ConfigError, unknown
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import fit, masked
from rnnframe.tensor.matching import match_dims, pairs_in

SUM_AND_COUNT = Dim.static(2, "sum and count")


class Loss(Layer):
    """A subclass declares its `loss_opts` as options, and implements `value`, `error` or both.

    Each gives `Data`, such as `frames_of(run.input, tensor)`. Its valid entries are summed, and counted unless `count`
    says otherwise. `run.input` is the layer's output, and `run["target"]` the target.
    """

    loss_name: ClassVar[str] = ""
    layer_class = "loss"
    takes_sources = False
    defines_type = True
    needs_target: ClassVar[bool] = True
    every_loss_ignores: ClassVar[Mapping[str, str]] = {"use_flatten_frames": "padding never enters a loss"}
    extra_classes: ClassVar[int] = 0
    """How many outputs it needs beyond the target's classes, such as CTC's blank."""
    over_sequence: ClassVar[bool] = False
    """Whether it needs whole sequences. If not, its frames are paired with the target's."""
    error_compiles = True
    """Whether XLA can compile `error`."""

    scale: float = option(1.0, "The weight in the objective, multiplied by the layer's `loss_scale`.")
    use_normalized_loss: bool = option(False, "Divide by the batch's number of frames, in the objective.")
    custom_inv_norm_factor: Ref | None = option(None, "A layer whose sum takes the place of that number of frames.")

    def __init__(
        self,
        owner: Layer,
        scored: Layer,
        given: Mapping[str, Any] | None = None,
        scope: Scope[Layer] | None = None,
        target: str | None = None,
    ) -> None:
        """`owner` has the option `loss`. `scored` is that layer too, or its values in all steps of its loop."""
        given = (owner.common.loss_opts or {}) if given is None else given
        given = {key: value for key, value in given.items() if key not in self.every_loss_ignores}
        if stray := [
            key for key in given if key not in {*self.spellings(), *self.ignored_options, *self.refused_options}
        ]:
            raise ConfigError(unknown(f"option of the loss {self.loss_name!r}", stray[0], self.spellings()))
        super().__init__(
            f"{owner.name}:loss", given, scope or scored.scope, Place(f"{owner.path}:loss", sources=(scored,))
        )
        self.owner = owner
        self.target_key = target or owner.common.target_key or self.scope.default_target

    @property
    def has_value(self) -> bool:
        return type(self).value is not Loss.value

    @property
    def has_error(self) -> bool:
        return type(self).error is not Loss.error

    @property
    def likelihood_options(self) -> Mapping[str, Any] | None:
        """If options such as label smoothing make `value` other than a log-likelihood, the options without them."""
        return None

    @property
    def scored(self) -> Data:
        """The template of the layer's output. It is `input`, unless the loss reads what that layer reads."""
        return self.input

    def link(self) -> None:
        super().link()
        if self.needs_target:
            key = self.target_key
            target = (self.owner.scope if key.startswith("layer:") else self.scope).target(key)
            loop = self.owner.scope.loop
            is_stacked = loop is not self.scope.loop and target.scope.loop is loop
            self.links["target"] = loop.stacked(target) if loop and is_stacked else target

    def link_logits(self, input_type: str = "prob") -> None:
        """Let `logits` skip the softmax of the scored layer, which is faster and more exact."""
        scored = self.source_layers[0]
        found = scored.find_sub_output("before_softmax") if input_type == "prob" else None
        if found := found or scored.find_sub_output("before_log_softmax"):
            self.links["logits"] = found

    def plan(self) -> Data:
        if self.needs_target and not self.over_sequence:
            self._match_target()
        self.check()
        if self.custom_inv_norm_factor and self.template(self.custom_inv_norm_factor).batch_dim is None:
            self.reads_across_batch = True
        return Data.of([*(dim for dim in self.input.dims if dim.is_batch), SUM_AND_COUNT])

    def check(self) -> None:
        """Refuse templates that do not fit: `self.input` and `self.template("target")`."""

    def _match_target(self) -> None:
        output, target = self.input, self.template("target")
        if self.scored.dim and target.dim and self.scored.dim != target.dim + self.extra_classes:
            wanted = target.dim + self.extra_classes
            raise ConfigError(f"expected {wanted} outputs for the target {target}, found {self.scored}")
        self.renaming = match_dims(target, output, target.frame_dims, output.frame_dims)
        if len(self.renaming) < len(target.frame_dims) or len(self.renaming) < len(output.frame_dims):
            raise ConfigError(f"expected one frame of the target {target} for each frame of the output {output}")
        self.declare_pairs(pairs_in(self.renaming))

    def logits(self, run: Call, input_type: str = "prob") -> Data:
        """Log-probabilities up to a constant for each frame, with the features last."""
        if "logits" in self.links:
            return run["logits"].with_last(run["logits"].features)
        output = run.input.with_last(run.input.features)
        return output.with_placeholder(safe_log(output.placeholder)) if input_type == "prob" else output

    def target_frames(self, run: Call) -> Tensor:
        """The target, with its axes in the order of the output's frames and with its features last."""
        target, output = masked(run["target"]), run.input
        dims = [*output.frame_dims, *([target.feature_dim] if target.feature_dim else [])]
        tensor = aligned(target, dims, self.renaming)
        for _, kept in pairs_in(self.renaming):
            tensor = fit(tensor, dims.index(kept), output.size(kept))
        return tensor

    def value(self, run: Call) -> Data:
        raise NotImplementedError

    def error(self, run: Call) -> Data:
        raise NotImplementedError

    def count(self, run: Call, scores: Data) -> Tensor:
        """What the sum of `scores` is divided by in logs, for each row."""
        return _row_sums(scores.replace(placeholder=tf.ones_like(scores.placeholder, tf.float32), dtype="float32"))

    def call(self, run: Call) -> Tensor:
        return self.summed(run, self.value(run))

    def summed(self, run: Call, scores: Data) -> Tensor:
        sums = _row_sums(scores)
        if self.custom_inv_norm_factor is None:
            return tf.stack([sums, tf.stop_gradient(tf.cast(self.count(run, scores), tf.float32))], -1)
        counts = _row_sums(run[self.custom_inv_norm_factor])
        if counts.shape.rank != sums.shape.rank:  # The total is spread evenly over the rows.
            counts = tf.fill(tf.shape(sums), tf.reduce_sum(counts) / tf.cast(tf.size(sums), tf.float32))
        return tf.stack([sums, tf.stop_gradient(counts)], -1)


class LossError(Layer):
    """The errors that a loss counts. They are a node of their own, as XLA cannot compile some of them."""

    layer_class = "error"
    takes_sources = False

    def __init__(self, loss: Loss) -> None:
        super().__init__(f"{loss.owner.name}:error", {}, loss.scope, Place(f"{loss.owner.path}:error"))
        self.loss = loss
        self.compiles = loss.error_compiles

    def link(self) -> None:
        self.source_layers, self.links = self.loss.source_layers, self.loss.links
        self.template_links["loss"] = self.loss

    def plan(self) -> Data:
        self.paired(self.loss)
        return self.loss.output

    def call(self, run: Call) -> Tensor:
        return tf.stop_gradient(self.loss.summed(run, self.loss.error(run)))


def frames_of(output: Data, tensor: Tensor) -> Data:
    """One number for each frame of `output`."""
    frames = output.with_dims(output.frame_dims, feature_dim=None, sparse=False, sparse_dim=None)
    return frames.with_placeholder(tf.cast(tensor, tf.float32))


def _row_sums(scores: Data) -> Tensor:
    axes = [axis for axis, dim in enumerate(scores.dims) if not dim.is_batch]
    return tf.reduce_sum(tf.cast(masked(scores).placeholder, tf.float32), axes)


LossClass = TypeVar("LossClass", bound=type[Loss])


def register_loss_class(loss_class: LossClass) -> LossClass:
    """Let net dicts use this class under its `loss_name`. Works as a decorator."""
    LOSSES.add_class(loss_class, "loss_name")
    return loss_class
