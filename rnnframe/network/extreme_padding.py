"""Keeping a mask value such as minus infinity, which a config writes into the padding, out of results and gradients.

Layers count on moderate values there: a zero gradient times an infinite input is NaN. The planner knows which layers
give extreme values, so a network without one pays nothing.
"""

from __future__ import annotations

from rnnframe.core.layer import Layer, SubOutput
from rnnframe.lazy import tf
from rnnframe.network.graph import reachable
from rnnframe.tensor.data import Data
from rnnframe.tensor.masking import masked, sequence_mask


def as_input(value: Data, source: Layer, reader: Layer) -> Data:
    """The value of `source` as `reader` gets it. Extreme padding becomes zero, or else it passes no gradient."""
    if not (value.lengths and value.placeholder.dtype.is_floating and _may_be_extreme(source)):
        return value
    mask = sequence_mask(value)
    if mask is None or not reader.keeps_padding:
        return masked(value)
    return value.replace(placeholder=tf.where(mask, value.placeholder, tf.stop_gradient(value.placeholder)))


def _may_be_extreme(layer: Layer) -> bool:
    origins = reachable([layer], lambda x: x.inputs if x.keeps_padding or isinstance(x, SubOutput) else [])
    return any(origin.gives_extreme_values for origin in origins)
