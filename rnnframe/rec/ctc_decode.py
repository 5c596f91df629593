"""From alignments to labels: dropping blanks, and the search over a CTC model's frames."""

from __future__ import annotations

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.scope import Place
from rnnframe.lazy import tf
from rnnframe.network.composite import CompositeLayer
from rnnframe.options import option
from rnnframe.rec.layer import RecLayer
from rnnframe.search.blank_layers import IsLabel, LastLabel
from rnnframe.search.ctc_prefix_beam import ClosedFrames, PrefixChoice, PrefixSearchOptions
from rnnframe.search.ensemble import MeanProbability
from rnnframe.search.guide import Guide
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.labels import Labels, blank_among, expect_sequences, label_count


@register_layer_class
class DropBlanks(Layer):
    """The labels of an alignment, such as a transducer's search gives. Of scores it takes each frame's best class.

    Output: labels, on a time axis of their own. If the blank was the last class, they have one class less.
    """

    layer_class = "drop_blanks"

    blank_index: int = option(-1, "The blank's class. Default: the last.")
    merge_repeats: bool = option(False, "First merge equal neighbours, as CTC does.")

    def link(self) -> None:
        super().link()
        self.time = Dim.dynamic(f"labels:{self.path}", f"T_{self.name}")

    def plan(self) -> Data:
        expect_sequences(self.input, "the input")
        self.blank = blank_among(self.input, self.blank_index)
        return Data.of([self.input.batch_dim or BATCH, self.time], **labels(label_count(self.input.width, self.blank)))

    def call(self, run: Call) -> Data:
        source, fixed = run.input.with_first(run.input.time), run.environment.fixed_shapes
        argmax = run.environment.policy.argmax
        path = tf.cast(source.placeholder, tf.int32) if source.sparse else argmax(source.placeholder)
        values, lengths = Labels(path, source.get_sequence_lengths()).collapsed(self.blank, self.merge_repeats)
        values = values if fixed else values[:, : tf.maximum(tf.reduce_max(lengths), 1)]
        return run.result(values, lengths={self.time: lengths})


@register_layer_class
class CtcDecode(PrefixSearchOptions, DropBlanks, CompositeLayer):
    """The labels that a CTC model's frames spell: of the best path, or by a beam search that sums over alignments.

    Output: labels. A search gives a beam of different sequences, for `decide`; its `log_probs` leave out `lm`.
    """

    layer_class = "ctc_decode"
    merge_repeats = True

    def link(self) -> None:
        super().link()
        self.frames = self.source_layers[0]
        """The layer with the scores of the classes."""
        if self.beam_size > 1 or self.lm or self.label_bonus or Guide.of(self):
            self.merge_repeats = False
            self.source_layers = [self._search()]

    def plan(self) -> Data:
        if self.merge_repeats:
            expect_sequences(self.input, "the input", sparse=False)
        return super().plan()

    def _search(self) -> Layer:
        """A loop over the frames, whose output is the label that a frame adds, or else the blank."""
        unit = {
            "lm": {"class": "masked_computation", "from": "last_label", "mask": "prev:is_label", "unit": self.lm},
        }
        loop = RecLayer(
            self.name, {"from": self.source_names(), "unit": unit}, self.scope, Place(f"{self.path}:search")
        )
        inner, choice = loop.inner, {"beam_size": self.beam_size, "initial_output": self.lm_start_label}
        frames, input_type = self.source_layers, self.input_type
        if (guide := Guide.of(self)) and guide.members:
            frames, input_type = (
                [self.scope.add(MeanProbability(self, self.frames, input_type, guide.members))],
                "log_prob",
            )
        inner.layers["source"] = inner.add(ClosedFrames(self, frames, input_type, self.blank_index))
        inner.layers["output"] = inner.add(PrefixChoice("output", choice, inner, self, guide))
        if self.lm:
            last, flag = {"from": "prev:output"}, {"from": "output", "initial_output": True}
            inner.layers["last_label"] = inner.add(LastLabel("last_label", last, inner, self.blank_index))
            inner.layers["is_label"] = inner.add(IsLabel("is_label", flag, inner, self.blank_index))
        return self.scope.add(loop)
