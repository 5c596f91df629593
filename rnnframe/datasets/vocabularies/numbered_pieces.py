"""`NumberedPieces`: SentencePiece's pieces with the ids of another file, as Marian's models have them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from rnnframe.datasets.io.files import FileName
from rnnframe.datasets.vocabularies.sentence_pieces import WORD_START, SentencePieces
from rnnframe.datasets.vocabularies.vocabulary import END, UNKNOWN, Vocabulary
from rnnframe.errors import DataError
from rnnframe.options import option

_LANGUAGE_TAG = re.compile(r">>\S+?<<")
_UNSPOKEN = (END, UNKNOWN, "<pad>")


class NumberedPieces(Vocabulary):
    """A SentencePiece model splits a text, and `vocab_file` numbers the pieces. Every sequence ends with `</s>`.

    A language tag such as `>>fra<<` at the start of a text is one label.
    """

    model_file: FileName | bytes = option(help="The SentencePiece model.")
    unknown_label: str | None = option(UNKNOWN, "Stands for what is not in the vocabulary. With None that is an error.")

    def __init__(self, given: Any = None, /, **options: Any) -> None:
        super().__init__(given, **options)
        self._pieces = SentencePieces(model_file=self.model_file)
        if END not in self.ids:
            raise DataError(f"{self.source} lacks the end label {END!r}")
        self.postfix = [self.ids[END], *self.postfix]

    def saved(self) -> dict[str, Any]:
        return super().saved() | {"model_file": self._pieces.saved()["model_file"], "seq_postfix": self.postfix[1:]}

    def tokens(self, text: str) -> list[str]:
        tag = _LANGUAGE_TAG.match(text)
        return [tag[0], *self._pieces.tokens(text[tag.end() :])] if tag else self._pieces.tokens(text)

    def spell(self, ids: Iterable[int]) -> str:
        pieces = (self.labels[label] for label in ids)
        return "".join(piece for piece in pieces if piece not in _UNSPOKEN).replace(WORD_START, " ").strip()

    def merged(self, spelt: str) -> str:
        return spelt
