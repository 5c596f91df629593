"""Padding a batch to one of a few numbers of sequences, so that XLA compiles few shapes whatever the corpus.

The added sequences are copies of the last one, so no layer meets values that it cannot take. They count in no loss.
"""

from __future__ import annotations

from collections.abc import Mapping

from rnnframe.core.environment import Environment
from rnnframe.lazy import Tensor, tf
from rnnframe.network.input_validation import FED, Arrays
from rnnframe.network.plan import Plan
from rnnframe.network.results import Result
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.masking import along, where_else

BATCH_SIZES = [1, *(base << power for power in range(29) for base in (2, 3))]


def can_pad_batch(plan: Plan) -> bool:
    """Whether further sequences would change no result, and could be cut off again."""
    has_batch = any(template.batch_dim for template in plan.inputs.values())
    can_cut = all(template.batch_dim in (None, BATCH) for template in plan.outputs.values())
    return has_batch and can_cut and all(layer.allows_batch_padding for layer in plan.running)


def pad_batch(tensors: Arrays, templates: Mapping[str, Data], count: Tensor, wanted: Tensor) -> Arrays:
    """Pad a batch of `count` sequences to `wanted`, or if that is 0, to the next of 1, 2, 3, 4, 6, 8, 12, ..."""
    choices = tf.constant(BATCH_SIZES)
    size = tf.where(wanted > 0, wanted, tf.reduce_min(tf.where(choices >= count, choices, choices[-1])))
    index = tf.minimum(tf.range(size), count - 1)
    return {
        key: tuple(tf.gather(tensor, index) for tensor in entry) if key != FED and templates[key].batch_dim else entry
        for key, entry in tensors.items()
    }


def zero_batch_padding(value: Data, environment: Environment) -> Data:
    if environment.real_count is None or value.rows is None:
        return value
    is_real = along(value, value.batch_dim, environment.is_real(value.rows))
    return value.replace(placeholder=where_else(is_real, value.placeholder, 0))


def without_padding(result: Result, template: Data, count: Tensor | None) -> Result:
    """Remove the sequences that padded the batch, and the frames that padded the time axis to a bucket's size."""
    if count is not None and template.batch_dim:
        result = Result(*(None if field is None else field[:count] for field in result))
    if result.lengths is None or not template.time.is_dynamic:
        return result
    frames = slice(tf.maximum(tf.reduce_max(result.lengths), 1))
    return result._replace(values=result.values[(*[slice(None)] * len(result.lengths.shape), frames)])
