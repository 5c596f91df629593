"""Drawing labels, with noise that depends on the seed and the input, and not on the batch, the device or XLA."""

from __future__ import annotations

import zlib

from rnnframe.core.call import Call
from rnnframe.core.environment import Environment
from rnnframe.kernels.keyed_noise import mixed, row_keys, uniform_at
from rnnframe.lazy import Tensor, tf
from rnnframe.search.beam import DEAD, Beam, is_alive
from rnnframe.search.options import SAMPLING_OPTIONS
from rnnframe.search.scorer import entries_of_inputs
from rnnframe.tensor.data import axis_size
from rnnframe.tensor.rows import Hypotheses

LOWEST_TEMPERATURE = 1e-6


def gumbel_noise(run: Call, rows: Hypotheses, classes: Tensor) -> Tensor:
    """[rows, classes]. Adding it to log-probabilities and taking the best draws from them."""
    environment = run.environment
    sequence, seeds = environment.sequence_of(rows), environment.fed.get("seeds", tf.zeros([1], tf.int64))
    keys = row_keys(rows.sequences, environment.sequence_keys, environment.search_step)
    key = tf.gather(keys, rows.index_in(rows.sequences))
    seed = entries_of_inputs(seeds, sequence)
    layer = zlib.crc32(f"{environment.random_seed} {run.layer.path}".encode()) // 2
    replica = environment.replica if run.training else 0
    for part in (seed, layer, replica, environment.global_step, environment.search_step, rows.places):
        key = mixed(key, part)
    return -tf.math.log(-tf.math.log(tf.maximum(uniform_at(key, [classes]), 2.0**-25)))


def draw(run: Call, beam: Beam, scores: Tensor) -> tuple[Tensor, Tensor]:
    """For each sample, the hypothesis that it continues and its next label. `scores` is [hypotheses, classes]."""
    old = beam.rows
    new = Hypotheses(old.sequences, run.environment.fed["beam_size"])
    first, place = new.index * old.width, tf.minimum(new.places, old.width - 1)
    # Samples that have not parted yet all continue the first hypothesis.
    parents = first + tf.where(is_alive(tf.gather(old.scores, first + place)) | (beam.step > 0), place, 0)
    logits = _allowed_logits(tf.gather(scores, parents), run.environment)
    return parents, tf.argmax(logits + gumbel_noise(run, new, axis_size(scores, 1)), 1, tf.int32)


def _allowed_logits(scores: Tensor, environment: Environment) -> Tensor:
    """`scores / temperature`, cut first to `top_k` and then to `top_p`."""
    temperature, top_k, top_p = (environment.fed[name] for name in SAMPLING_OPTIONS)
    logits = (scores - tf.reduce_max(scores, 1, keepdims=True)) / tf.maximum(temperature, LOWEST_TEMPERATURE)
    logits = tf.where(is_alive(scores), tf.maximum(logits, DEAD), DEAD)
    classes, log_sum = tf.shape(scores)[1], tf.reduce_logsumexp(logits, 1, keepdims=True)
    count = tf.where(top_k > 0, tf.minimum(top_k, classes), classes)
    # XLA would compile again for each count, and a GPU would have to tell the host.
    if environment.fixed_shapes or environment.policy.searches_on_device:
        best = tf.where(tf.range(classes) < count, tf.math.top_k(logits, classes).values, DEAD)
    else:
        # Sorting is the main cost. The labels below this probability have less than 1 - `top_p` together.
        least = (1 - top_p) / tf.cast(classes, tf.float32)
        likely = tf.reduce_max(tf.reduce_sum(tf.cast(logits - log_sum >= tf.math.log(least), tf.int32), 1))
        best = tf.math.top_k(logits, tf.where(top_k > 0, count, tf.where(top_p < 1, tf.maximum(likely, 1), 1))).values
    probs = tf.where(top_k > 0, tf.nn.softmax(best), tf.exp(best - log_sum))
    is_kept = ((tf.cumsum(probs, 1, exclusive=True) < top_p) | (top_p >= 1)) & is_alive(best)
    lowest = tf.reduce_min(tf.where(is_kept, best, best[:, :1]), 1, keepdims=True)
    return tf.where((logits >= lowest) | ((top_k == 0) & (top_p >= 1)), logits, DEAD)
