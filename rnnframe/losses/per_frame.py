"""`frame_loss`: a loss's value in each frame, as a layer, to be weighted and reduced by other layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.errors import ConfigError, unknown
from rnnframe.layers.base import Layer
from rnnframe.layers.call import Call
from rnnframe.layers.registry import register_layer_class
from rnnframe.losses.base import LOSSES
from rnnframe.losses.framewise import Framewise
from rnnframe.options import option
from rnnframe.tensor.data import Data, dense


@register_layer_class
class FrameLoss(Layer):
    """Scores each frame of its source against `target`. Training minimises it only through a further `loss`.

    Output: like the source, without its features.
    """

    layer_class = "frame_loss"

    kind: str = option("ce", 'A loss that scores frames, such as "ce" or "mse".')
    kind_opts: Mapping[str, Any] | None = option(None, "The options of that loss.")

    def link(self) -> None:
        super().link()
        kinds = [name for name, kind in LOSSES.entries.items() if issubclass(kind, Framewise)]
        if self.kind.lower() not in kinds:
            raise ConfigError(unknown("loss for frames", self.kind, kinds))
        if len(self.source_layers) != 1 or self.common.dropout:
            raise ConfigError("expected one source, and no 'dropout'")
        self.scorer = LOSSES[self.kind](self, self.source_layers[0], self.kind_opts or {})
        self.scorer.link()
        self.links = self.scorer.links

    def plan(self) -> Data:
        self.scorer.replan()
        self.pairs += self.scorer.pairs
        if self.scorer.params:
            raise ConfigError(f"the loss {self.kind!r} has parameters, so it can only be a layer's 'loss'")
        return self.input.with_dims(self.input.frame_dims, feature_dim=None, **dense())

    def call(self, run: Call) -> Data:
        scores = self.scorer.value(Call(self.scorer, run.environment, run.rows, run.raw_sources, run.links))
        return scores.with_placeholder(scores.placeholder * self.scorer.scale) if self.scorer.scale != 1 else scores
