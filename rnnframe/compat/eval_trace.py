"""Traces the code of an `eval` layer in a loop on placeholders, to see whether it really asks about time."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.compat.old_data import recording_time_queries
from rnnframe.compat.placeholders import on_placeholders, over_time
from rnnframe.compat.views import LayerView
from rnnframe.core.tf_proxy import drawing_from
from rnnframe.layers.math.eval import Eval
from rnnframe.layers.math.whole_sequences import sequence_sources
from rnnframe.lazy import tf
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim


def asks_about_time(layer: Eval) -> bool | None:
    """None means that the code fails on placeholders before it asks."""
    asks = _trace(layer, layer.sources, whole_sequences=False)
    # Code that was written for sequences may fail on one step before it comes to its question.
    return _trace(layer, _over_time(layer), whole_sequences=True) if asks is None else asks


def _trace(layer: Eval, templates: Sequence[Data], whole_sequences: bool) -> bool | None:
    with tf.Graph().as_default(), drawing_from(lambda: tf.zeros([2], tf.int64)), recording_time_queries() as queries:
        values = [on_placeholders(template, {}) for template in templates]
        source = sequence_sources(values.__getitem__, layer.dialect) if whole_sequences else layer.step_sources(values)
        try:
            layer.evaluate(source, LayerView(layer, None))
        except Exception:  # A real mistake is reported when the layer runs.
            return True if queries else None
    return bool(queries)


def _over_time(layer: Eval) -> list[Data]:
    time = Dim.dynamic(f"time:{layer.path}", "T")
    return [over_time(x.output, time) if x.scope.loop is layer.scope.loop else x.output for x in layer.source_layers]
