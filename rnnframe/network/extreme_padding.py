"""Keeping a mask value such as minus infinity, which a config writes into the padding, out of results and gradients.

Layers count on moderate values there: a zero gradient times an infinite input is NaN. The planner knows which layers
give extreme values, so a network without one pays nothing.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

from rnnframe.core.layer import Layer, SubOutput
from rnnframe.lazy import tf
from rnnframe.network.graph import reachable
from rnnframe.tensor.data import Data
from rnnframe.tensor.masking import masked, sequence_mask

_ANSWERS: WeakKeyDictionary[Layer, bool] = WeakKeyDictionary()
"""Those of `_may_be_extreme`, which would otherwise walk a long chain of layers once for each of them."""


def as_input(value: Data, source: Layer, reader: Layer) -> Data:
    """The value of `source` as `reader` gets it. Extreme padding becomes zero, or else it passes no gradient."""
    if not (value.lengths and value.placeholder.dtype.is_floating and _may_be_extreme(source)):
        return value
    mask = sequence_mask(value)
    if mask is None or not reader.keeps_padding:
        return masked(value)
    return value.replace(placeholder=tf.where(mask, value.placeholder, tf.stop_gradient(value.placeholder)))


def _may_be_extreme(layer: Layer) -> bool:
    def passes_on(other: Layer) -> bool:
        return other not in _ANSWERS and (other.keeps_padding or isinstance(other, SubOutput))

    if layer not in _ANSWERS:
        origins = reachable([layer], lambda other: other.inputs if passes_on(other) else [])
        _ANSWERS[layer] = any(_ANSWERS.get(origin) or origin.gives_extreme_values for origin in origins)
    return _ANSWERS[layer]
