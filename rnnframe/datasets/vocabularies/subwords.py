"""Vocabularies that split words into pieces."""

from __future__ import annotations

import functools
import io
import itertools
import logging
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from rnnframe.datasets.io.files import FileName, opened, path_of, read_lines
from rnnframe.datasets.io.optional_packages import needed
from rnnframe.datasets.savable import SavedFile
from rnnframe.datasets.vocabularies.sampling import merged_with_dropout, unigram_sample
from rnnframe.datasets.vocabularies.vocabulary import END, UNKNOWN, Vocabulary, composed, spellings_of
from rnnframe.errors import ConfigError, DataError, warn_of_no_effect
from rnnframe.options import option

WORDS_REMEMBERED = 1 << 16
MOST_SENTENCES_LEARNT_FROM = 1_000_000
_WORD_END, _WORD_START = "</w>", "▁"
_BYTE_VALUES = 256

log = logging.getLogger(__name__)


class BytePairEncoding(Vocabulary):
    """Byte-pair encoding as in subword-nmt and fastBPE: every piece but a word's last ends in `@@`."""

    bpe_file: FileName = option(help="The merges, a pair a line, the most frequent first.")
    protected_symbols: list[str] = option([], "Words that are never split, such as `<2fr>`. Each must be a label.")
    dropout: float = option(0.0, "BPE-dropout: the chance that training skips a merge.", minimum=0, maximum=1)

    def __init__(self, given: Any = None, /, **options: Any) -> None:
        super().__init__(given, **options)
        self.is_random = self.dropout > 0
        self.check_labels(self.protected_symbols)

    def _entries(self) -> dict[str, int]:
        merges, self._end_is_attached = read_merges(path_of(self.bpe_file))
        self._ranks = {pair: rank for rank, pair in enumerate(merges)}
        self._parts = {left + right: (left, right) for left, right in reversed(self._ranks)}
        self._pieces = functools.lru_cache(WORDS_REMEMBERED)(self._split)
        return super()._entries()

    def saved(self) -> dict[str, Any]:
        lines = [f"#version: {0.2 if self._end_is_attached else 0.1}", *map(" ".join, self._ranks)]
        return super().saved() | {"bpe_file": SavedFile("merges.txt", "\n".join([*lines, ""]).encode())}

    def tokens(self, text: str) -> list[str]:
        """As in RETURNN, a category such as `$number` stays whole, and so do the words of a `{ ... }` after it."""
        pieces: list[str] = []
        after_category = in_braces = False
        for word in text.split():
            in_braces = in_braces or (after_category and word[0] == "{")
            after_category = word[0] == "$" and len(word) > 1
            pieces += [word] if after_category or in_braces else self._pieces(word)
            in_braces = in_braces and word != "}"
        return pieces

    def sampled(self, ids: Sequence[int], generator: random.Random) -> list[int]:
        """A word keeps its pieces if the new ones are not all labels."""
        end = len(ids) - len(self.postfix)
        result: list[int] = []
        start = 0
        for place in range(1, end + 1):
            if place == end or not self.labels[ids[place - 1]].endswith("@@"):
                result += self._sampled_word(ids[start:place], generator)
                start = place
        return [*result, *ids[end:]]

    def _sampled_word(self, ids: Sequence[int], generator: random.Random) -> Sequence[int]:
        word = self.merged(self.spell(ids))
        is_whole = word in self.protected_symbols or word.startswith("$") or self.end_ids.intersection(ids)
        if is_whole or not word or self.unknown_id in ids:
            return ids
        symbols = merged_with_dropout(self._letters(word), lambda *pair: self._ranks.get(pair), self.dropout, generator)
        pieces = self._as_labels(symbols)
        return [self.ids[piece] for piece in pieces] if all(piece in self.ids for piece in pieces) else ids

    def _split(self, word: str) -> list[str]:
        if word in self.protected_symbols:
            return [word]
        pieces = self._known_pieces(word)
        if word.isascii() or all(piece in self.ids for piece in pieces):
            return pieces
        spellings = [pieces, *map(self._known_pieces, spellings_of(word))]
        return min(spellings, key=lambda each: sum(self.find(piece) is None for piece in each))

    def _letters(self, word: str) -> list[str]:
        return [*word[:-1], word[-1] + _WORD_END] if self._end_is_attached else [*word, _WORD_END]

    def _known_pieces(self, word: str) -> list[str]:
        symbols = self._letters(word)
        while pairs := [pair for pair in itertools.pairwise(symbols) if pair in self._ranks]:
            symbols = _merged(symbols, min(pairs, key=self._ranks.__getitem__))
        return self._as_labels(symbols)

    def _as_labels(self, symbols: list[str]) -> list[str]:
        if symbols[-1] == _WORD_END:
            symbols.pop()
        *inner, last = symbols
        pieces = [piece for symbol in inner for piece in self._unmerged(symbol, False)]
        return pieces + self._unmerged(last.removesuffix(_WORD_END), True)

    def _unmerged(self, symbol: str, is_last: bool) -> list[str]:
        """The pieces of a symbol. One that the vocabulary lacks is split into the parts that it was merged from."""
        piece = symbol if is_last else symbol + "@@"
        parts = self._parts.get(symbol + _WORD_END if is_last else symbol)
        if piece in self.ids or parts is None:
            return [piece]
        return self._unmerged(parts[0], False) + self._unmerged(parts[1].removesuffix(_WORD_END), is_last)


