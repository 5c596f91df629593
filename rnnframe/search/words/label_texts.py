"""`LabelTexts`: what each label adds to the text, and so which words the labels can spell."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

import numpy as np

from rnnframe.datasets.vocabularies.vocabulary import spellings_of
from rnnframe.search.labels import LabelSet, Spelling

SEPARATORS = (" ", "<space>", "<SPACE>", "|", "▁", "_")
"""The names that lists of characters give to the space."""
WORD_START = "▁"
SPECIAL = re.compile(r"<.+>|\[.+\]|UNK")
"""The names of labels and words such as `<unk>` and `[noise]`."""

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_VISIBLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF_LETTER = {chr(byte): byte for byte in _VISIBLE_BYTES} | {
    chr(0x100 + number): byte for number, byte in enumerate(sorted({*range(0x100)} - {*_VISIBLE_BYTES}))
}
"""The names of byte-level BPE write a visible byte as its Latin-1 letter, and the others as the letters after those."""


class LabelTexts:
    """A label adds a text, and may end a word before or after it. Texts are UTF-8, as a label may be a single byte."""

    def __init__(self, names: Sequence[str], pieces: Sequence[bytes]) -> None:
        """A piece is a label's text, with a space on a side on which it ends a word."""
        self.names, self.pieces = list(names), list(pieces)
        self.texts = [piece.strip(b" ") for piece in pieces]
        self.has_text = np.array([bool(text) for text in self.texts])
        self.breaks_before = np.array([piece.startswith(b" ") for piece in pieces])
        self.breaks_after = np.array([piece.endswith(b" ") for piece in pieces]) & self.has_text
        self.spans_words = np.array([b" " in text for text in self.texts]) | (self.breaks_before & self.breaks_after)
        """Whether a label ends more than one word."""
        self._known = {piece for piece, spans in zip(pieces, self.spans_words, strict=True) if not spans}
        self._longest = max(map(len, pieces))
        texts = (text.decode(errors="ignore") for text in self.texts)
        self._letters = {letter for text in texts if not SPECIAL.fullmatch(text) for letter in text}
        self.has_upper, self.has_lower = (any(map(test, self._letters)) for test in (str.isupper, str.islower))
        self._may_start_bare = b" " in self._known or not self.breaks_before.any()
        self._may_end_bare = b" " in self._known or not self.breaks_after.any() or bool(self.breaks_before.any())
        self._anywhere = {letter for letter in self._letters if self._can_stand_anywhere(letter.encode())}

    @staticmethod
    @functools.lru_cache(8)
    def of(labels: LabelSet) -> LabelTexts:
        vocabulary = labels.vocabulary
        # The classes may be more than the vocabulary's labels.
        names, pieces = [*vocabulary.labels, *[""] * labels.size], [*_pieces(labels), *[b""] * labels.size]
        silent = {*vocabulary.end_ids, *labels.ends, labels.blank}
        return LabelTexts(names[: labels.size], [b"" if x in silent else pieces[x] for x in range(labels.size)])

    @functools.cached_property
    def separates_words(self) -> bool:
        return bool(self.breaks_before.any() or self.breaks_after.any())

    @functools.cached_property
    def is_whole_words(self) -> bool:
        """Whether each label stands alone in the text, as words and phones do."""
        return bool((self.breaks_after == self.has_text).all())

    @functools.cached_property
    def spaced(self) -> LabelTexts:
        """If the labels do not separate words, as in Chinese, the same labels with each as a word of its own."""
        return self if self.separates_words else LabelTexts(self.names, [x and x + b" " for x in self.pieces])

    def marks_words(self, label: int) -> bool:
        """Whether the label's name says where words begin or end, so that it is no word itself."""
        return bool(self.pieces[label]) and self.names[label].encode() != self.texts[label]

    def recased(self, text: str) -> str:
        """The text in the letter case of the labels, if they have only one."""
        if self.has_upper == self.has_lower or SPECIAL.fullmatch(text):
            return text
        return text.upper() if self.has_upper else text.lower()

    def forms(self, text: str) -> list[bytes]:
        """Those Unicode-equivalent forms of a word or phrase that the labels can spell."""
        forms = [text] if text.isascii() else dict.fromkeys([text, *spellings_of(text)])
        return [form.encode() for form in forms if all(map(self._can_spell, form.split(" ")))]

    def problem_with(self, text: str) -> str:
        """Why the labels cannot spell a word or phrase."""
        letters = self.recased(text).replace(" ", "")
        lacking = next((letter for letter in letters if letter not in self._letters), None)
        return f"the model's labels cannot spell {text!r:.80}" + (f": none has {lacking!r}" if lacking else "")

    def _can_stand_anywhere(self, letter: bytes) -> bool:
        starts = self._may_start_bare or b" " + letter in self._known
        return letter in self._known and starts and (self._may_end_bare or letter + b" " in self._known)

    def _can_spell(self, word: str) -> bool:
        if self._anywhere.issuperset(word):
            return True
        text = f" {word} ".encode(errors="backslashreplace")
        reached = {0, 1} if self._may_start_bare else {0}
        for start in range(len(text)):
            if start in reached:
                ends = range(start + 1, min(start + self._longest, len(text)) + 1)
                reached.update(end for end in ends if text[start:end] in self._known)
        return len(text) in reached or (self._may_end_bare and len(text) - 1 in reached)


def _pieces(labels: LabelSet) -> list[bytes]:
    vocabulary = labels.vocabulary
    names = vocabulary.labels
    texts = _between_letters(vocabulary) or _by_names(names)
    if not any(" " in text for text in texts):
        usable = [name for label, name in enumerate(names) if label != labels.blank]
        separator = next((name for name in SEPARATORS if name in usable), None)
        texts = [" " if name == separator else text for name, text in zip(names, texts, strict=True)]
    if vocabulary.unknown_id is not None and texts[vocabulary.unknown_id].startswith(" "):
        texts[vocabulary.unknown_id] = " " + names[vocabulary.unknown_id].strip()  # SentencePiece writes " ⁇ ".
    return [re.sub(rb"\s+", b" ", _as_bytes(name, text)) for name, text in zip(names, texts, strict=True)]


def _between_letters(vocabulary: Spelling) -> list[str] | None:
    """What the vocabulary writes for each label between two letters, if it has a letter that joins its neighbours."""
    decode, labels = vocabulary.decode, range(len(vocabulary.labels))
    for letter in labels:
        left = decode([letter])
        right = decode([letter, letter])[len(left) :]
        if right.isalnum() and left.endswith(right):
            texts = (decode([letter, label, letter]) for label in labels)
            # An accent may merge with the letter before it.
            return [x[len(left) : -len(right)] if x.startswith(left) else decode([i]) for i, x in enumerate(texts)]
    return None


def _by_names(names: Sequence[str]) -> list[str]:
    """The texts of a plain list of labels, which the vocabulary only joins with spaces."""
    if any(name.startswith(WORD_START) for name in names):
        return [name.replace(WORD_START, " ") for name in names]
    if any(x in SEPARATORS for x in names) and all(len(x) == 1 or SPECIAL.fullmatch(x) for x in names):
        return list(names)
    return [name + " " for name in names]


def _as_bytes(name: str, text: str) -> bytes:
    """A label that holds only a part of a character is decoded as U+FFFD, so its name must tell its bytes."""
    if byte := _BYTE.fullmatch(name):
        return bytes.fromhex(byte[1])
    if "\ufffd" in text and all(letter in _BYTE_OF_LETTER for letter in name):
        return bytes(_BYTE_OF_LETTER[letter] for letter in name)
    return text.encode(errors="backslashreplace")
