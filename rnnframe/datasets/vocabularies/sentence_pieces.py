"""`SentencePieces`: subwords from a SentencePiece model, and learning such a model."""

from __future__ import annotations

import io
import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from rnnframe.datasets.io.files import FileName
from rnnframe.datasets.io.optional_packages import needed
from rnnframe.datasets.savable import SavedFile
from rnnframe.datasets.vocabularies.sampling import merged_with_dropout, unigram_sample
from rnnframe.datasets.vocabularies.vocabulary import END, UNKNOWN, Vocabulary, composed, spellings_of
from rnnframe.errors import ConfigError, DataError, warn_of_no_effect
from rnnframe.options import option

MOST_SENTENCES_LEARNT_FROM = 1_000_000
WORD_START = "▁"
_BYTE_VALUES = 256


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
        self._words_are_apart = not any(WORD_START in piece[1:] for piece in self._scores)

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
            if word and self._words_are_apart and self.labels[label].startswith(WORD_START):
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
        content = self._read_source(self.model_file)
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
