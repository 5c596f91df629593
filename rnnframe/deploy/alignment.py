"""The times and confidences of words, from the best alignment of their labels to a CTC or transducer output."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rnnframe.datasets import Vocabulary
from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.audio.framing import Framing
from rnnframe.datasets.vocabularies.words import word_spans
from rnnframe.deploy.flat import Layout, Tensors
from rnnframe.deploy.runtime import Runtime
from rnnframe.engine.devices.tracing import to_numpy
from rnnframe.errors import ConfigError, DataError
from rnnframe.kernels.lattice import IMPOSSIBLE, CtcLattice
from rnnframe.kernels.softmax import entries_at
from rnnframe.lazy import tf
from rnnframe.losses.ctc import Ctc
from rnnframe.losses.softmax import log_probs_of
from rnnframe.losses.transducer import Transducer
from rnnframe.network import Mode, Network
from rnnframe.network.frame_positions import FramePositions
from rnnframe.network.graph import reachable
from rnnframe.rec.ctc_decode import CtcDecode
from rnnframe.rec.search_site import SearchSite
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.masking import fit

_LABELS = "aligned labels"


@dataclasses.dataclass(frozen=True)
class Word:
    """A word with its times in seconds. The confidence is the geometric mean of its labels' probabilities."""

    text: str
    start: float
    end: float
    confidence: float


class Emissions(NamedTuple):
    """The layer that scores the labels in each frame."""

    layer: str
    input_type: str
    blank: int
    is_ctc: bool = True
    """If not, it is a transducer's joint output."""
    labels_repeat: bool = True


class LabelFrames(NamedTuple):
    """For each label of an alignment: its first and its last frame, and its best log-probability in those."""

    first: np.ndarray
    last: np.ndarray
    log_probs: np.ndarray

    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each label starts and ends, in frames. Labels that a transducer emits in one frame share it evenly."""
        earlier = np.searchsorted(self.first, self.first)
        count = np.searchsorted(self.first, self.first, "right") - earlier
        place = np.arange(len(self.first)) - earlier
        return self.first - 0.5 + place / count, self.last - 0.5 + (place + 1) / count


def find_emissions(network: Network, site: SearchSite, target: str) -> Emissions | None:
    """What the search itself decodes, or else the network's deepest transducer or CTC output for the target."""
    if isinstance(decoder := site.searcher, CtcDecode):
        return Emissions(decoder.frames.path, decoder.input_type, decoder.blank)
    losses = [x for x in network.plan(Mode.EVAL).layers if isinstance(x, Ctc | Transducer) and x.target_key == target]
    if not losses:
        return None
    loss = max(losses, key=lambda x: (isinstance(x, Transducer), len(list(reachable([x], lambda y: y.inputs)))))
    scores, input_type = (loss.links["logits"], "logits") if "logits" in loss.links else (loss.owner, loss.input_type)
    if isinstance(loss, Transducer):
        return Emissions(scores.path, input_type, loss.blank, is_ctc=False)
    input_type = "logits" if input_type == "log_prob" and loss.details.logits_normalize else input_type
    return Emissions(scores.path, input_type, loss.blank, labels_repeat=loss.details.ctc_merge_repeated)


