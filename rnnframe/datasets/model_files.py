"""What datasets derive from the training corpus, such as vocabularies. It is stored beside the checkpoints."""

from __future__ import annotations

import copy
import functools
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from rnnframe.datasets.io.files import opened
from rnnframe.storage import write_whole

SHARED_KEY = "shared"
"""Stands for both data keys in the name of a vocabulary that they share."""
Texts = Callable[[], Iterable[str]]
"""Reads the texts that a vocabulary is built from."""

log = logging.getLogger(__name__)


class ModelFiles:
    """Shared by the datasets of one model, so that all of them use the training set's vocabularies.

    `stored_with` is the `model` setting of a trained model, whose stored files take precedence. Any other file comes
    from `describe_training`, which opens the training dataset with the `ModelFiles` that it is given. With neither
    argument, a dataset derives everything from its own corpus.
    """

    def __init__(
        self, stored_with: str | None = None, describe_training: Callable[[ModelFiles], object] | None = None
    ) -> None:
        self.known_vocabularies: Mapping[str, Any] = {}
        self.known_encoder: object = None
        self._stored_with = stored_with
        self._contents: dict[str, bytes] = {}
        self._prefix = ""
        self.renamed: Callable[[str], str] = str
        """Gives the model's name for a data key of the dataset."""
        self.pooled_texts: Mapping[str, Texts] | None = None
        """In a mix of corpora, the texts of all parts by `full_key`."""
        self._derives = stored_with is None and describe_training is None
        self._derive_all = functools.cache(lambda: describe_training and describe_training(self._deriving()))

    def _deriving(self) -> ModelFiles:
        deriving = copy.copy(self)  # A shallow copy shares `_contents` with this object.
        deriving._derives = True
        return deriving

    def part(self, name: str) -> ModelFiles:
        """The files of a nested dataset, whose names get `name` as a prefix."""
        part = copy.copy(self)
        part._prefix = f"{self._prefix}{name}."
        part.known_vocabularies, part.known_encoder = {}, None  # Its data keys are not the model's.
        part.renamed = str
        return part

    def renaming(self, names: Mapping[str, str], part: str) -> ModelFiles:
        """The files of a part of a mix, whose data keys have other `names` in the whole, or none."""
        renaming = copy.copy(self)
        renaming.renamed = lambda key: self.renamed(names.get(key, key if key == SHARED_KEY else f"{part}.{key}"))
        return renaming

    def pooling(self, texts: Mapping[str, Texts]) -> ModelFiles:
        """The files of the parts of a mix, which build their vocabularies from these texts of them all."""
        pooling = copy.copy(self)
        pooling.pooled_texts = {**texts, **(self.pooled_texts or {})}
        return pooling

    def full_key(self, key: str) -> str:
        """What the files of a data key's vocabulary are named after."""
        return self._prefix + self.renamed(key)

    def get(self, name: str, derive: Callable[[], bytes]) -> bytes | None:
        """The content of a file. `derive` is called only for the training dataset."""
        key = self._prefix + name
        if key not in self._contents:
            if self._stored_with and Path(self.place(name)).exists():
                with opened(self.place(name)) as file:
                    self._contents[key] = file.read()
            elif self._derives:
                self._contents[key] = derive()
                if self._stored_with:
                    log.warning(
                        "%s is missing, so it is built again from the training data. If that has changed since the "
                        "model was trained, the results are wrong",
                        self.place(name),
                    )
            else:
                self._derive_all()
        return self._contents.get(key)

    def offer(self, name: str, content: bytes) -> None:
        """Keep a file that this dataset does not need itself, if it is the training dataset."""
        if self._derives:
            self._contents.setdefault(self._prefix + name, content)

    def is_stored(self, name: str) -> bool:
        return self._prefix + name in self._contents or bool(self._stored_with and Path(self.place(name)).exists())

    def place(self, name: str) -> str:
        return f"{self._stored_with or '<model>'}.{self._prefix}{name}"

    @property
    def contents(self) -> Mapping[str, bytes]:
        """Every file that has been asked for, by name."""
        return dict(self._contents)

    def adopt(self, contents: Mapping[str, bytes], vocabularies: Mapping[str, Any], encoder: object) -> None:
        """Have datasets take a loaded model's files, its vocabularies by data key and its features as their own."""
        self.known_vocabularies, self.known_encoder = vocabularies, encoder
        self._contents.update(contents)

    def knowing(self, vocabularies: Mapping[str, Any], encoder: object) -> ModelFiles:
        """The same files, for a dataset that takes these vocabularies and features as its own."""
        knowing = copy.copy(self)
        knowing.known_vocabularies, knowing.known_encoder = vocabularies, encoder
        return knowing

    def store(self, model: str) -> None:
        """Write every file that has been asked for, as `<model>.<name>`."""
        for key, content in self._contents.items():
            write_whole(f"{model}.{key}", content)
