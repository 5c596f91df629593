"""The command `rnnframe decode`."""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rnnframe.cli import transcripts
from rnnframe.cli.progress import AnswerPrinter
from rnnframe.datasets.audio.blockwise import Recording
from rnnframe.datasets.io.files import opened, split_lines
from rnnframe.datasets.vocabularies.whisper_tokenizer import WhisperTokenizer
from rnnframe.engine.config.settings import STANDARD_INPUT, Settings
from rnnframe.engine.logging import logging_to
from rnnframe.engine.tasks.answering import Answering
from rnnframe.engine.tasks.input_lines import lines_as_they_come, text_of
from rnnframe.errors import ConfigError, DataError
from rnnframe.inspection.command_line import add_trust_option, parse_with_overrides, typed_overrides
from rnnframe.model import Model
from rnnframe.model.long_recordings import SECONDS_AT_ONCE, CuttingOptions
from rnnframe.search.options import SearchOptions

MOST_AT_ONCE = 256
"""The inputs that are sorted by length among themselves, and then printed."""


class DecodeInput(NamedTuple):
    given: bytes | str | DataError
    """A line, the name of an audio file, or why a file of lines cannot be read."""
    place: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.given, DataError):
            raise self.given
        return text_of(self.given) if isinstance(self.given, bytes) else self.given


def decode(words: Sequence[str]) -> None:
    arguments, overrides = parse_with_overrides(_parser(), words)
    given = typed_overrides(overrides, SearchOptions, CuttingOptions, Settings)
    cutting, settings = CuttingOptions.split(given)
    lists_all = (SearchOptions(_among(given, ["n_best"])).n_best or 1) > 1
    if lists_all and arguments.format != "jsonl":
        raise ConfigError(f"--format {arguments.format} has only the best hypothesis; ++n_best needs --format jsonl")
    if arguments.format == "srt" and (len(arguments.files) != 1 or STANDARD_INPUT in arguments.files):
        raise ConfigError("--format srt writes the subtitles of one recording, so give exactly one FILE")
    # Answers take standard output, so the log goes to standard error, as it does in the task `search`.
    with logging_to(Settings({"log_verbosity": 2, "task": "search"} | _among(given, ["log", "log_verbosity"]))):
        with contextlib.redirect_stdout(sys.stderr):
            model = Model.load(arguments.model, trust_code=arguments.trust_code, **settings)
        if arguments.format in ("ctm", "srt") and not model.takes_audio:
            raise ConfigError(f"--format {arguments.format} is for recordings, but {arguments.model} takes text")
        options = _among(given, cutting.given_options)
        if arguments.format == "srt" and _has_timestamps(model):
            options["timestamps"] = given.get("timestamps", True)
        model.decode([], **options)  # A mistake in a file that an option names ends the command here.
        decoder = FileDecoder(model, arguments.format, options, lists_all)
        decoder.run(arguments.files or [STANDARD_INPUT])


def _has_timestamps(model: Model) -> bool:
    with contextlib.suppress(ConfigError):  # A model need not have a vocabulary.
        return isinstance(model.vocabulary(), WhisperTokenizer)
    return False


def _among(given: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rnnframe decode",
        description="Decode texts or recordings with a model, and write the answers to standard output.",
        epilog="`++option value` sets a search option such as `++beam_size 8`, or a setting such as `++device cpu`.",
    )
    parser.add_argument("model", metavar="MODEL", help="a model folder, a Hugging Face folder, or a name on that hub")
    parser.add_argument(
        "files",
        nargs="*",
        default=[],
        metavar="FILE",
        help="recordings, or files with a text in each line. Without any, or for -, each line of standard input is "
        "a text or the name of a recording",
    )
    parser.add_argument(
        "--format", type=str.lower, choices=("txt", "jsonl", "ctm", "srt"), default="txt", help="default: txt"
    )
    add_trust_option(parser)
    return parser


class FileDecoder:
    """Answers every input that it can, in order, and only then fails if any was bad."""

    def __init__(self, model: Model, file_format: str, options: dict[str, Any], lists_all: bool) -> None:
        self._model, self._format, self._options, self._lists_all = model, file_format, options, lists_all
        self._answering, self._names = Answering(), transcripts.RecordingNames()

    def run(self, files: Sequence[str]) -> None:
        sources = [None if name == STANDARD_INPUT else self._inputs_in(name) for name in files]
        total = None if None in sources else sum(len(inputs or ()) for inputs in sources)
        is_typed = total is None and sys.stdin.isatty()
        gap = "\n" if self._format == "txt" else ""  # Plain lines have no names, so they must keep their places.
        with AnswerPrinter(total, shows_bar=sys.stderr.isatty() and not is_typed) as printer:
            for group in self._groups(sources):
                answers = self._answering.of_group(group, functools.partial(self._answers, printer))
                printer.print([gap if answer is None else answer for answer in answers])
        self._answering.check_all()

    def _inputs_in(self, name: str) -> list[DecodeInput]:
        if self._model.takes_audio:
            return [DecodeInput(name)]
        try:
            with opened(name) as file:
                return [DecodeInput(line, f"{name}, line {number}") for number, line in enumerate(split_lines(file), 1)]
        except DataError as error:
            return [DecodeInput(error)]

    def _groups(self, sources: list[list[DecodeInput] | None]) -> Iterator[list[DecodeInput]]:
        for is_standard_input, run in itertools.groupby(sources, lambda inputs: inputs is None):
            if not is_standard_input:
                yield from self._split(each for inputs in run for each in inputs or ())
                continue
            for lines in lines_as_they_come(MOST_AT_ONCE):
                yield from self._split(
                    DecodeInput(line, f"standard input, line {number + 1}") for number, line in lines
                )

    def _split(self, inputs: Iterable[DecodeInput]) -> Iterator[list[DecodeInput]]:
        """A long recording is a group of its own, so that a bad file beside it does not have it decoded twice."""
        group: list[DecodeInput] = []
        seconds = 0.0
        for each in inputs:
            length = 0.0
            with contextlib.suppress(DataError):  # It is reported when the input is answered.
                length = Recording(each.text).seconds if self._model.takes_audio else 0.0
            if group and (len(group) == MOST_AT_ONCE or seconds + length > SECONDS_AT_ONCE):
                yield group
                group, seconds = [], 0.0
            group.append(each)
            seconds += length
        if group:
            yield group

    def _answers(self, printer: AnswerPrinter, inputs: Sequence[DecodeInput]) -> list[str]:
        try:
            texts = [each.text for each in inputs]
            if not self._model.takes_audio:
                return self._formatted(texts, texts)
            recordings = [Recording(name) for name in texts]
            for recording in recordings:
                recording.on_progress = functools.partial(printer.within_recording, recording.seconds)
            return self._formatted(texts, recordings)
        except DataError as error:
            error.place = inputs[0].place  # Only the error of a single input is shown. A recording's has its name.
            raise

    def _formatted(self, texts: list[str], inputs: list[Any]) -> list[str]:
        if self._format == "txt":
            return [transcripts.text_line(text) for text in self._model.decode(inputs, **self._options)]
        answers = []
        for text, hypotheses in zip(texts, self._model.hypotheses(inputs, **self._options), strict=True):
            if not hypotheses:
                raise DataError(f"the search options allow no hypothesis for {text!r:.80}")
            if self._format == "jsonl":
                answers.append(transcripts.json_line(text, hypotheses, self._lists_all))
            elif self._format == "ctm":
                answers.append(transcripts.ctm_lines(self._names[text], hypotheses[0]))
            else:
                answers.append(transcripts.srt_blocks(hypotheses[0]))
        return answers
