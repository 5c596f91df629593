"""Joins datasets by the tags of their sequences."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.datasets.batching.selection import Selection
from rnnframe.datasets.composite import CompositeDataset
from rnnframe.datasets.dataset import Dataset, InputEncoder
from rnnframe.datasets.io.files import FileName, is_pickle, names_in, path_of, read_literal, read_names
from rnnframe.datasets.io.ragged import Padded
from rnnframe.datasets.model_files import ModelFiles, Texts
from rnnframe.datasets.registry import open_dataset, register_dataset, vocabulary_texts_of
from rnnframe.datasets.templates import renamed_template
from rnnframe.errors import ConfigError, DataError, unknown, warn_of_no_effect
from rnnframe.options import option

_ORDER_OPTIONS = (
    "seq_ordering",
    "partition_epoch",
    "epoch_wise_filter",
    "fixed_random_seed",
    "random_seed_offset",
    "seq_order_seq_lens_file",
    "sort_by_longest",
)
_CHOOSING_OPTIONS = ("fixed_random_subset", "seq_list_filter_file")


@register_dataset
class MetaDataset(CompositeDataset):
    """Takes each data key from one of several datasets, whose sequences match by tag."""

    datasets: Mapping[str, Any] = option(help="The datasets, by name.")
    data_map: Mapping[str, tuple[str, str]] = option(help="For each data key, a dataset's name and its key there.")
    seq_order_control_dataset: str | None = option(
        None, "The dataset whose sequences, ordering and partition count. By default the sequences of `data`."
    )
    seq_list_file: FileName | Mapping[str, FileName] | None = option(
        None, "The tags to use, one a line or pickled. If the datasets name a sequence differently, a list for each."
    )

    ignored_options = {
        **Dataset.ignored_options,
        **dict.fromkeys(("seq_lens_file", "data_dims", "data_dtypes"), "The datasets themselves tell."),
    }

    def open(self) -> None:
        self._open_parts(open_dataset)
        lead = self._parts[self._lead]
        if self.seq_list_file:
            lists = self._read_lists()
            self._indices = {name: _find(lists[name].__iter__, part) for name, part in self._parts.items()}
        else:
            chosen = lead.selection.whole().indices
            self._indices = {
                name: chosen if part is lead else _find(lambda: lead.tags_in_turn(chosen), part)
                for name, part in self._parts.items()
            }
        if self.seq_order_control_dataset:
            for name in _ORDER_OPTIONS:
                if getattr(lead, name) is not self.options()[name].default:
                    setattr(self, name, getattr(lead, name))
            self.selection = Selection(self)
        self._warn_of_unused_options(self if self.seq_list_file else lead)

    def vocabulary_texts(self) -> Mapping[str, Texts]:
        used = dict.fromkeys(name for name, _ in self.data_map.values() if name in self.datasets)
        parts = (vocabulary_texts_of(self.datasets[name], name, self.model_files.part(name)) for name in used)
        return {key: texts for part in parts for key, texts in part.items()}

    def _warn_of_unused_options(self, chooser: Dataset) -> None:
        """`chooser` is the dataset whose options choose the sequences."""
        in_force = {x: getattr(self, x) for x in ("seq_ordering", "partition_epoch", "epoch_wise_filter", "chunking")}
        in_force |= {x: getattr(chooser, x) for x in _CHOOSING_OPTIONS}
        for name, part in self._parts.items():
            unused = [x for x, value in in_force.items() if getattr(part, x) not in (None, value)]
            warn_of_no_effect(unused, f"on the part {name!r} of {self}; give it to the whole")

    def _open_parts(self, opener: Callable[[Any, str, ModelFiles], Dataset]) -> None:
        if not self.data_map:
            raise ConfigError(f"{self}: 'data_map' is empty")
        first = self.data_map.get("data") or next(iter(self.data_map.values()))
        self._lead = self.seq_order_control_dataset or first[0]
        self._parts: dict[str, Dataset] = {}
        for name in dict.fromkeys([self._lead, *(name for name, _ in self.data_map.values())]):
            if name not in self.datasets:
                raise ConfigError(f"{self}: {unknown('dataset', name, self.datasets)}")
            self._parts[name] = opener(self.datasets[name], name, self.model_files.part(name))
        for key, (name, inner) in self.data_map.items():
            self.templates[key] = renamed_template(key, self._parts[name].template(inner))
            if inner in self._parts[name].vocabularies:
                self.vocabularies[key] = self._parts[name].vocabularies[inner]

    def _read_lists(self) -> dict[str, list[str]]:
        given = self.seq_list_file or ""
        if isinstance(given, Mapping):
            lists = {name: read_names(file) for name, file in given.items()}
        elif is_pickle(path := path_of(given)) and isinstance(content := read_literal(path), Mapping):
            lists = {name: names_in(names, path) for name, names in content.items()}
        else:
            lists = dict.fromkeys(self._parts, read_names(given))
        counts = {name: len(lists.get(name, ())) for name in self._parts}
        if len(set(counts.values())) > 1:
            raise DataError(f"{given}: seq_list_file must name as many sequences for each dataset, not {counts}")
        return lists

    def __len__(self) -> int:
        return len(self._indices[self._lead])

    def sequence(self, index: int) -> dict[str, np.ndarray]:
        sequences = {name: part.sequence(int(self._indices[name][index])) for name, part in self._parts.items()}
        return {key: sequences[name][inner] for key, (name, inner) in self.data_map.items()}

    def read(self, indices: np.ndarray, keys: Sequence[str]) -> dict[str, Padded]:
        batches = {}
        for name, part in self._parts.items():
            if wanted := {self.data_map[key][1]: None for key in keys if self.data_map[key][0] == name}:
                batches[name] = part.read(self._indices[name][indices], list(wanted))
        return {key: batches[self.data_map[key][0]][self.data_map[key][1]] for key in keys}

    def lengths(self, key: str) -> np.ndarray:
        name, inner = self.data_map[key]
        return self._parts[name].lengths(inner)[self._indices[name]]

    def sorting_lengths(self) -> np.ndarray:
        if not self.seq_order_control_dataset:
            return super().sorting_lengths()
        return self._parts[self._lead].sorting_lengths()[self._indices[self._lead]]

    def tag(self, index: int) -> str:
        return self.tags_of(np.array([index]))[0]

    def tags_of(self, indices: np.ndarray) -> list[str]:
        return self._parts[self._lead].tags_of(self._indices[self._lead][indices])

    def text(self, index: int, key: str) -> str | None:
        name, inner = self.data_map[key]
        return self._parts[name].text(int(self._indices[name][index]), inner)

    def references(self, index: int, key: str) -> list[str]:
        name, inner = self.data_map[key]
        return self._parts[name].references(int(self._indices[name][index]), inner)

    def unusable(self) -> Mapping[str, np.ndarray]:
        return {
            f"{reason} in {name!r}": mask[self._indices[name]]
            for name, part in self._parts.items()
            for reason, mask in part.unusable().items()
        }

    def at_epoch(self, epoch: int, seed: int = 0, training: bool = False) -> Dataset:
        changed = copy.copy(self)
        changed._parts = {name: part.at_epoch(epoch, seed, training) for name, part in self._parts.items()}
        return changed

    def input_encoder(self) -> InputEncoder:
        name, inner = self.data_map.get("data", ("", ""))
        return self._parts[name].input_encoder() if inner == "data" else super().input_encoder()


def _find(tags: Callable[[], Iterable[str]], dataset: Dataset) -> np.ndarray:
    """The index of each tag in `dataset`. Hashes are compared, because the tags would take ten times the memory."""
    wanted, present = (np.fromiter(map(hash, each), np.int64) for each in (tags(), dataset.tags()))
    if np.array_equal(wanted, present):
        return np.arange(len(wanted))
    order = np.argsort(present)
    first, end = (np.searchsorted(present[order], wanted, side) for side in ("left", "right"))
    if (wrong := end - first != 1).any():
        position = int(wrong.argmax())
        tag = next(itertools.islice(tags(), position, None))
        count = end[position] - first[position] or "no"
        raise DataError(f"{dataset} has {count} sequences with the tag {tag!r}; its first tag is {dataset.tag(0)!r}")
    return order[first]
