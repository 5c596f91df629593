"""Layers that turn the choice of a search with a blank into what a language model or a prediction network reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.scope import Scope
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.labels import expect_sequences, label_count


class OfBlank(Layer):
    """A layer that reads the choice and knows its blank."""

    def __init__(self, name: str, given: Mapping[str, Any], scope: Scope, blank_index: int) -> None:
        super().__init__(name, given, scope)
        self.blank_index = blank_index

    @property
    def blank(self) -> int:
        return self.blank_index % self.input.width


class IsLabel(OfBlank):
    """Whether the input is not the blank."""

    layer_class = "is_label"

    def plan(self) -> Data:
        return Data.of([BATCH], "bool")

    def call(self, run: Call) -> Tensor:
        return tf.not_equal(run.input.placeholder, self.blank)


class LastLabel(OfBlank):
    """The input without the blank's class, if that is the last. A blank becomes a label, and is masked out anyway."""

    layer_class = "last_label"

    def plan(self) -> Data:
        return Data.of([BATCH], **labels(label_count(self.input.width, self.blank)))

    def call(self, run: Call) -> Tensor:
        return tf.minimum(run.input.placeholder, self.output.width - 1)


class PreviousLabel(Layer):
    """What the last step chose, as one of the labels that `like` holds. A blank becomes some label, and is not read."""

    layer_class = "transducer_label"

    def __init__(self, name: str, like: Layer, scope: Scope) -> None:
        super().__init__(name, {"from": "prev:output"}, scope)
        self.template_links = {"like": like}

    def plan(self) -> Data:
        expect_sequences(self.template("like"), "the 'labels'", sparse=True)
        return Data.of([BATCH], **labels(self.template("like").dim))

    def call(self, run: Call) -> Tensor:
        return tf.minimum(run.input.placeholder, self.output.width - 1)
