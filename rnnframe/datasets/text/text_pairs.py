"""Pairs of texts: a word with its pronunciation, or a sentence with its translation."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rnnframe.datasets.io.files import FileName, Files, existing, paths_of, read_lines
from rnnframe.datasets.io.kinds import is_plain_text, is_table
from rnnframe.datasets.io.table_header import is_column_name
from rnnframe.datasets.io.tables import ROWS_SAMPLED, Table, TableOptions
from rnnframe.datasets.model_files import SHARED_KEY, ModelFiles, Texts
from rnnframe.datasets.registry import register_dataset
from rnnframe.datasets.text.base import TextDataset
from rnnframe.datasets.text.lexicon import entries_of
from rnnframe.datasets.vocabularies.building import VocabularySpec, recipe_of, vocabulary_for
from rnnframe.datasets.vocabularies.vocabulary import CharacterTargets, Vocabulary, composed, spellings_of
from rnnframe.errors import ConfigError, DataError, blame, warn_of_no_effect
from rnnframe.options import option

SEARCHED = ("search_data", "eval")
"""The names of the datasets that a config gives to a search."""

Pair = tuple[int, Sequence[str]]
"""A line's number, with its source and its target."""
Part = tuple[Mapping[str, Path], Iterable[Pair]]

log = logging.getLogger(__name__)


