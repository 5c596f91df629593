"""Losses on the hypotheses of a search, such as "extra.search:output"."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Literal, Protocol, runtime_checkable

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.losses.base import LOSSES, register_loss_class
from rnnframe.losses.sequences import SequenceLoss
from rnnframe.options import option
from rnnframe.tensor.data import Data
from rnnframe.tensor.rows import Hypotheses


@runtime_checkable
class PicksHypothesis(Protocol):
    """A layer such as `decide`, which keeps one hypothesis of each sequence."""

    def best_places(self, source: Data, rows: Hypotheses) -> Tensor: ...


class BeamLoss(SequenceLoss):
    """A loss whose rows are hypotheses."""

    def schedule(self, running: Collection[Layer]) -> None:
        if not self.input.beam:
            raise ConfigError(
                f"the loss {self.loss_name!r} expected the hypotheses of a search, such as 'extra.search:output', "
                f"found {self.input}"
            )


def _beam(run: Call) -> Hypotheses:
    assert isinstance(run.rows, Hypotheses)
    return run.rows


@register_loss_class
class ExpectedLoss(BeamLoss):
    """The loss or error of each hypothesis, weighted by its share of the beam's probability: minimum risk training."""

    loss_name = "expected_loss"

    loss: Mapping[str, Any] = option(help='What is expected: the name under "class", and that loss\'s options.')
    loss_kind: Literal["error", "value"] = option(help="Whether that loss's error or its value.")
    norm_scores: bool = option(True, "Make the weights of a sequence's hypotheses sum to 1.")
    norm_scores_stop_gradient: bool = option(True, "Treat that sum as a constant.")
    divide_beam_size: bool = option(True, "Divide by the number of hypotheses.")
    subtract_average_loss: bool = option(True, "Subtract the beam's mean, which lowers the gradient's variance.")
    loss_correction_grad_only: bool = option(False, "Subtract it only in the gradient.")

    def link(self) -> None:
        options = dict(self.loss)
        if "class" not in options:
            raise ConfigError(f"expected a 'loss' such as {{'class': 'edit_distance'}}, found {self.loss!r:.80}")
        self.inner = LOSSES[options.pop("class")](self.owner, self.source_layers[0], options)
        if not (self.inner.has_error if self.loss_kind == "error" else self.inner.has_value):
            raise ConfigError(f"the loss {self.inner.loss_name!r} has no {self.loss_kind}; change 'loss_kind'")
        self.compiles = self.inner.error_compiles if self.loss_kind == "error" else self.inner.compiles
        super().link()
        self.inner.link()
        self.links |= self.inner.links

    def check(self) -> None:
        self.inner.replan()
        self.paired(self.inner)

    def value(self, run: Call) -> Data:
        beam = _beam(run)
        found = self.inner.error(run) if self.loss_kind == "error" else self.inner.value(run)
        costs, scores = beam.to_grid(self.inner.summed(run, found)[:, 0]), beam.to_grid(beam.scores)
        if self.norm_scores:
            total = tf.reduce_logsumexp(scores, 1, keepdims=True)
            scores -= tf.stop_gradient(total) if self.norm_scores_stop_gradient else total
        weights = tf.exp(scores) / (beam.width if self.divide_beam_size else 1)
        terms = weights * costs
        if self.subtract_average_loss:
            baseline = weights * tf.stop_gradient(tf.reduce_mean(costs, 1, keepdims=True))
            terms -= baseline - tf.stop_gradient(baseline) if self.loss_correction_grad_only else baseline
        return self.per_sequence(beam.from_grid(terms))

    def count(self, run: Call, scores: Data) -> Tensor:
        return tf.cast(super().count(run, scores), tf.float32) / _beam(run).width


@register_loss_class
class SearchScore(BeamLoss):
    """Minus the search's score: of the best hypothesis on a `decide` layer, and otherwise of all."""

    loss_name = "search_score"
    needs_target = False

    def link(self) -> None:
        super().link()
        self.decider = self.owner if isinstance(self.owner, PicksHypothesis) else None
        if self.decider and self.owner.in_loop:
            raise ConfigError("the loss 'search_score' expected a 'decide' layer outside all loops")
        if self.decider:
            self.source_layers = list(self.owner.source_layers)

    def check(self) -> None:
        """It takes any output."""

    def _counted(self, run: Call) -> Tensor:
        beam = _beam(run)
        if self.decider is None:
            return tf.ones_like(beam.scores)
        return beam.from_grid(tf.one_hot(self.decider.best_places(run.input, beam), beam.width))

    def value(self, run: Call) -> Data:
        return self.per_sequence(-_beam(run).scores * self._counted(run))

    def count(self, run: Call, scores: Data) -> Tensor:
        frames = tf.cast(run.input.get_sequence_lengths(), tf.float32) if run.input.time_dim else 1.0
        return frames * self._counted(run)
