"""Datasets whose sequences each come from one of several corpora."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.datasets.batching.mixing import MixedSelection
from rnnframe.datasets.composite import CompositeDataset
from rnnframe.datasets.dataset import Dataset, InputEncoder
from rnnframe.datasets.io.ragged import Padded, by_part, merged
from rnnframe.datasets.model_files import ModelFiles, Texts
from rnnframe.datasets.registry import open_dataset, register_dataset, vocabulary_texts_of
from rnnframe.datasets.templates import describe, empty_batch, has_time, renamed_template
from rnnframe.errors import ConfigError, DataError, unknown, warn_of_no_effect
from rnnframe.options import option

_ORDER_OPTIONS = ("seq_ordering", "partition_epoch", "epoch_wise_filter", "weights", "temperature", "sampling_sizes")


class MixedDataset(CompositeDataset):
    """Numbers the sequences of its parts one after the other. A subclass names the parts, and may weight them."""

    selection_class = MixedSelection

    def specs(self) -> Mapping[str, Any]:
        """The parts in their order, by name."""
        raise NotImplementedError

    def renamed_keys(self, name: str) -> Mapping[str, str] | None:
        """The data keys to take from a part, each with its name in the whole. With None all keep their names."""
        return None

    def epoch_sizes(self) -> Sequence[int] | None:
        """How many sequences to take from each part in an epoch, if not all."""
        return None

    def shares(self, sizes: np.ndarray) -> np.ndarray | None:
        """The share of each part in a pass, if the parts are weighted. `sizes` are their numbers of sequences."""
        return None

    def open(self) -> None:
        self._open_parts(open_dataset)
        self.starts = np.cumsum([0, *map(len, self.parts)])[:-1]
        self._tags_clash = functools.cache(functools.partial(_share_tags, self.parts))
        for part in self.parts:
            warn_of_no_effect(part.given_options & {"chunking", "min_chunk_size"}, f"on {part}; give it to {self}")

    def vocabulary_texts(self) -> Mapping[str, Texts]:
        found: dict[str, list[Texts]] = {}
        for name, spec in self.specs().items():
            for key, texts in vocabulary_texts_of(spec, name, self._files_of(name, self.model_files)).items():
                found.setdefault(key, []).append(texts)
        return {key: functools.partial(_chained, each) for key, each in found.items()}

    def _files_of(self, name: str, files: ModelFiles) -> ModelFiles:
        renamed = self.renamed_keys(name)
        return files if renamed is None else files.renaming(renamed, name)

    def _open_parts(self, opener: Callable[[Any, str, ModelFiles], Dataset]) -> None:
        if not self.specs():
            raise ConfigError(f"{self}: 'datasets' is empty")
        files = self.model_files.pooling(self.vocabulary_texts())
        self._names = list(self.specs())
        self.parts = [opener(spec, name, self._files_of(name, files)) for name, spec in self.specs().items()]
        self._inner_keys: list[dict[str, str]] = []
        for name, part in zip(self._names, self.parts, strict=True):
            renamed = self.renamed_keys(name)
            if renamed is None and part.templates.keys() != self.parts[0].templates.keys():
                first = self.parts[0]
                raise DataError(
                    f"{self}: {part} has the keys {[*part.templates]}, but {first} has {[*first.templates]}"
                )
            pairs = {key: key for key in part.templates} if renamed is None else renamed
            self._inner_keys.append({key: inner for inner, key in pairs.items()})
            for inner, key in pairs.items():
                self._add_key(key, part, inner)

    def _add_key(self, key: str, part: Dataset, inner: str) -> None:
        found = renamed_template(key, part.template(inner))
        known = self.templates.setdefault(key, found)
        first = next(each for each, keys in zip(self.parts, self._inner_keys, strict=False) if key in keys)
        if (found.shape, found.sparse) != (known.shape, known.sparse):
            raise DataError(f"{self}: {key!r} holds {describe(found)} in {part}, but {describe(known)} in {first}")
        vocabulary = part.vocabularies.get(inner)
        differs = vocabulary is not None and self.vocabularies.setdefault(key, vocabulary).ids != vocabulary.ids
        if differs or found.dim != known.dim:
            raise DataError(
                f"{self}: {part} has other labels for {key!r} than {first} ({found.dim} and {known.dim}); give all "
                "parts the same vocabulary options, and give them as dicts if the vocabulary is to be built"
            )

    def __len__(self) -> int:
        return int(self.starts[-1]) + len(self.parts[-1])

    def sequence(self, index: int) -> dict[str, np.ndarray]:
        return self._read_one(index)

    def read(self, indices: np.ndarray, keys: Sequence[str]) -> dict[str, Padded]:
        pieces: dict[str, list[Any]] = {key: [] for key in keys}
        for number, rows, own in by_part(self.starts, indices):
            inner = self._inner_keys[number]
            batch = self.parts[number].read(own, [inner[key] for key in keys if key in inner])
            for key in keys:
                piece = batch[inner[key]] if key in inner else empty_batch(self.templates[key], len(rows))
                pieces[key].append((rows, piece))
        return {key: merged(each) if has_time(self.templates[key]) else _stacked(each) for key, each in pieces.items()}

    def lengths(self, key: str) -> np.ndarray:
        missing = 0 if has_time(self.templates[key]) else 1
        return np.concatenate(
            [
                part.lengths(inner[key]) if key in inner else np.full(len(part), missing, np.int32)
                for part, inner in zip(self.parts, self._inner_keys, strict=True)
            ]
        )

    def sorting_lengths(self) -> np.ndarray:
        """Parts that measure their sequences in different ways are compared by the lengths of their inputs."""
        are_alike = len({type(part).sorting_lengths for part in self.parts}) == 1
        return np.concatenate([x.sorting_lengths() if are_alike else Dataset.sorting_lengths(x) for x in self.parts])

    def tag(self, index: int) -> str:
        return self.tags_of(np.array([index]))[0]

    def tags_of(self, indices: np.ndarray) -> list[str]:
        tags = np.empty(len(indices), object)
        for number, rows, own in by_part(self.starts, indices):
            prefix = f"{self._names[number]}/" if self._tags_clash() else ""
            tags[rows] = [prefix + tag for tag in self.parts[number].tags_of(own)]
        return tags.tolist()

    def place(self, index: int) -> str:
        part, own, _ = self._locate(index)
        return part.place(own)

    def text(self, index: int, key: str) -> str | None:
        part, own, inner = self._locate(index)
        return part.text(own, inner[key]) if key in inner else None

    def references(self, index: int, key: str) -> list[str]:
        part, own, inner = self._locate(index)
        return part.references(own, inner[key]) if key in inner else []

    def unusable(self) -> Mapping[str, np.ndarray]:
        masks: dict[str, np.ndarray] = {}
        for part, start in zip(self.parts, self.starts, strict=True):
            for reason, mask in part.unusable().items():
                masks.setdefault(reason, np.zeros(len(self), bool))[start : start + len(mask)] = mask
        return masks

    def at_epoch(self, epoch: int, seed: int = 0, training: bool = False) -> Dataset:
        changed = copy.copy(self)
        changed.parts = [x.at_epoch(epoch, self.part_seed(n, seed), training) for n, x in enumerate(self.parts)]
        changed._training_seed = self.seed_at(epoch, seed) if training else None
        return changed

    def part_seed(self, number: int, seed: int) -> int:
        """A part without a `random_seed_offset` takes that of the whole."""
        return seed + (self.random_seed_offset or 0) * (self.parts[number].random_seed_offset is None)

    def input_encoder(self) -> InputEncoder:
        for part, inner in zip(self.parts, self._inner_keys, strict=True):
            if inner.get("data") == "data":
                return part.input_encoder()
        return super().input_encoder()

    def _locate(self, index: int) -> tuple[Dataset, int, Mapping[str, str]]:
        number = int(np.searchsorted(self.starts, index, "right")) - 1
        return self.parts[number], index - int(self.starts[number]), self._inner_keys[number]


def _chained(texts: Sequence[Texts]) -> Iterator[str]:
    return itertools.chain.from_iterable(each() for each in texts)


def _stacked(pieces: Sequence[tuple[np.ndarray, Padded]]) -> Padded:
    order = np.argsort(np.concatenate([rows for rows, _ in pieces]))
    return np.concatenate([values for _, (values, _) in pieces])[order], None


def _share_tags(parts: Sequence[Dataset]) -> bool:
    hashes = np.concatenate([np.unique(np.fromiter(map(hash, part.tags()), np.int64)) for part in parts])
    return len(np.unique(hashes)) < len(hashes)


@register_dataset
class ConcatDataset(MixedDataset):
    """Several datasets with the same data keys, as one."""

    datasets: list[Any] = option(help="The datasets, in order.")

    def specs(self) -> Mapping[str, Any]:
        return {f"part{number}": spec for number, spec in enumerate(self.datasets, 1)}


@register_dataset
class CombinedDataset(MixedDataset):
    """Mixes datasets. `seq_ordering` may also be `interleave` or `random_dataset`, which keep each one's order."""

    datasets: Mapping[str, Any] = option(help="The datasets, by name.")
    data_map: Mapping[tuple[str, str], str] | None = option(
        None, "`{(dataset, its key): key}`. A key that a dataset lacks is empty. By default all keep their names."
    )
    weights: Mapping[str, float] | None = option(
        None, "By name, each dataset's share of the sequences in training. Only their ratios count.", minimum=0
    )
    temperature: float | None = option(
        None, "In their place: shares follow each size to the power of 1 / temperature.", minimum=0.01
    )
    sampling_sizes: int | Mapping[str, int] | None = option(
        None, "In their place: the sequences that an epoch takes from each dataset, maybe by name.", minimum=0
    )

    ignored_options = {
        **Dataset.ignored_options,
        **dict.fromkeys(("data_dims", "data_dtypes"), "The datasets themselves tell."),
    }
    refused_options = {"interleave_gumbel_scale": "for random turns, set seq_ordering to 'random_dataset'"}

    def specs(self) -> Mapping[str, Any]:
        return dict(sorted(self.datasets.items()))

    def renamed_keys(self, name: str) -> Mapping[str, str] | None:
        if self.data_map is None:
            return None
        return {inner: key for (part, inner), key in self.data_map.items() if part == name}

    def epoch_sizes(self) -> Sequence[int] | None:
        if (sizes := self.sampling_sizes) is None:
            return None
        return [sizes[name] if isinstance(sizes, Mapping) else sizes for name in self._names]

    def shares(self, sizes: np.ndarray) -> np.ndarray | None:
        if self._training_seed is None or not (self.weights or self.temperature):
            return None
        if self.weights:
            weights = np.array([self.weights[name] for name in self._names], float)
        else:
            weights = (sizes / sizes.max()) ** (1 / (self.temperature or 1))
        return weights / weights.sum()

    def open(self) -> None:
        super().open()
        for part in self.parts if self.weights or self.temperature else ():
            warn_of_no_effect(
                part.given_options & set(_ORDER_OPTIONS), f"on {part} in a weighted mix; give it to {self}"
            )

    def _open_parts(self, opener: Callable[[Any, str, ModelFiles], Dataset]) -> None:
        given = [name for name in ("weights", "temperature", "sampling_sizes") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ConfigError(f"{self}: give either {given[0]!r} or {given[1]!r}")
        mapped = None if self.data_map is None else dict.fromkeys(part for part, _ in self.data_map)
        for name, named in (("data_map", mapped), ("weights", self.weights), ("sampling_sizes", self.sampling_sizes)):
            if isinstance(named, Mapping):
                for part in named.keys() - self.datasets.keys():
                    raise ConfigError(f"{self}: {name}: {unknown('dataset', part, self.datasets)}")
                for part in sorted(self.datasets.keys() - named.keys()):
                    raise ConfigError(f"{self}: {name!r} has no entry for the dataset {part!r}")
        if self.weights and not 0 < sum(self.weights.values()) < np.inf:
            raise ConfigError(f"{self}: 'weights' must be finite, and not all 0")
        for part in self.datasets:
            if len(keys := list((self.renamed_keys(part) or {}).values())) > len(set(keys)):
                raise ConfigError(f"{self}: 'data_map' gives two keys of {part!r} the same name")
        super()._open_parts(opener)
