"""The forms in which a loss can get a distribution over classes."""

from __future__ import annotations

from typing import Literal, TypeAlias

from rnnframe.core.activations import safe_log
from rnnframe.lazy import Tensor, tf

InputType: TypeAlias = Literal["prob", "log_prob", "logits"]


def log_probs_of(scores: Tensor, input_type: str) -> Tensor:
    if input_type == "logits":
        return tf.nn.log_softmax(scores)
    return safe_log(scores) if input_type == "prob" else scores
