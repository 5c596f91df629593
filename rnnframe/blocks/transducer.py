"""`TransducerDecoder`: the prediction and joint networks of a transducer, with its loss and its search."""

from __future__ import annotations

from typing import Any

from rnnframe.blocks.base import LayerBlock, Value
from rnnframe.blocks.ready_made import ReadyMade, linear
from rnnframe.limits import MAX_BEAM_SIZE
from rnnframe.options import option


class TransducerDecoder(ReadyMade):
    """An LSTM reads label 0 and then the labels so far. The blank is one more class after the target's."""

    default_name = "transducer"

    width: int = option(256, "The size of the embedding, the LSTMs and the joint network.", minimum=1)
    layers: int = option(1, "The number of LSTMs.", minimum=1)
    project: bool = option(True, "Whether frames and LSTM each pass a linear layer. If not, frames must have `width`.")
    loss_scale: float = option(1.0, "The loss's weight in the objective.", minimum=0)
    beam_size: int = option(8, "The hypotheses that a search keeps.", minimum=1, maximum=MAX_BEAM_SIZE)
    max_labels_per_frame: int = option(10, "The most that a search takes from one frame.", minimum=1, maximum=1000)

    def __init__(self, *, name: str | None = None, **options: Any) -> None:
        """With the name "", its layers' names have no prefix."""
        super().__init__(name=name, **options)
        self.prefix = "" if name == "" else self.prefix

    def network(self, frames: Value, target: Value) -> Value:
        started = LayerBlock("prefix_in_time", prefix=0, name="started")(target)
        history = linear(self.width, "embedded")(started)
        for _ in range(self.layers):
            history = LayerBlock("rec", "lstm", self.width, name="history")(self.dropped(history))
        history = self.dropped(history)
        if self.project:
            frames = linear(self.width, "frames")(frames)
            history = linear(self.width, "prediction", with_bias=False)(history)
        joined = LayerBlock("combine", "add", activation="tanh", allow_broadcast_all_sources=True, name="joint")
        scale: dict[str, Any] = {} if self.loss_scale == 1 else {"loss_scale": self.loss_scale}
        probs = LayerBlock("softmax", target=target, loss="transducer", name="probs", **scale)(joined(frames, history))
        limits: dict[str, Any] = {key: getattr(self, key) for key in ("beam_size", "max_labels_per_frame")}
        return LayerBlock("transducer_decode", frames, started, history, target=target, name="search", **limits)(probs)