@register_dataset
class TextPairsDataset(TextDataset, TableOptions):
    """A table of two columns, or two files that are aligned by line. The keys are `data` and `classes`.

    A search needs no targets: its table may have one column, and `target_file` may be left out.
    """

    file: Files | None = option(None, "The table, or several: a source, a tab and a target in each line.")
    source_file: Files | None = option(None, "In place of a table, the sources, one a line, in a file or several.")
    target_file: Files | None = option(None, "The targets, in the lines of their sources: a file for each of those.")
    source: VocabularySpec = option("characters", "The vocabulary of the sources, or how to build it.")
    target: VocabularySpec = option("words", "The vocabulary of the targets, or how to build it.")
    source_prefix: str = option("", "Text that goes before every source, such as a language's tag or a task's prompt.")
    shared_vocabulary: bool = option(False, "Both sides use `source`, which is built from the texts of both.")
    alternatives: bool = option(
        False, "Lines with the same source are one sequence, for which any of their targets is right. For test sets."
    )
    lexicon_marks: bool | None = option(
        None, "Leave out a table's `(2)` after words, `# comments` and probabilities. By default, if it is a lexicon."
    )

    @classmethod
    def options_for(cls, paths: Sequence[Path], model_files: ModelFiles) -> dict[str, Any] | None:
        """For a model whose inputs are text: a table by its suffix, and any other file with an input in each line."""
        source = model_files.known_encoder
        if not isinstance(source, Vocabulary) or not is_plain_text(paths[0]):
            return None
        vocabularies = {"source": source, "target": model_files.known_vocabularies.get("classes", source)}
        if is_table(paths[0]):
            return {"file": list(paths), **vocabularies}
        if "\t" in next(read_lines(paths[0]), "").strip():
            log.warning("%s: each whole line is an input, tabs included; a table's name must end in .tsv", paths[0])
        return {"source_file": list(paths), **vocabularies}

    def describe(self) -> None:
        if self.shared_vocabulary and "target" in self.given_options and self.target != self.source:
            raise ConfigError(f"{self}: with shared_vocabulary, 'source' is the vocabulary of both sides")
        if self.shared_vocabulary:
            source = target = self._vocabulary("source", SHARED_KEY, (0, 1))
        else:
            source, target = self._vocabulary("source", "data", (0,)), self._vocabulary("target", "classes", (1,))
        self.add_key("data", source)
        self.add_key("classes", target)

    def open(self) -> None:
        if not self.file:
            warn_of_no_effect(self.given_options & TableOptions.options().keys(), f"on {self}, which reads no table")
        self._alternatives: dict[int, list[str]] = {}
        self._tables: list[Table] = []
        parts = [({"data": x, "classes": y or x}, self._pairs(x, y)) for x, y in self._files()]
        self.load(*(self._grouped(parts) if self.alternatives else parts))
        for table in self._tables:
            table.report()
        first = (self.text(0, "data") or "").removeprefix(self.source_prefix)
        if not self.file and is_column_name(first) and is_column_name(self.text(0, "classes") or first):
            log.warning("%s: %r may be a header, but every line is data", self.place(0), first)

    def vocabulary_texts(self) -> Mapping[str, Texts]:
        sides = {SHARED_KEY: (0, 1)} if self.shared_vocabulary else {"data": (0,), "classes": (1,)}
        return {self.model_files.full_key(x): functools.partial(self._training_texts, sides[x]) for x in sides}

    def references(self, index: int, key: str) -> list[str]:
        others = self._alternatives.get(index, []) if key == "classes" else []
        return super().references(index, key) + [self.vocabularies[key].merged(text) for text in others]

    def _vocabulary(self, name: str, key: str, sides: Sequence[int]) -> Vocabulary:
        with blame(f"{self}, {name}"):
            recipe_of(getattr(self, name))
        return vocabulary_for(key, getattr(self, name), self.model_files, lambda: self._training_texts(sides))

    def _training_texts(self, sides: Sequence[int]) -> Iterator[str]:
        found = False
        for source, target in self._files():
            for _, texts in self._pairs(source, target):
                if all(texts):
                    found = True
                    yield from (texts[side] for side in sides)
        if not found:
            raise DataError(
                f"{self._files()[0][0]} has no line with both a source and a target to build a vocabulary from"
                + ("; part them by a tab" if self.file else "")
            )

    def _files(self) -> list[tuple[Path, Path | None]]:
        """Each table, or each file of sources with its file of targets."""
        sources, targets = paths_of(self.file or self.source_file), paths_of(self.target_file)
        if not sources or (self.file and (self.source_file or targets)):
            raise ConfigError(f"{self} needs either 'file', or 'source_file' and maybe 'target_file'")
        if targets and len(targets) != len(sources):
            raise ConfigError(
                f"{self}: 'source_file' has {len(sources)} files and 'target_file' {len(targets)}; they go in pairs"
            )
        return list(itertools.zip_longest(sources, targets))

    def _pairs(self, path: Path, target_path: Path | None) -> Iterator[Pair]:
        pairs = self._written_pairs(path, target_path)
        if not self.source_prefix:
            return pairs
        # An empty source must stay recognisable.
        return ((line, (source and self.source_prefix + source, target)) for line, (source, target) in pairs)

    def _written_pairs(self, path: Path, target_path: Path | None) -> Iterator[Pair]:
        if self.source_file:
            return aligned_lines(path, target_path)
        table = Table(path, self, self._source_characters(), self._is_word_to_search)
        if table.separator == " " and not self.separator and not self._has_known_targets(table):
            table = Table(path, self, " ", self._is_word_to_search)
        if self.templates:  # The corpus is being loaded, and not just read for a vocabulary.
            self._tables.append(table)
        return ((line, (source, target)) for line, source, target in entries_of(table, self.lexicon_marks))

    def _source_characters(self) -> str:
        """The characters that may occur within a source text, and so are unlikely to separate the columns."""
        if vocabulary := self.vocabularies.get("data"):
            spelt = isinstance(vocabulary, CharacterTargets)
            return "".join(each for each in " ,;|" if not spelt or vocabulary.find(each) is not None)
        recipe = recipe_of(self.source)
        return "" if recipe and recipe.units == "characters" else " "

    def _is_word_to_search(self, text: str) -> bool:
        """Whether a lone cell at the top of a table is a word to decode, and not a title.

        A search must write a line for every input, so any text that the vocabulary can spell counts as a word.
        """
        vocabulary = self.vocabularies.get("data")
        if not isinstance(vocabulary, CharacterTargets) or self.name not in SEARCHED:
            return False
        letters = vocabulary.tokens(text.replace(" ", ""))
        return all(any(form in vocabulary.ids for form in spellings_of(letter)) for letter in letters)

    def _has_known_targets(self, table: Table) -> bool:
        """Whether most tokens of the second column are in the target vocabulary, if that is known yet.

        This distinguishes a word with its phones (`cat K AE T`) from a source with a space in it (`new york`).
        """
        if "classes" not in self.vocabularies:
            return True
        vocabulary = self.vocabularies["classes"]
        tokens = [token for _, _, text in itertools.islice(table, ROWS_SAMPLED) for token in vocabulary.tokens(text)]
        return 2 * sum(vocabulary.find(token) is not None for token in tokens) > len(tokens)

    def _grouped(self, parts: Sequence[Part]) -> list[Part]:
        """A source stays in the file that has it first, and takes its alternatives from all."""
        by_source: dict[str, tuple[int, list[Pair]]] = {}
        for number, (_, pairs) in enumerate(parts):
            for pair in pairs:
                by_source.setdefault(composed(pair[1][0]), (number, []))[1].append(pair)
        kept: list[list[Pair]] = [[] for _ in parts]
        for index, (number, group) in enumerate(by_source.values()):
            first, *others = [pair for pair in group if pair[1][1]] or group[:1]
            if others:
                self._alternatives[index] = [texts[1] for _, texts in others]
            kept[number].append(first)
        return [(paths, pairs) for (paths, _), pairs in zip(parts, kept, strict=True)]


