"""What the datasets of text share: each line is encoded once, and kept in a temporary file."""

from __future__ import annotations

import array
import bisect
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from rnnframe.datasets.dataset import Dataset
from rnnframe.datasets.io.columns import ColumnBuilder, Strings
from rnnframe.datasets.io.ragged import Padded
from rnnframe.datasets.templates import label_template
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary
from rnnframe.errors import DataError

EMPTY_SIDE = "with an empty side"


class TextColumn:
    """The texts of one data key, with their labels. An empty text has only the end label."""

    def __init__(self, vocabulary: Vocabulary, encode: Callable[[str], list[int]] | None = None) -> None:
        self.vocabulary, self._encode = vocabulary, encode or vocabulary.encode
        self.texts = Strings()
        self._labels = ColumnBuilder("i")

    def append(self, text: str, path: Path | str, line: int) -> None:
        self._labels.append(self._encoded(text, path, line))
        self.texts.append(text)

    def extend(self, texts: Sequence[str], paths: Iterable[Path | str], lines: Iterable[int]) -> None:
        """Like `append` for each text, but faster. The vocabulary itself encodes them."""
        try:
            labels, lengths = self.vocabulary.encode_all(texts)
        except DataError:
            for entry in zip(texts, paths, lines, strict=True):  # This finds the line to name.
                self._encoded(*entry)
            raise
        self._labels.extend(labels, lengths.tolist())
        self.texts.extend(texts)

    def _encoded(self, text: str, path: Path | str, line: int) -> list[int]:
        try:
            return self._encode(text)
        except DataError as error:
            raise DataError(f"{path}, line {line}: {error.message}") from None

    def finish(self) -> None:
        self.labels = self._labels.finish()
        self.texts.finish()

    def text(self, index: int) -> str | None:
        return self.vocabulary.merged(self.texts[index]) or None


class TextDataset(Dataset):
    """A subclass names its vocabularies with `add_key` in `describe`, and hands its lines to `load` in `open`."""

    def add_key(self, key: str, vocabulary: Vocabulary) -> None:
        self.vocabularies[key] = vocabulary
        self.templates[key] = label_template(key, len(vocabulary))

    def encode(self, key: str, text: str) -> list[int]:
        return self.vocabularies[key].encode(text)

    def load(self, *parts: tuple[Mapping[str, Path], Iterable[tuple[int, Sequence[str]]]]) -> None:
        """Encode and store a corpus.

        Each part is a pair: the file of each data key, and the rows. A row is a line number with a text for each key.
        """
        self._paths = [next(iter(paths.values())) for paths, _ in parts]
        self._columns = {
            key: TextColumn(self.vocabularies[key], functools.partial(self.encode, key)) for key in parts[0][0]
        }
        self._lines, self._starts = array.array("i"), []
        for paths, rows in parts:
            self._starts.append(len(self._lines))
            sides = [(self._columns[key], path) for key, path in paths.items()]
            for line, texts in rows:
                self._lines.append(line)
                for (column, path), text in zip(sides, texts, strict=True):
                    column.append(text, path, line)
        if not self._lines:
            raise DataError(f"{self._paths[0]} has no sequences")
        for column in self._columns.values():
            column.finish()

    def __len__(self) -> int:
        return len(self._lines)

    def sequence(self, index: int) -> dict[str, np.ndarray]:
        return {key: column.labels[index] for key, column in self._columns.items()}

    def read(self, indices: np.ndarray, keys: Sequence[str]) -> dict[str, Padded]:
        return {key: self._sampled(key, indices, self._columns[key].labels.read(indices)) for key in keys}

    def lengths(self, key: str) -> np.ndarray:
        return self._columns[key].labels.lengths

    def text(self, index: int, key: str) -> str | None:
        return self._columns[key].text(index) if key in self._columns else None

    def unusable(self) -> Mapping[str, np.ndarray]:
        return {EMPTY_SIDE: np.any([column.texts.sizes == 0 for column in self._columns.values()], axis=0)}

    def tag(self, index: int) -> str:
        return f"line-{index}"

    def place(self, index: int) -> str:
        return f"{self._paths[bisect.bisect(self._starts, index) - 1]}, line {self._lines[index]}"

    def __str__(self) -> str:
        return f"{super().__str__()} ({self._paths[0]})" if hasattr(self, "_paths") else super().__str__()
