"""The command `rnnframe vocabulary`."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator, Sequence

from rnnframe.datasets.io.files import existing, read_lines
from rnnframe.datasets.io.tables import Table, TableOptions
from rnnframe.datasets.text.lexicon import entries_of
from rnnframe.datasets.vocabularies.building import VocabularyRecipe
from rnnframe.datasets.vocabularies.vocabulary import UNKNOWN
from rnnframe.errors import DataError
from rnnframe.storage import write_whole
from rnnframe.storage.guard import claim_output, guarded


@guarded()
def build_vocabulary(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="rnnframe vocabulary", description="Build a vocabulary, and print how a config names it."
    )
    parser.add_argument("texts", nargs="+", metavar="TEXT", help="files with a sentence a line, or tables")
    parser.add_argument("--output", "-o", required=True, help="the file to write")
    parser.add_argument("--units", choices=("words", "characters", "subwords"), default="words")
    parser.add_argument("--column", type=int, choices=(1, 2), help="the files are tables; read this column")
    for name in ("size", "min_count"):
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, help=VocabularyRecipe.options()[name].help)
    parser.add_argument("--decompose", action="store_true", help=VocabularyRecipe.options()["decompose"].help)
    arguments = parser.parse_args(words)
    claim_output(arguments.output)
    given = {name: getattr(arguments, name) for name in ("units", "size", "min_count", "decompose")}
    recipe = VocabularyRecipe({name: value for name, value in given.items() if value is not None})
    texts = filter(None, (text.strip() for name in arguments.texts for text in _texts(name, arguments.column)))
    if (first := next(texts, None)) is None:
        raise DataError(f"there is no text in {', '.join(arguments.texts)}")
    content = recipe.build(itertools.chain([first], texts))
    write_whole(arguments.output, content)
    vocabulary = recipe.vocabulary(content, arguments.output)
    spec = {"model_file" if recipe.units == "subwords" else "vocab_file": arguments.output, "seq_postfix": [0]}
    if recipe.units != "subwords":
        spec = {"class": type(vocabulary).__name__, **spec, "unknown_label": UNKNOWN}
    print(f"wrote {len(vocabulary):,} labels. In a config:\n{spec}")


def _texts(name: str, column: int | None) -> Iterator[str]:
    if column is None:
        yield from read_lines(name)
        return
    table = Table(existing(name), TableOptions())
    yield from (cells[column - 1] for _, *cells in entries_of(table, None))
    table.report()