class Aligner:
    """Aligns one recording at a time, so that memory depends on no batch. `runtime` computes the emissions."""

    def __init__(
        self, emissions: Emissions, runtime: Runtime, features: AudioFeatures, vocabulary: Vocabulary, target: str
    ) -> None:
        self._emissions, self._features, self._vocabulary, self._target = emissions, features, vocabulary, target
        self._runtime, self._layer = runtime, runtime.plan.output_layers[emissions.layer]
        if unknown := runtime.plan.inputs.keys() - {"data", target}:
            raise ConfigError(f"cannot align words: {emissions.layer!r} also reads the data key {min(unknown)!r}")
        self._positions = FramePositions(runtime.plan, self._layer, runtime.plan.input_layers["data"])
        labels = Layout({_LABELS: Data.of([BATCH, Dim.dynamic(_LABELS, "U")], "int32")})
        self._lengths_name = labels.lengths_names(_LABELS).popitem()[1]
        self._scored = runtime.function(self._scores, runtime.inputs, labels)

    def words(self, frames: np.ndarray, rate: int, labels: Sequence[int], must_fit: bool) -> list[Word]:
        """The words of `labels` in a recording of this sample rate, whose features are `frames`.

        Labels that need more frames than there are get an error if they `must_fit`, and are otherwise spread evenly.
        """
        blank, ending = self._emissions.blank, self._vocabulary.postfix
        labels = [label for label in labels if label != blank]
        if not (spans := word_spans(self._vocabulary, labels)):
            return []
        if ending and blank not in ending and labels[-len(ending) :] != ending:
            labels += ending  # The output was trained on targets that end with these.
        framing = Framing.of(self._features, rate)
        seconds = framing.duration(len(frames))
        if (found := self._aligned(frames, labels)) is None:
            if must_fit:
                raise DataError(f"its {len(labels)} labels do not fit into the recording's {seconds:.2f} seconds")
            each = seconds / len(labels)
            return [Word(text, first * each, (last + 1) * each, 0.0) for text, first, last in spans]
        centre, stride = self._positions.of(len(frames))

        def time(frame: float) -> float:
            return round(float(np.clip(framing.seconds_at(centre + frame * stride), 0, seconds)), 6)

        starts, ends = found.spans()
        words: list[Word] = []
        for text, first, last in spans:
            start, end = time(starts[first]), time(ends[last])
            words.append(Word(text, start, end, float(np.exp(found.log_probs[first : last + 1].mean()))))
        return words

    def _aligned(self, frames: np.ndarray, labels: list[int]) -> LabelFrames | None:
        values, count = np.array([labels], np.int32), np.array([len(labels)], np.int32)
        batch = {"data": (frames[None], [len(frames)]), self._target: (values, count)}
        found = to_numpy(self._scored({**self._runtime.fed(batch), _LABELS: values, self._lengths_name: count}))
        if not (length := int(found["frames"][0])):
            return None
        if not self._emissions.is_ctc:
            return best_transducer_path(found["log_probs"][0, :length, : len(labels) + 1])
        if found["total"][0] < IMPOSSIBLE / 2:
            return None
        (held,) = np.nonzero(found["columns"][0, :length] < len(labels))
        starts = np.searchsorted(found["columns"][0, held], np.arange(len(labels)))
        best = np.maximum.reduceat(found["log_probs"][0, held], starts)
        return LabelFrames(held[starts], held[np.append(starts[1:], len(held)) - 1], best)

    def _scores(self, tensors: Tensors) -> Tensors:
        emissions, time, labels = self._emissions, self._positions.time, tensors[_LABELS]
        scores = self._runtime.run(self._runtime.plan.order, tensors)[1][self._layer]
        scores = scores.with_first(time).with_last(scores.features)
        log_probs, frames = log_probs_of(scores.placeholder, emissions.input_type), scores.lengths_of(time)
        if not emissions.is_ctc:
            following = fit(labels, 1, tf.shape(log_probs)[2])
            classes = tf.stack([tf.zeros_like(following) + emissions.blank, following], -1)
            return {"frames": frames, "log_probs": entries_at(log_probs, classes[:, None])}
        log_probs = entries_at(log_probs, tf.pad(labels, [[0, 0], [0, 1]], constant_values=emissions.blank)[:, None])
        lattice = CtcLattice(labels, tensors[self._lengths_name], frames, emissions.labels_repeat)
        columns, total = lattice.best_path(log_probs)
        on_path = tf.gather(log_probs, columns, batch_dims=2)
        return {"frames": frames, "log_probs": on_path, "columns": columns, "total": total}


def best_transducer_path(log_probs: np.ndarray) -> LabelFrames:
    """`log_probs` is [frames, labels + 1, 2], for the blank and the next label."""
    blanks, labels = np.maximum(log_probs.astype(float), -1e6).T
    waited = np.cumsum(blanks, 1) - blanks
    # Row u holds, for each frame, the best score of emitting label u there, less the blanks before that frame.
    entering, reached = np.empty_like(labels[1:]), waited[0]
    for place in range(len(entering)):
        entering[place] = reached + labels[place] - waited[place + 1]
        reached = np.maximum.accumulate(entering[place]) + waited[place + 1]
    frames, latest = np.zeros(len(entering), int), len(log_probs) - 1
    for place in reversed(range(len(entering))):
        frames[place] = latest = int(entering[place, : latest + 1].argmax())
    return LabelFrames(frames, frames, labels[np.arange(len(frames)), frames])
