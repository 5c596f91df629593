"""Toy tasks, whose sequences are generated on demand."""

from __future__ import annotations

import copy

import numpy as np

from rnnframe.datasets.dataset import Dataset
from rnnframe.datasets.registry import register_dataset
from rnnframe.datasets.templates import feature_template, label_template
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary
from rnnframe.errors import ConfigError
from rnnframe.limits import MAX_SEQUENCE_LENGTH
from rnnframe.options import option

MOST_SEQUENCES = 10_000_000


class GeneratedDataset(Dataset):
    """A sequence is a function of its index and the epoch; with `fixed_random_seed`, of its index alone."""

    num_seqs: int = option(help="The sequences in an epoch.", minimum=1, maximum=MOST_SEQUENCES)

    _epoch, _seed = 1, 0

    def open(self) -> None:
        """A generated dataset has no files to open."""

    def __len__(self) -> int:
        return self.num_seqs

    def random(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed_at(self._epoch, self._seed), index])

    def at_epoch(self, epoch: int, seed: int = 0, training: bool = False) -> Dataset:
        if (epoch, seed) == (self._epoch, self._seed):
            return self
        changed = copy.copy(self)
        changed._epoch, changed._seed = epoch, seed
        vars(changed).pop("_measured_lengths", None)
        return changed


@register_dataset
class Task12AXDataset(GeneratedDataset):
    """The 12-AX test of working memory: answer R to an X after A if the last digit was 1, or a Y after B if it was 2.

    `data` is one-hot over `123ABCXYZ`, and `classes` has the labels L and R.
    """

    SYMBOLS = "123ABCXYZ"
    PAIRS = ("AX", "BY") * 9 + tuple(first + second for first in "ABC" for second in "XYZ") * 2

    def describe(self) -> None:
        self.templates = {"data": feature_template("data", len(self.SYMBOLS)), "classes": label_template("classes", 2)}
        self.vocabularies = {"classes": Vocabulary.of_names(["L", "R"])}

    def sequence(self, index: int) -> dict[str, np.ndarray]:
        random = self.random(index)
        length, shown, answers = random.integers(10, 100), "", []
        while len(shown) < length:
            digit = "123"[random.choice(3, p=(0.45, 0.45, 0.1))]
            pairs = [self.PAIRS[number] for number in random.integers(len(self.PAIRS), size=random.integers(1, 5))]
            shown += digit + "".join(pairs)
            answers += [False, *(answer for pair in pairs for answer in (False, digit + pair in ("1AX", "2BY")))]
        symbols = [self.SYMBOLS.index(symbol) for symbol in shown[:length]]
        one_hot = np.eye(len(self.SYMBOLS), dtype=np.float32)
        return {"data": one_hot[symbols], "classes": np.array(answers[:length], np.int32)}


@register_dataset
class CopyTaskDataset(GeneratedDataset):
    """Random labels, as both `data` and `classes`."""

    nsymbols: int = option(help="The number of labels.", minimum=1)
    minlen: int = option(0, "The least length in epoch 0.", minimum=0, maximum=MAX_SEQUENCE_LENGTH)
    maxlen: int = option(0, "The greatest length in epoch 0.", minimum=0, maximum=MAX_SEQUENCE_LENGTH)
    minlen_epoch_factor: float = option(0.0, "What each epoch adds to the least length.", minimum=0)
    maxlen_epoch_factor: float = option(0.0, "What each epoch adds to the greatest length.", minimum=0)

    def describe(self) -> None:
        self.templates = {key: label_template(key, self.nsymbols) for key in ("data", "classes")}

    def sequence(self, index: int) -> dict[str, np.ndarray]:
        least = max(int(self.minlen + self.minlen_epoch_factor * self._epoch), 1)
        most = int(self.maxlen + self.maxlen_epoch_factor * self._epoch)
        if not least <= most <= MAX_SEQUENCE_LENGTH:
            raise ConfigError(f"{self}: no length lies from {least} to {most} in epoch {self._epoch}; change 'maxlen'")
        random = self.random(index)
        labels = random.integers(self.nsymbols, size=random.integers(least, most + 1), dtype=np.int32)
        return {"data": labels, "classes": labels}


@register_dataset
class DummyDataset(GeneratedDataset):
    """Fixed ramps of numbers, for trying out a network."""

    input_dim: int = option(help="The features of `data`.", minimum=1)
    output_dim: int = option(help="The labels of `classes`.", minimum=1)
    seq_len: int = option(2, "The length of every sequence.", minimum=1, maximum=MAX_SEQUENCE_LENGTH)

    def describe(self) -> None:
        self.templates["data"] = feature_template("data", self.input_dim)
        self.templates["classes"] = label_template("classes", self.output_dim)

    def lengths(self, key: str) -> np.ndarray:
        return np.full(len(self), self.seq_len, np.int32)

    def sequence(self, index: int) -> dict[str, np.ndarray]:
        end = index + self.seq_len * self.input_dim
        data = (np.arange(index, end) % 10 - 5) / 10
        classes = np.arange(end, end + self.seq_len) % self.output_dim
        return {"data": data.reshape(self.seq_len, -1).astype(np.float32), "classes": classes.astype(np.int32)}
