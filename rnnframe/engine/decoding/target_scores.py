"""The log-probability of given targets: of the labels for an attention decoder, and of all alignments otherwise."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.datasets.io.ragged import pad
from rnnframe.engine.decoding.searcher import Searcher
from rnnframe.engine.devices.tracing import TRACING, traced
from rnnframe.errors import ConfigError, DataError
from rnnframe.kernels.lattice import IMPOSSIBLE, CtcLattice
from rnnframe.kernels.softmax import entries_at
from rnnframe.lazy import Tensor, tf
from rnnframe.losses.ctc import Ctc
from rnnframe.losses.sequences import AlignmentLoss
from rnnframe.losses.softmax import log_probs_of
from rnnframe.network import Mode, Plan, Program
from rnnframe.network.graph import reachable
from rnnframe.rec.ctc_decode import CtcDecode
from rnnframe.rec.layer import RecLayer
from rnnframe.search.options import SearchOptions
from rnnframe.search.whisper_rules import WHISPER_OPTIONS

CONTEXT_OPTIONS = ("prompt", "first_labels", "ensemble", *WHISPER_OPTIONS)
"""The search options that say what a target follows, or who scores it. The others cannot change its probability."""


def context_of(options: SearchOptions) -> SearchOptions:
    return SearchOptions({name: value for name, value in options.given.items() if name in CONTEXT_OPTIONS})


class TargetScores:
    def __init__(self, searcher: Searcher) -> None:
        self.searcher, self.search, self.site = searcher, searcher.search, searcher.search.site

    def labels_of(self, target: str | Sequence[int]) -> list[int]:
        """A text's labels, or the given ones after a check, with the end label that training has."""
        known = self.site.labels
        labels = known.vocabulary.encode_result(target) if isinstance(target, str) else [int(label) for label in target]
        if known.spelling and labels and labels[-1] == known.blank and known.blank in known.spelling.postfix:
            labels.pop()
        if known.ends and not (labels and labels[-1] in known.ends):
            labels.append(known.ends[0])
        return known.encode(labels)

    def __call__(self, batch: Mapping[str, Any], targets: Sequence[list[int]], options: SearchOptions) -> list[float]:
        """`targets` come from `labels_of`. One that the model cannot give has minus infinity."""
        context = context_of(options)
        if self.site.labels.blank is None:
            return self._of_forced_search(batch, targets, context)
        if options.ensemble:
            raise ConfigError("search option 'ensemble' cannot score targets of a model with a blank")
        with TRACING:
            self.search.request(context)  # It refuses what does not fit.
            program, run = self._sum_over_alignments
        labels = pad([np.array([*each, 0], np.int32) for each in targets])
        labels = labels[0], labels[1] - 1
        totals = run(program.feed({**batch, self.searcher.transcriber.target: labels}), *labels).numpy()
        return np.where(totals > IMPOSSIBLE / 2, totals, -np.inf).tolist()

    def _of_forced_search(
        self, batch: Mapping[str, Any], targets: Sequence[list[int]], context: SearchOptions
    ) -> list[float]:
        known = self.site.labels
        first = [known.id_of(label) for label in context.first_labels or ()]
        wanted = [each if each[: len(first)] == first else first + each for each in targets]
        forced = {"prefix": wanted, "max_length": max(map(len, wanted)) + 1, "beam_size": 1}
        beams = self.searcher.beams(batch, context.changed(forced))
        if capacity := isinstance(self.site.searcher, RecLayer) and self.site.searcher.step_capacity:
            for (best, *_), labels in zip(beams, wanted, strict=True):
                if best.is_alive and not best.finished and len(best.labels) < len(labels):
                    raise DataError(f"a target of {len(labels)} labels runs past the model's {capacity} positions")
        return [
            best.log_prob or 0.0 if best.is_alive and best.labels in (labels, labels[:-1]) else -math.inf
            for (best, *_), labels in zip(beams, wanted, strict=True)
        ]

    @functools.cached_property
    def _sum_over_alignments(self) -> tuple[Program, Callable[..., Tensor]]:
        decoder, network = self.site.searcher, self.search.stage.network
        plan = network.plan(Mode.SEARCH, [decoder.frames.path]) if isinstance(decoder, CtcDecode) else self._loss_plan()
        program = self.searcher.program_for(plan)

        def totals(tensors: Any, labels: Tensor, lengths: Tensor) -> Tensor:
            (result,) = program.run(tensors, self.searcher.global_step).outputs.values()
            if not isinstance(decoder, CtcDecode):
                return -result.values[:, 0]
            classes = tf.pad(labels, [[0, 0], [0, 1]], constant_values=decoder.blank)[:, None]
            log_probs = entries_at(log_probs_of(result.values, decoder.input_type), classes)
            return CtcLattice(labels, lengths, result.lengths).log_likelihood(log_probs)

        signature = [program.signature, tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32)]
        return program, traced(totals, signature, program.settings.eager)

    def _loss_plan(self) -> Plan:
        """The part of the network that computes a transducer's loss for each sequence."""
        plan = self.search.stage.network.plan(Mode.EVAL)
        losses = [x.value for x in plan.losses.values() if isinstance(x.value, AlignmentLoss)]
        if not (losses := [loss for loss in losses if not isinstance(loss, Ctc)]):
            raise ConfigError("cannot score targets: the model has a blank, but no loss that sums over alignments")
        needed = set(reachable(losses[-1:], lambda layer: layer.requires))
        return dataclasses.replace(
            plan,
            running=[layer for layer in plan.running if layer in needed],
            order=[layer for layer in plan.order if layer in needed],
            input_layers={key: layer for key, layer in plan.input_layers.items() if layer in needed},
            output_layers={"loss": losses[-1]},
            losses={},
        )