def read_merges(path: Path) -> tuple[list[tuple[str, str]], bool]:
    """The distinct merges of a codes file, and whether `</w>` is attached to a word's last letter before any merge.

    That is so in subword-nmt's version 0.2, and in fastBPE, which writes counts and no version.
    """
    merges: dict[tuple[str, str], None] = {}
    version, has_counts = None, False
    for number, line in enumerate(read_lines(path), 1):
        symbols = re.findall(r"[^ \t]+", line)  # A no-break space may be a symbol.
        if not merges and (match := re.match(r"\s*#\s*version:\s*([\d.]*)", line, re.IGNORECASE)):
            version = match[1]
        elif len(symbols) == 2 or (len(symbols) == 3 and symbols[2].isdecimal()):
            merges[symbols[0], symbols[1]] = None
            has_counts = len(symbols) == 3
        elif line.strip():
            raise DataError(f"{path}, line {number}: expected two symbols to merge, found {line!r}")
    if not merges:
        raise DataError(f"{path} holds no merges")
    word_ends = {right for _, right in merges if right.endswith(_WORD_END)}
    if not word_ends and any(left.startswith(("Ġ", "▁")) or right.startswith("##") for left, right in merges):
        raise DataError(f"{path} holds the merges of a Hugging Face tokenizer, not those of subword-nmt or fastBPE")
    if version is not None:
        return list(merges), version not in ("0.1", "0.1.0")
    is_attached = _WORD_END not in word_ends and (has_counts or bool(word_ends))
    if is_attached and not has_counts:
        log.warning("%s names no version, and is read as 0.2; subword-nmt and RETURNN would take it as 0.1", path)
    return list(merges), is_attached


def _merged(symbols: Sequence[str], pair: tuple[str, str]) -> list[str]:
    merged: list[str] = []
    for symbol in symbols:
        if merged and (merged[-1], symbol) == pair:
            merged[-1] += symbol
        else:
            merged.append(symbol)
    return merged


