"""`LabelSet`: what a scorer knows about the labels of the search that it is part of."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Protocol

from rnnframe.errors import ConfigError


class Spelling(Protocol):
    """The part of a vocabulary that the search uses."""

    @property
    def labels(self) -> Sequence[str]: ...

    @property
    def joint(self) -> str: ...

    @property
    def unknown_id(self) -> int | None: ...

    @property
    def end_ids(self) -> Iterable[int]: ...

    @property
    def postfix(self) -> Sequence[int]: ...

    def encode_result(self, text: str) -> list[int]: ...

    def decode(self, ids: Iterable[int]) -> str: ...

    def find(self, token: str) -> int | None: ...


@dataclasses.dataclass(frozen=True)
class LabelSet:
    size: int
    """The number of classes that the search chooses from, the blank and the end labels included."""
    blank: int | None = None
    """The class with which a CTC model or a transducer emits nothing."""
    ends: tuple[int, ...] = ()
    """The labels that end a hypothesis. A model with a blank usually has none."""
    start: int = 0
    """The label that the model reads before the first one."""
    spelling: Spelling | None = None

    @property
    def vocabulary(self) -> Spelling:
        """It lacks the blank if that is the last class."""
        if self.spelling is None:
            raise ConfigError("it needs the labels' names, but neither 'extern_data' nor a dataset has a vocabulary")
        return self.spelling

    def encode(self, text: str | Iterable[int]) -> list[int]:
        """The labels of a text, without the end label that the vocabulary may append. Numbers are only checked."""
        if not isinstance(text, str):
            return [self.id_of(label) for label in text]
        ids, postfix = self.vocabulary.encode_result(text), list(self.vocabulary.postfix)
        return ids[: -len(postfix)] if postfix and ids[-len(postfix) :] == postfix else ids

    def id_of(self, label: str | int) -> int:
        """A label's number, from its name or its number."""
        found = self.vocabulary.find(label) if isinstance(label, str) else label
        if found is None:
            raise ConfigError(f"{label!r} is not one of the model's labels")
        if not 0 <= found < self.size or found == self.blank:
            what = "the blank" if found == self.blank else f"not among the model's {self.size} classes"
            raise ConfigError(f"the label {label!r} is {what}")
        return int(found)