def aligned_lines(source: Path, target: Path | None) -> Iterator[Pair]:
    """The pairs of lines of two parallel files.

    Without a target file, every target is empty. Empty pairs at the end of the files are left out.
    """
    targets = read_lines(target, final_empty=True) if target else iter(())
    sources = read_lines(source, final_empty=True)
    counts, held_back = [0, 0], 0
    for line, (first, second) in enumerate(itertools.zip_longest(sources, targets), 1):
        texts = ((first or "").strip(), (second or "").strip())
        counts = [line if first is not None else counts[0], line if second is not None else counts[1]]
        if not any(texts):
            held_back += 1
            continue
        if target and (first is None or second is None):
            counts = [counts[0] + sum(1 for _ in sources), counts[1] + sum(1 for _ in targets)]
            raise DataError(f"{source} has {counts[0]} lines, but {target} has {counts[1]}: line {line} has no partner")
        yield from ((empty, ("", "")) for empty in range(line - held_back, line))
        held_back = 0
        yield line, texts


@register_dataset
class TranslationDataset(TextDataset):
    """A folder with `source.<postfix>` and `target.<postfix>`, maybe gzipped, and `<side>.vocab.pkl` for each."""

    path: FileName = option(help="The folder.")
    file_postfix: str = option(help="The part of the corpus, such as `train`.")
    source_postfix: str = option("", "Text that follows every source, such as ` </S>`.")
    target_postfix: str = option("", "Text that follows every target.")
    unknown_label: str | Mapping[str, str | None] | None = option(
        None, "Stands for a word that is not in the vocabulary, maybe by data key. With None that is an error."
    )
    source_only: bool = option(False, "There are no targets, and no key `classes`.")
    search_without_reference: bool = option(False, "There is a target vocabulary, but no target file.")

    def describe(self) -> None:
        sides = [("data", "source", self.source_postfix), ("classes", "target", self.target_postfix)]
        for key, side, postfix in sides[: 1 if self.source_only else 2]:
            unknown = self.unknown_label.get(key) if isinstance(self.unknown_label, Mapping) else self.unknown_label
            vocabulary = Vocabulary(vocab_file=self._file(f"{side}.vocab.pkl"), unknown_label=unknown)
            with blame(f"{self}, {side}_postfix"):
                vocabulary.end_with(vocabulary.encode(postfix))
            self.add_key(key, vocabulary)

    def open(self) -> None:
        source = self._file(f"source.{self.file_postfix}")
        unpaired = self.source_only or self.search_without_reference
        target = None if unpaired else self._file(f"target.{self.file_postfix}")
        paths = dict(zip(self.templates, (source, target or source), strict=False))
        self.load((paths, ((line, texts[: len(paths)]) for line, texts in aligned_lines(source, target))))

    def _file(self, name: str) -> Path:
        zipped = existing(self.path) / f"{name}.gz"
        return zipped if zipped.exists() and not zipped.with_name(name).exists() else existing(zipped.with_name(name))