class SentencePieces(Vocabulary):
    """The pieces of a SentencePiece model."""

    model_file: FileName | bytes = option(help="The model.")
    add_bos: bool = option(False, "Begin every sequence with the model's start label.")
    add_eos: bool = option(False, "End every sequence with the model's end label.")
    enable_sampling: bool = option(False, "Training draws each sequence's pieces anew in every epoch.")
    alpha: float = option(
        0.1,
        "For sampling: a BPE model's dropout, or the power of a unigram model's probabilities.",
        minimum=0,
        maximum=1,
    )
    nbest_size: Literal[-1] = option(-1, "Sampling draws from all ways to split a text.")

    vocab_file = vocab_numbers = None
    labels: list[str] = []
    unknown_label = None

    def __init__(self, given: Any = None, /, **options: Any) -> None:
        super().__init__(given, **options)
        self.unknown_id = self._model.unk_id()
        for name, label in (("add_bos", self._model.bos_id()), ("add_eos", self._model.eos_id())):
            if getattr(self, name) and label < 0:
                raise ConfigError(f"{name} is set, but {self.source} has no such label")
        self._prefix = [self._model.bos_id()] * self.add_bos
        self.postfix = [self._model.eos_id()] * self.add_eos + self.postfix
        self.end_ids |= {self._model.eos_id()}
        self.is_random = self.enable_sampling
        if self.enable_sampling:
            self._read_scores()
        else:
            warn_of_no_effect(self.given_options & {"alpha", "nbest_size"}, "without 'enable_sampling'")

    def _read_scores(self) -> None:
        """The library's own sampling keeps a random state for each thread, which a resumed run could not restore."""
        model = needed("sentencepiece.sentencepiece_model_pb2", "subwords").ModelProto()
        model.ParseFromString(self._model.serialized_model_proto())
        spec = model.trainer_spec
        if spec.model_type not in (spec.BPE, spec.UNIGRAM):
            raise ConfigError(f"'enable_sampling' needs a BPE or unigram model, which {self.source} is not")
        self._is_bpe = spec.model_type == spec.BPE
        self._scores = {each.piece: each.score for each in model.pieces if each.type == each.NORMAL}
        self._longest = max(map(len, self._scores), default=1)
        self._words_are_apart = not any(_WORD_START in piece[1:] for piece in self._scores)

    def sampled(self, ids: Sequence[int], generator: random.Random) -> list[int]:
        result: list[int] = []
        for is_plain, run in itertools.groupby(ids, lambda label: self.labels[label] in self._scores):
            for word in self._words(run) if is_plain else [list(run)]:
                pieces = self._sampled_pieces("".join(self.labels[x] for x in word), generator) if is_plain else None
                result += [self.ids[x] for x in pieces] if pieces and all(x in self._scores for x in pieces) else word
        return result

    def _words(self, ids: Iterable[int]) -> Iterator[list[int]]:
        word: list[int] = []
        for label in ids:
            if word and self._words_are_apart and self.labels[label].startswith(_WORD_START):
                yield word
                word = []
            word.append(label)
        yield word

    def _sampled_pieces(self, word: str, generator: random.Random) -> list[str] | None:
        def rank(left: str, right: str) -> float | None:
            score = self._scores.get(left + right)
            return None if score is None else -score

        if self._is_bpe:
            return merged_with_dropout(list(word), rank, self.alpha, generator)
        return unigram_sample(word, self._scores, self._longest, self.alpha, generator)

    def _entries(self) -> dict[str, int]:
        content = self.model_file
        if not isinstance(content, bytes):
            self.source = str(path_of(content))
            with opened(content) as file:
                content = file.read()
        self._model = needed("sentencepiece", "subwords").SentencePieceProcessor()
        try:
            self._model.load_from_serialized_proto(content)
        except RuntimeError:
            raise DataError(f"{self.source} is no SentencePiece model") from None
        self.labels = self._model.id_to_piece(list(range(self._model.get_piece_size())))
        return {label: number for number, label in enumerate(self.labels)}

    def saved(self) -> dict[str, Any]:
        model = SavedFile("sentencepiece.model", self._model.serialized_model_proto())
        return super().saved() | {"model_file": model, "seq_postfix": self.postfix[self.add_eos :]}

    def encode(self, text: str) -> list[int]:
        ids = self._model.encode(text)
        if self.unknown_id in ids or composed(text) != text:
            spellings = [self._model.encode(each) for each in (*spellings_of(text), text)]
            ids = min(spellings, key=lambda each: each.count(self.unknown_id))
        return self._prefix + ids + self.postfix

    def tokens(self, text: str) -> list[str]:
        return self._model.encode(composed(text), out_type=str)

    def spell(self, ids: Iterable[int]) -> str:
        return self._model.decode([int(label) for label in ids])

    def merged(self, spelt: str) -> str:
        return spelt


def learn_pieces(texts: Iterable[str], size: int, symbols: Sequence[str] = (), byte_fallback: bool = False) -> bytes:
    """A SentencePiece model of at most `size` byte-pair pieces, which changes no character of a text."""
    model = io.BytesIO()
    sentences = [composed(text) for text in _sample(texts, MOST_SENTENCES_LEARNT_FROM)]
    fewest = len(set("".join(sentences)) | {" "}) + 2 + len(symbols) + byte_fallback * _BYTE_VALUES
    if size < fewest:
        each = "character" + " and byte" * byte_fallback
        raise ConfigError(f"a vocabulary of subwords needs a size of at least {fewest} here, one for each {each}")
    needed("sentencepiece", "subwords").SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        max_sentence_length=1 << 20,
        user_defined_symbols=list(symbols),
        byte_fallback=byte_fallback,
        eos_id=0,
        unk_id=1,
        bos_id=-1,
        eos_piece=END,
        unk_piece=UNKNOWN,
        unk_surface=UNKNOWN,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def _sample(texts: Iterable[str], count: int) -> list[str]:
    """All texts, or a fixed random sample of `count`, so that the last file of a large corpus counts too."""
    remaining, generator = iter(texts), random.Random(0)
    kept = list(itertools.islice(remaining, count))
    for seen, text in enumerate(remaining, count + 1):
        if (place := generator.randrange(seen)) < count:
            kept[place] = text
    return kept
