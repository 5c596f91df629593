"""What datasets derive from the training corpus, such as vocabularies. It is stored beside the checkpoints."""

from __future__ import annotations

import copy
import functools
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rnnframe.datasets.io.files import opened
from rnnframe.storage import write_whole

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
        return part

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

    def store(self, model: str) -> None:
        """Write every file that has been asked for, as `<model>.<name>`."""
        for key, content in self._contents.items():
            write_whole(f"{model}.{key}", content)
