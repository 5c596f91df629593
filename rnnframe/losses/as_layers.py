"""Layers whose output is a loss, an alignment or a distance."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError, unknown
from rnnframe.kernels.lattice import CtcLattice
from rnnframe.kernels.softmax import entries_at
from rnnframe.lazy import Tensor, tf
from rnnframe.losses.base import LOSSES
from rnnframe.losses.framewise import Framewise
from rnnframe.losses.softmax import InputType, log_probs_of
from rnnframe.options import option
from rnnframe.tensor.axes import Axis, find_dim
from rnnframe.tensor.data import Data, dense, labels
from rnnframe.tensor.labels import Labels, blank_among, expect_sequences


@register_layer_class
class LossLayer(Layer):
    """The value or the error of a loss, before it is summed.

    Output: a number for each frame, or for each sequence under a loss such as `ctc`.
    Whatever `use_error` says, the two are also "NAME/loss" and "NAME/error".
    """

    layer_class = "loss"

    loss_: str = option(help="The loss.")
    target_: str | None = option(None, 'Its target: a data key, or "layer:NAME".')
    loss_opts_: Mapping[str, Any] | None = option(None, "Its options.")
    use_error: bool = option(False, "Give the error in place of the value.")

    def link(self) -> None:
        super().link()
        if len(self.source_layers) != 1:
            raise ConfigError(f"expected one source, found {len(self.source_layers)}")
        if self.common.dropout:
            raise ConfigError("expected no 'dropout' on what a loss scores")
        self.inner = LOSSES[self.loss_](self, self.source_layers[0], self.loss_opts_ or {}, self.scope, self.target_)
        self.inner.link()
        self.source_layers, self.links = self.inner.source_layers, self.inner.links

    def sub_output_names(self) -> Iterable[str]:
        return ["loss", "error"]

    def plan(self) -> Data:
        self.wanted = {"error" if self.use_error else "loss", *self.sub_outputs}
        for name in self.wanted:
            if not (self.inner.has_error if name == "error" else self.inner.has_value):
                raise ConfigError(f"the loss {self.loss_!r} has no {name.replace('loss', 'value')}; see 'use_error'")
        self.compiles = all(self.inner.error_compiles if x == "error" else self.inner.compiles for x in self.wanted)
        summed = self.inner.replan()
        self.paired(self.inner)
        if self.inner.params:
            raise ConfigError(f"the loss {self.loss_!r} has parameters, so it can only be a layer's 'loss'")
        dims = summed.dims[:-1] if self.inner.over_sequence else self.input.frame_dims
        template = self.input.with_dims(dims, feature_dim=None, **dense())
        for name in self.sub_output_names():
            self.declare_sub_output(name, template)
        return template

    def call(self, run: Call) -> Data:
        for name in sorted(self.wanted):
            run.emit(name, self.inner.error(run) if name == "error" else self.inner.value(run))
        return run.emitted["error" if self.use_error else "loss"]


@register_layer_class
class FrameLoss(LossLayer):
    """The layer `loss` for a loss that scores frames, against `target` and multiplied by the loss's `scale`.

    Output: like the source, without its features. Training minimises it only through a further `loss`.
    """

    layer_class = "frame_loss"
    loss_, target_, loss_opts_, use_error = "", None, None, False

    kind: str = option("ce", 'A loss that scores frames, such as "ce" or "mse".')
    kind_opts: Mapping[str, Any] | None = option(None, "The options of that loss.")

    def link(self) -> None:
        kinds = [name for name, kind in LOSSES.entries.items() if issubclass(kind, Framewise)]
        if self.kind.lower() not in kinds:
            raise ConfigError(unknown("loss for frames", self.kind, kinds))
        self.loss_, self.loss_opts_ = self.kind, self.kind_opts
        super().link()

    def call(self, run: Call) -> Data:
        scores = super().call(run)
        return scores.with_placeholder(scores.placeholder * self.inner.scale)


@register_layer_class
class ForcedAlign(Layer):
    """The most likely alignment of given labels to the frames.

    Output: a label or the blank for each frame. "NAME/scores" is the log-probability, about -1e30 if nothing fits.
    """

    layer_class = "forced_align"

    align_target: Ref = option(help="The labels.")
    topology: Literal["ctc", "rna"] = option(help='Under "ctc" a label may last several frames, under "rna" one.')
    input_type: InputType = option(help="What the input holds.")
    blank_index: int = option(-1, "The blank's class. Default: the last.", aliases=("blank_idx",))
    blank_included: bool = option(False, "Whether the target's classes count the blank, though it is the last.")

    def sub_output_names(self) -> Iterable[str]:
        return ["scores"]

    def plan(self) -> Data:
        source, target = self.input, self.template(self.align_target)
        expect_sequences(source, "the input", sparse=False)
        expect_sequences(target, "the 'align_target'", sparse=True)
        self.blank = blank_among(source, self.blank_index)
        if source.width < (target.dim or 0) + (self.blank_index == -1 and not self.blank_included):
            raise ConfigError(f"expected a score for each label of {target} and for the blank, found {source}")
        self.declare_sub_output("scores", Data.of(source.with_first().dims[:1]))
        return source.without(source.features, **labels(source.width))

    def call(self, run: Call) -> Tensor:
        source, target = run.input.with_last(run.input.features), Labels.of(run[self.align_target])
        classes = tf.pad(target.values, [[0, 0], [0, 1]], constant_values=self.blank)
        log_probs = entries_at(log_probs_of(tf.stop_gradient(source.placeholder), self.input_type), classes[:, None])
        lattice = CtcLattice(*target, source.get_sequence_lengths(), repeats=self.topology == "ctc")
        columns, scores = lattice.best_path(log_probs)
        run.emit("scores", scores)
        return tf.gather(classes, columns, batch_dims=1)


@register_layer_class
class EditDistanceLayer(Layer):
    """The substitutions, insertions and deletions that turn one label sequence into another.

    Output: an integer for each sequence.
    """

    layer_class = "edit_distance"
    takes_sources = False
    compiles = False

    a: Ref = option(help="One sequence.")
    b: Ref = option(help="The other.")
    a_spatial_dim: Axis = option("T", "The axis of `a` to compare.")
    b_spatial_dim: Axis = option("T", "That of `b`.")

    def plan(self) -> Data:
        sequences = {"a": self.template(self.a), "b": self.template(self.b)}
        self.over = [find_dim(sequences["a"], self.a_spatial_dim), find_dim(sequences["b"], self.b_spatial_dim)]
        for (name, template), dim in zip(sequences.items(), self.over, strict=True):
            expect_sequences(template.replace(time_dim=dim), repr(name), sparse=True)
        return Data.of(self.template(self.a).with_first().dims[:1], "int32")

    def call(self, run: Call) -> Tensor:
        a, b = (Labels.of(run[x].replace(time_dim=dim)) for x, dim in zip((self.a, self.b), self.over, strict=True))
        return tf.cast(a.edit_distance(b), tf.int32)
