"""Layers that read the beam of a search, such as `decide`, which picks the best hypothesis."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.search.guide import Guide
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.merged_batch import out_of_batch
from rnnframe.tensor.rows import Hypotheses, map_rows, take


@register_layer_class
class Decide(Layer):
    """Each sequence's best hypothesis. Outside search it passes its input on.

    Output: like the input, without the beam. The sub-output "score" holds the hypothesis's score.
    """

    layer_class = "decide"
    differs_under_search = True
    selects_rows = True

    length_normalization: bool = option(False, "Rank by score divided by length.")

    def hypotheses(self) -> int | None:
        return super().hypotheses() if Guide.of(self) else None

    def sub_output_names(self) -> Iterable[str]:
        return ["score"]

    def plan(self) -> Data:
        self.declare_sub_output("score", Data.of([BATCH]))
        return self.input

    def call(self, run: Call) -> Data:
        source, rows = run.input, run.rows
        if not isinstance(rows, Hypotheses):
            run.emit("score", tf.zeros([rows.count]))
            return source
        if guide := Guide.of(self):  # The caller wants all hypotheses, in this layer's order.
            ranked = rows.reordered(rows.scores if guide.penalizes_length else self._ranking(source, rows))
            run.emit("score", Data.of([BATCH], placeholder=ranked.scores, rows=ranked))
            return ranked.lift(source)
        best = tf.range(rows.sequences.count) * rows.width + self.best_places(source, rows)
        run.emit("score", Data.of([BATCH], placeholder=take(rows.scores, best), rows=rows.sequences))
        return map_rows(source, lambda tensor: take(tensor, best), rows.sequences)

    def best_places(self, source: Data, rows: Hypotheses) -> Tensor:
        return tf.argmax(rows.to_grid(self._ranking(source, rows)), 1, tf.int32)

    def _ranking(self, source: Data, rows: Hypotheses) -> Tensor:
        if not self.length_normalization:
            return rows.scores
        # An empty hypothesis has no score per label, and loses to any other.
        return rows.scores / tf.maximum(tf.cast(source.lengths_of(source.time), tf.float32), 1e-6)


@register_layer_class
class ChoiceGetBeamScores(Layer):
    """The score of each of the input's hypotheses.

    Output: [B].
    """

    layer_class = "choice_get_beam_scores"
    reads_beam = True

    def plan(self) -> Data:
        return Data.of([BATCH])

    def call(self, run: Call) -> Tensor:
        if not isinstance(run.rows, Hypotheses):
            raise ConfigError("expected an input that comes from a search, such as 'extra.search:output'")
        return run.rows.scores


@register_layer_class
class ChoiceGetSrcBeams(Layer):
    """For each of the input's hypotheses, the place in the beam of the one that it continues.

    Output: an integer [B].
    """

    layer_class = "choice_get_src_beams"

    def plan(self) -> Data:
        return Data.of([BATCH], "int32")

    def call(self, run: Call) -> Tensor:
        rows = run.rows
        if not isinstance(rows, Hypotheses) or not isinstance(rows.parent, Hypotheses):
            raise ConfigError("expected an input that comes from a 'choice' under search")
        return rows.index % rows.parent.width


@register_layer_class
class SplitBatchBeam(Layer):
    """Makes the hypotheses of each sequence an ordinary axis, best first.

    Output: the batch, the beam, and the input's other axes. Without a search the beam has one place.
    """

    layer_class = "split_batch_beam"
    differs_under_search = True
    selects_rows = True

    beam_dim: Dim | None = option(None, "The new axis.")

    @functools.cached_property
    def added(self) -> Dim:
        return self.beam_dim or Dim.dynamic(f"{self.path}:beam", f"K_{self.name}")

    def hypotheses(self) -> int | None:
        return None

    def plan(self) -> Data:
        data = self.input
        return data.with_dims((self.dim("B"), self.added, *data.with_first().dims[1:]), data.time_dim, data.feature_dim)

    def call(self, run: Call) -> Data:
        rows = run.rows if isinstance(run.rows, Hypotheses) else Hypotheses(run.rows, 1)
        result = out_of_batch(run.input, self.output.dims[:2], rows)
        if not self.added.is_dynamic:
            return result
        return result.replace(lengths={**result.lengths, self.added: result.lengths_of(self.added)})
