"""From a layer's output under search to hypotheses and text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rnnframe.datasets import Dataset, Vocabulary
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.stage import TrainingStage
from rnnframe.errors import ConfigError
from rnnframe.losses import LOSSES
from rnnframe.losses.ctc import Ctc, ctc_blank_index, ctc_merges_repeats
from rnnframe.network import Plan, Result
from rnnframe.registry import own_classes
from rnnframe.search.beam import is_alive
from rnnframe.tensor.labels import blank_among


class LabelHypothesis(NamedTuple):
    labels: list[int]
    score: float | None = None
    log_prob: float | None = None
    finished: bool | None = None

    @property
    def is_alive(self) -> bool:
        """False for a place that the beam could not fill."""
        return is_alive(self.score or 0.0)


Beam = list[LabelHypothesis]
"""One sequence's hypotheses, best first."""


class Transcriber:
    """Turns one layer's output into hypotheses and text.

    The output holds labels, a beam of labels, or probabilities. For a layer trained with CTC, the best path is taken.
    """

    def __init__(
        self, experiment: Experiment, stage: TrainingStage, plan: Plan, layer: str, dataset: Dataset | None
    ) -> None:
        self.layer, self.template = layer, plan.outputs[layer]
        options = _options_of(stage.net_dict, layer)
        target = options.get("target")
        self.target = target if target in list(stage.network.extern_data) else stage.settings.target
        self.has_beam = self.template.beam is not None
        self._is_ctc = not self.template.sparse and _is_ctc_loss(options.get("loss"), experiment)
        self._loss_opts = options.get("loss_opts") or {}
        self._blank = blank_among(self.template, ctc_blank_index(self._loss_opts)) if self._is_ctc else None
        self._merges_repeats = self._is_ctc and ctc_merges_repeats(self._loss_opts)
        holds_labels = self.template.sparse or self.template.dtype.startswith(("int", "uint"))
        axes = len(self.template.shape) - (self.template.time_dim is not None)
        if self.template.batch_dim is None or axes > (not holds_labels) or not (holds_labels or axes):
            raise ConfigError(
                f"cannot write layer {layer!r} as text: expected labels or their probabilities, found {self.template}. "
                "Choose another 'search_output_layer', or the task 'forward'"
            )
        self._takes_best_class = not holds_labels
        self.vocabulary: Vocabulary | None = experiment.vocabulary(self.target, dataset)

    @property
    def ctc_options(self) -> dict[str, Any]:
        """If the layer is a CTC output, what a `ctc_decode` must know to search it."""
        if not self._is_ctc:
            return {}
        if not self._merges_repeats:
            raise ConfigError(f"only the best path of {self.layer!r} can be decoded, as it has no 'ctc_merge_repeated'")
        in_log_space = self._loss_opts.get("output_in_log_space")
        return {"blank_index": self._blank, "input_type": "logits" if in_log_space else "prob"}

    def beams(self, result: Result) -> list[Beam]:
        values = result.values.argmax(-1) if self._takes_best_class else result.values
        values = values[..., None] if self.template.time_dim is None else values
        lengths = np.full(values.shape[:-1], values.shape[-1]) if result.lengths is None else result.lengths
        if not self.has_beam:
            return [[LabelHypothesis(self._labels(row[:length]))] for row, length in zip(values, lengths, strict=True)]
        marks = zip(result.scores.tolist(), result.log_probs.tolist(), result.finished.tolist(), strict=True)
        beams = []
        for rows, row_lengths, row_marks in zip(values, lengths, marks, strict=True):
            labels = (self._labels(row[: max(length, 0)]) for row, length in zip(rows, row_lengths, strict=True))
            beam = sorted(map(LabelHypothesis, labels, *row_marks), key=lambda each: -(each.score or 0.0))
            beams.append([each for each in beam if each.is_alive] or beam[:1])
        return beams

    def spelt(self, labels: Sequence[int]) -> str:
        """The labels' names, with subwords not merged.

        A label without a name, such as a blank, is shown as its number.
        """
        if self.vocabulary is None:
            return " ".join(map(str, labels))
        if self._is_ctc and labels and labels[-1] in self.vocabulary.end_ids:  # A decoder's loop leaves it out too.
            labels = labels[:-1]
        names = self.vocabulary.labels
        return self.vocabulary.joint.join(names[label] if 0 <= label < len(names) else str(label) for label in labels)

    def plain(self, labels: Sequence[int]) -> str:
        """Text for people: subwords are merged, and end labels and blanks left out."""
        if self.vocabulary is None:
            return self.spelt(labels)
        return self.vocabulary.decode(label for label in labels if 0 <= label < len(self.vocabulary))

    def _labels(self, row: np.ndarray) -> list[int]:
        labels = (label for label, _ in itertools.groupby(row.tolist())) if self._merges_repeats else row.tolist()
        return [label for label in labels if label != self._blank]


def _is_ctc_loss(name: str | None, experiment: Experiment) -> bool:
    """A search plans no losses, so the class is looked up among those that the config can see."""
    with own_classes(experiment.config.classes):
        return name is not None and name in LOSSES and issubclass(LOSSES[name], Ctc)


def ctc_layers(net_dict: Mapping[str, Any], experiment: Experiment) -> Iterator[str]:
    """The paths of the layers outside loops that have a CTC loss."""
    for name, entry in net_dict.items():
        if name.startswith("#") or not isinstance(entry, Mapping):
            continue
        if _is_ctc_loss(entry.get("loss"), experiment):
            yield name
        yield from (f"{name}/{inner}" for inner in ctc_layers(entry.get("subnetwork") or {}, experiment))


def _options_of(net_dict: Mapping[str, Any], path: str) -> Mapping[str, Any]:
    if path in net_dict:
        return net_dict[path]
    outer, _, inner = path.partition("/")
    inside = net_dict.get(outer, {}).get("unit") or net_dict.get(outer, {}).get("subnetwork")
    return _options_of(inside, inner) if isinstance(inside, Mapping) else {}
