"""The interface of every dataset: sequences by index, each a dict of arrays."""

from __future__ import annotations

import copy
import functools
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from rnnframe.datasets.batching.selection import Selection
from rnnframe.datasets.batching.tf_dataset import as_tf_dataset
from rnnframe.datasets.io.files import FileName
from rnnframe.datasets.io.ragged import Padded, pad
from rnnframe.datasets.model_files import ModelFiles, Texts
from rnnframe.datasets.templates import fits, has_time
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary
from rnnframe.errors import ConfigError, DataError, blame, unknown
from rnnframe.options import Configurable, option
from rnnframe.tensor import Data

TAGS_AT_ONCE = 1 << 14


class InputEncoder(Protocol):
    """Turns a plain input into the key `data`. One that is `Savable` travels in a model folder without code."""

    def encode_input(self, given: Any, /) -> np.ndarray: ...


class Dataset(Configurable):
    """A corpus. To write your own, set `templates` in `open`, and implement `__len__` and `sequence`.

    Options are declared with `option` and given as a dict or as keywords. Every other method has a working default.
    Override one only to make it faster or more informative, such as `lengths` or `tag`.
    """

    seq_ordering: str | None = option(None, "The order of an epoch. By default the config's `batching` in training.")
    partition_epoch: int | None = option(
        None, "Spread one pass over this many epochs.", aliases=("partitionEpoch",), minimum=1
    )
    epoch_wise_filter: Mapping[tuple[int | None, int | None], Mapping[str, Any]] | None = option(
        None, "For ranges `(first, last)` of epochs: `max_mean_len` and `subdirs`, to begin with easy sequences."
    )
    fixed_random_seed: int | None = option(None, "Draw the same random numbers in every epoch.", minimum=0)
    random_seed_offset: int | None = option(None, "Added to the seed of every epoch.", minimum=0)
    fixed_random_subset: int | float | None = option(
        None, "Use a fixed sample: this many sequences or, below 1, this share of them.", minimum=0
    )
    seq_list_filter_file: FileName | None = option(None, "Use only the tags in this file.", aliases=("segment_file",))
    seq_order_seq_lens_file: FileName | None = option(None, "Sort by the lengths in this file: a dict by tag.")
    sort_by_longest: bool = option(False, "Sort by the longest of a sequence's data keys, and not by its input.")
    chunking: Any = option(None, "As the setting `chunking`, for this dataset alone.")
    min_chunk_size: int | Mapping[str, int] | None = option(None, "Likewise.", minimum=0)
    name: str | None = option(None, "What messages call the dataset.")

    ignored_options: ClassVar[Mapping[str, str]] = {
        "use_cache_manager": "Files are read where they lie.",
        "cache_byte_size": "The operating system caches what is read.",
        "estimated_num_seqs": "The exact number is known.",
    }

    templates: dict[str, Data]
    """What each data key holds. A key has a time axis if the first entry of its `shape` is None."""

    vocabularies: dict[str, Vocabulary]
    """The vocabulary of each key that has one."""
    selection: Selection
    """Chooses and orders the sequences of each epoch."""
    selection_class: ClassVar[type[Selection]] = Selection
    _training_seed: int | None = None
    """The seed of the epoch, in a copy that `at_epoch` has made for training."""

    def __init__(
        self, given: Mapping[str, Any] | None = None, model_files: ModelFiles | None = None, /, **options: Any
    ) -> None:
        self._configure({**(given or {}), **options}, model_files)
        self.describe()
        self.open()
        if not len(self):
            raise DataError(f"{self} has no sequences")

    @classmethod
    def without_corpus(cls, given: Mapping[str, Any], model_files: ModelFiles | None = None) -> Self:
        """Create the dataset without reading its corpus. Only `templates`, `vocabularies` and `encode_inputs` work."""
        if cls.describe is Dataset.describe:
            return cls(given, model_files)
        dataset = cls.unopened(given, model_files)
        dataset.describe()
        return dataset

    @classmethod
    def unopened(cls, given: Mapping[str, Any], model_files: ModelFiles | None = None) -> Self:
        """Create the dataset with nothing but its options."""
        dataset = cls.__new__(cls)
        dataset._configure(given, model_files)
        return dataset

    @classmethod
    def options_for(cls, paths: Sequence[Path], model_files: ModelFiles) -> dict[str, Any] | None:
        """The options with which this class opens files that are given by name alone, or None if it does not."""
        return None

    def _configure(self, given: Mapping[str, Any], model_files: ModelFiles | None) -> None:
        self.model_files = model_files or ModelFiles()
        self.templates, self.vocabularies = {}, {}
        with blame(type(self).__name__):
            super().__init__(given)
            self.selection = self.selection_class(self)

    def vocabulary_texts(self) -> Mapping[str, Texts]:
        """What a mix needs to build vocabularies from all its parts, by `model_files.full_key`. It runs first."""
        return {}

    def describe(self) -> None:
        """Fill `templates` and `vocabularies`, if that is possible without the corpus. It runs before `open`."""

    def open(self) -> None:
        """Find the files and fill `templates`. The options are attributes by now."""
        raise ConfigError(f"{type(self).__name__} must define `open`, which sets `self.templates`")

    def __len__(self) -> int:
        raise ConfigError(f"{type(self).__name__} must define `__len__`")

    def sequence(self, index: int) -> Mapping[str, np.ndarray]:
        """One sequence: an array for each data key, time first."""
        raise ConfigError(f"{type(self).__name__} must define `sequence`")

    def tag(self, index: int) -> str:
        """The name of a sequence."""
        return f"seq-{index}"

    def tags_of(self, indices: np.ndarray) -> list[str]:
        return [self.tag(index) for index in indices.tolist()]

    def tags(self) -> Iterator[str]:
        """The names of all sequences, in corpus order."""
        return self.tags_in_turn(np.arange(len(self)))

    def tags_in_turn(self, indices: np.ndarray) -> Iterator[str]:
        """Like `tags_of`, for more names than should be in memory at once."""
        for start in range(0, len(indices), TAGS_AT_ONCE):
            yield from self.tags_of(indices[start : start + TAGS_AT_ONCE])

    def text(self, index: int, key: str) -> str | None:
        """A sequence as text, or None if the key holds no text. Unknown words are intact if the files have them."""
        vocabulary = self.vocabularies.get(key)
        return None if vocabulary is None else vocabulary.decode(self.sequence(index)[key])

    def references(self, index: int, key: str) -> list[str]:
        """The reference texts of a sequence: usually one, and none if the corpus has no target for it."""
        text = self.text(index, key)
        return [] if text is None else [text]

    def lengths(self, key: str) -> np.ndarray:
        """The length of every sequence under `key`, which is 1 without a time axis.

        By default the whole corpus is read once to measure them.
        """
        return self._measured_lengths[key]

    def sorting_lengths(self) -> np.ndarray:
        """What orderings and `max_mean_len` take as the length of each sequence."""
        return self.lengths("data" if "data" in self.templates else next(iter(self.templates)))

    def read(self, indices: np.ndarray, keys: Sequence[str]) -> dict[str, Padded]:
        """Several sequences, batch-major and padded with zeros, with their lengths."""
        sequences = [self.sequence(index) for index in indices.tolist()]
        return {key: self._sampled(key, indices, self._stack(indices, sequences, key)) for key in keys}

    def _read_one(self, index: int) -> dict[str, np.ndarray]:
        """`sequence`, for a class whose own `read` does the work."""
        return {key: values[0] for key, (values, _) in self.read(np.array([index]), list(self.templates)).items()}

    def at_epoch(self, epoch: int, seed: int = 0, training: bool = False) -> Dataset:
        """The dataset as it is in one epoch. One that generates or perturbs its data returns a changed copy."""
        if not (training and self._is_random):
            return self
        for key in self.templates:
            self.lengths(key)  # The lengths are cached before copying, so that all epochs share them.
        changed = copy.copy(self)
        changed._training_seed = self.seed_at(epoch, seed)
        return changed

    @property
    def _is_random(self) -> bool:
        return any(vocabulary.is_random for vocabulary in self.vocabularies.values())

    def _sampled(self, key: str, indices: np.ndarray, labels: Padded) -> Padded:
        """In training, the labels with subwords drawn anew, from nothing but the epoch's seed and the sequence."""
        vocabulary, (values, lengths) = self.vocabularies.get(key), labels
        if self._training_seed is None or vocabulary is None or not vocabulary.is_random or lengths is None:
            return labels
        rows = []
        for index, row, length in zip(indices.tolist(), values.tolist(), lengths.tolist(), strict=True):
            generator = random.Random(f"{self._training_seed} {key} {index}")
            rows.append(np.array(vocabulary.sampled(row[:length], generator), values.dtype))
        return pad(rows)

    def unusable(self) -> Mapping[str, np.ndarray]:
        """Masks of the sequences that training and scoring must skip, keyed by the reason.

        A search still decodes them.
        """
        return {}

    def input_encoder(self) -> InputEncoder:
        """What turns an input from outside the corpus, a string or a recording, into a value for the key `data`."""
        if "data" not in self.vocabularies:
            raise ConfigError(f"{self} has no vocabulary or features that turn plain input into 'data'")
        return self.vocabularies["data"]

    def encode_input(self, given: Any) -> np.ndarray:
        return self.input_encoder().encode_input(given)

    def encode_inputs(self, inputs: Sequence[Any]) -> dict[str, Padded]:
        """A batch for `Model.search` or `Model.forward`."""
        return {"data": pad([self.encode_input(given) for given in inputs])}

    def as_tf_dataset(
        self,
        batch_size: int | None = None,
        *,
        pad_to: int | Mapping[str, int] | None = None,
        epoch: int = 1,
    ) -> Any:
        """A `tf.data.Dataset` of dicts with each key and its `<key>_lengths`, in the order of an epoch.

        With `batch_size`, each element holds that many padded sequences. `pad_to` fixes the time axes' size.
        """
        return as_tf_dataset(self, batch_size, pad_to, epoch)

    def seed_at(self, epoch: int, seed: int = 0) -> int:
        """The seed for an epoch's random numbers."""
        if self.fixed_random_seed is not None:
            return self.fixed_random_seed
        return (epoch + (self.random_seed_offset or 0) + seed) % 2**32

    def place(self, index: int) -> str:
        """A description of where a sequence is, for error messages."""
        return f"{self}, sequence {self.tag(index)!r}"

    def template(self, key: str) -> Data:
        if key not in self.templates:
            raise DataError(f"{self}: {unknown('data key', key, self.templates)}")
        return self.templates[key]

    def __str__(self) -> str:
        return f"{type(self).__name__} {self.name!r}" if self.name else type(self).__name__

    @functools.cached_property
    def _measured_lengths(self) -> dict[str, np.ndarray]:
        lengths = {key: np.ones(len(self), np.int32) for key in self.templates}
        timed = [key for key, template in self.templates.items() if has_time(template)]
        for index in range(len(self)):
            sequence = self.sequence(index)
            for key in timed:
                lengths[key][index] = len(self._checked(index, sequence, key))
        return lengths

    def _stack(self, indices: np.ndarray, sequences: list[Mapping[str, np.ndarray]], key: str) -> Padded:
        arrays = [self._checked(index, each, key) for index, each in zip(indices.tolist(), sequences, strict=True)]
        return pad(arrays) if has_time(self.templates[key]) else (np.stack(arrays), None)

    def _checked(self, index: int, sequence: Mapping[str, np.ndarray], key: str) -> np.ndarray:
        if key not in sequence:
            raise DataError(f"{self.place(index)}: there is no {key!r}")
        array, template = np.asarray(sequence[key]), self.templates[key]
        if not fits(array.shape, template.shape):
            raise DataError(f"{self.place(index)}: {key!r} has shape {array.shape}, expected {tuple(template.shape)}")
        return array if array.size else array.astype(template.dtype)
