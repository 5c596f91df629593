"""`rnnframe score`: error rates, BLEU and chrF of hypotheses, with their errors and a paired test."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from rnnframe.datasets.text.transcripts import Transcripts, read_paired
from rnnframe.errors import printable
from rnnframe.metrics.alignment import Alignment, Pair, edit_of
from rnnframe.metrics.error_rates import METRICS
from rnnframe.metrics.overlap import OVERLAP_METRICS, TOKENIZERS
from rnnframe.metrics.report import Scoring, SystemReport, scored
from rnnframe.metrics.significance import CONFIDENCE, Estimate

NAMES = {"wer": "WER", "cer": "CER", "ser": "SER", "bleu": "BLEU", "chrf": "chrF2"}
MOST_RESAMPLES = 100_000
LINE_WIDTH = 110
FILES = """\
A file has a sentence a line: plain, with a tag in front as Kaldi's `text`, with `(tag)` at the end as for sclite, or as
a JSON object. The search format `py` is read too. Lines are paired by tag if both files have tags, or else in order."""


def score(words: Sequence[str]) -> None:
    given = _parser().parse_intermixed_args(words)
    references = [given.references, *given.also]
    files = read_paired(references, [given.hypotheses, *given.others], given.layout)
    texts = [[entry.text for entry in file.entries] for file in files]
    scoring = Scoring(given.metrics, given.resamples, given.tokenize, given.lowercase, given.strip_punctuation)
    reports, signatures = scored(texts[len(references) :], list(zip(*texts[: len(references)], strict=True)), scoring)
    systems = list(zip(files[len(references) :], reports, strict=True))
    if given.json:
        records = [_record(file, report, given.confusions) for file, report in systems]
        print(json.dumps({"systems": records, "signatures": signatures}, indent=2, ensure_ascii=False))
        return
    for file, report in systems:
        pairing = "by tag" if files[0].is_tagged and file.is_tagged else "in order"
        print(printable(f"{file.path} against {', '.join(references)}, paired {pairing}"))
        lines = [*_figures(report, signatures), *_confusions(report, given.confusions)]
        print(*map(printable, [*lines, *_examples(files[0], report, given.examples), ""]), sep="\n")
    for file, report in systems[1:]:
        print(*map(printable, _differences(f"{file.path} against {given.hypotheses}", report, reports[0])), sep="\n")


def _parser() -> argparse.ArgumentParser:
    description = "Compare hypotheses with their references, and systems with each other."
    parser = argparse.ArgumentParser("rnnframe score", description=description, epilog=FILES)
    add = parser.add_argument
    add("references", metavar="REFERENCES")
    add("hypotheses", metavar="HYPOTHESES")
    add("others", metavar="OTHER_HYPOTHESES", nargs="*", default=[], help="each gets a paired test against the first")
    add("--also", metavar="FILE", action="append", default=[], help="further references; the closest counts")
    add("--metrics", nargs="+", type=str.lower, choices=METRICS, help="by default all that fit")
    add("--tokenize", choices=TOKENIZERS, help="how BLEU splits a text (default: 13a)")
    add("--lowercase", action="store_true", help="ignore letter case")
    add("--strip-punctuation", action="store_true", help="remove all punctuation first")
    add("--layout", choices=("auto", "plain", "tagged"), default="auto", help="whether lines have tags")
    add("--confusions", type=_count, default=10, metavar="N", help="how many of the commonest errors to list")
    add("--examples", type=_count, default=3, metavar="N", help="how many of the worst sentences to align")
    add("--resamples", type=_count, default=1000, metavar="N", help="for intervals and tests; 0 leaves them out")
    add("--json", action="store_true", help="write the figures as JSON")
    return parser


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text) <= MOST_RESAMPLES):
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 to {MOST_RESAMPLES}")
    return int(text)


def _record(file: Transcripts, report: SystemReport, confusions: int) -> dict[str, Any]:
    commonest = report.confusions().most_common(confusions)
    return {
        "file": file.path,
        "sentences": len(report.words),
        "words": report.reference_words(),
        **report.edits(),
        **{metric: estimate._asdict() for metric, estimate in report.scores.items()},
        "confusions": [{"reference": wanted, "hypothesis": found, "count": n} for (wanted, found), n in commonest],
    }


def _figures(report: SystemReport, signatures: Mapping[str, str]) -> Iterator[str]:
    edits = ", ".join(f"{name} {count}" for name, count in report.edits().items())
    yield f"  sentences {len(report.words)}, words {report.reference_words()}, {edits}"
    for metric, (value, interval, _) in report.scores.items():
        line = f"  {NAMES[metric]:5} {value:6.2f} {' ' if metric in OVERLAP_METRICS else '%'}"
        line += f"  ({CONFIDENCE} % confidence interval: {interval[0]:.2f} to {interval[1]:.2f})" if interval else ""
        yield f"{line}  {signatures.get(metric, '')}".rstrip()


def _confusions(report: SystemReport, most: int) -> Iterator[str]:
    if commonest := report.confusions().most_common(most):
        yield from ("", "The commonest confusions:")
    for (wanted, found), count in commonest:
        yield f"  {count:5}  {wanted or '(inserted)'} -> {found or '(deleted)'}"


def _examples(references: Transcripts, report: SystemReport, most: int) -> Iterator[str]:
    wrong = [pair for pair in zip(report.words, references.entries, strict=True) if pair[0].distance()]
    if worst := sorted(wrong, key=lambda pair: -pair[0].distance())[:most]:
        yield from ("", "The sentences with the most errors:")
    for alignment, entry in worst:
        yield f"  {entry.tag or f'line {entry.line}'}"
        yield from _aligned(alignment)


def _aligned(alignment: Alignment) -> Iterator[str]:
    """Three rows, of reference, hypothesis and edits, and three more whenever those are full."""
    blocks: list[list[str]] = []
    for pair in alignment.pairs():
        column = _column(pair)
        if not blocks or cell_len(blocks[-1][0] + column[0]) > LINE_WIDTH:
            blocks.append(["    REF", "    HYP", "       "])
        blocks[-1] = [f"{row} {cell}" for row, cell in zip(blocks[-1], column, strict=True)]
    yield from (row.rstrip() for block in blocks for row in block)


def _column(pair: Pair) -> list[str]:
    cells = [printable(str(token or "")) for token in pair]
    width = max(1, *map(cell_len, cells))
    cells = [*(cell or "*" * width for cell in cells), "" if pair[0] == pair[1] else edit_of(pair)[0].upper()]
    return [cell + " " * (width - cell_len(cell)) for cell in cells]


def _differences(title: str, report: SystemReport, first: SystemReport) -> Iterator[str]:
    estimates: list[tuple[str, Estimate]] = list(report.scores.items())
    yield f"{title}{', paired bootstrap test' if estimates[0][1].p_value else ''}:"
    for metric, (value, _, p_value) in estimates:
        yield f"  {NAMES[metric]:5} {value - first.scores[metric].value:+6.2f}" + (
            f"  p = {p_value:.3g}" if p_value else ""
        )
