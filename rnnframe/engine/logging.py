"""The log of a run, on the console and in files."""

from __future__ import annotations

import contextlib
import datetime
import gzip
import logging
import os
import re
import sys
import time
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from rnnframe.engine.config.settings import Settings
from rnnframe.errors import UserError, printable_message
from rnnframe.storage import GZIP_MAGIC, StorageError, is_named_gzip
from rnnframe.storage.guard import claim_output, is_input, reading_as

LEVELS = (logging.ERROR, logging.ERROR, logging.WARNING, logging.INFO, logging.INFO, logging.DEBUG)
_LOG_ROLE = "is also 'log'"

log = logging.getLogger(__name__)


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        if record.levelno >= logging.WARNING:
            record.message = f"{record.levelname.lower()}: {record.message}"
        return printable_message(super().formatMessage(record))


class _Console(logging.Handler):
    """Logs to standard output, or to standard error if results are written there. Warnings go to standard error."""

    def __init__(self, output_is_taken: bool) -> None:
        super().__init__()
        self.output_is_taken = output_is_taken

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if self.output_is_taken or record.levelno >= logging.WARNING else sys.stdout
        encoding = stream.encoding or "utf-8"
        with contextlib.suppress(OSError):  # A closed pipe or a full disk must not end weeks of training.
            print(self.format(record).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


class _LogFile(logging.FileHandler):
    """Appends to a file. If that has content, lines are held back until the run has opened its inputs."""

    def __init__(self, name: str) -> None:
        super().__init__(name, encoding="utf-8")
        self._size_before = os.path.getsize(name) if os.path.isfile(name) else 0
        self._held: list[logging.LogRecord] | None = [] if self._size_before else None
        self._has_appended = False
        self._is_gzipped = is_named_gzip(name) and (not self._size_before or self._head().startswith(GZIP_MAGIC))

    def emit(self, record: logging.LogRecord) -> None:
        if self._held is not None:
            self._held.append(record)
        elif self._is_gzipped:
            # Each line is a gzip member of its own, so the file is whole whenever the run is killed.
            with contextlib.suppress(OSError), open(self.baseFilename, "ab") as file:
                file.write(gzip.compress(f"{self.format(record)}\n".encode()))
        else:
            super().emit(record)

    def write_held(self) -> None:
        if self._held is not None and not is_input(self.baseFilename):
            held, self._held, self._has_appended = self._held, None, True
            for record in held:
                self.handle(record)

    def finish(self, has_failed: bool) -> None:
        """A run that failed may not have come to its inputs, so it appends only to what is plainly a log."""
        if self._has_appended and is_input(self.baseFilename):  # A later epoch's dataset has turned out to read it.
            os.truncate(self.baseFilename, self._size_before)
        elif self._held is not None and (not has_failed or self._is_plainly_a_log()):
            self.write_held()

    def _is_plainly_a_log(self) -> bool:
        return bool(re.match(rb"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", self._head(self._is_gzipped)))

    def _head(self, unpacked: bool = False) -> bytes:
        with (
            reading_as(_LOG_ROLE),
            contextlib.suppress(OSError, EOFError, zlib.error),
            gzip.open(self.baseFilename) if unpacked else open(self.baseFilename, "rb") as file,
        ):
            return file.read(20)
        return b""

    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore a failed write, since the console shows the same line."""


@contextlib.contextmanager
def logging_to(settings: Settings, is_chief: bool = True) -> Iterator[None]:
    """Send the package's log to the console and to the files of the setting `log`. Other workers only warn."""
    verbosity = (
        settings.log_verbosity if isinstance(settings.log_verbosity, int) else max(settings.log_verbosity, default=3)
    )
    console = _Console(output_is_taken=settings.task in ("search", "score") and not settings.search_output_file)
    console.setFormatter(_Formatter())
    files = [_file_handler(name) for name in log_files(settings)] if is_chief else []
    logger = logging.getLogger("rnnframe")
    before = logger.level, logger.propagate, logger.handlers
    logger.setLevel(LEVELS[max(0, min(verbosity, 5 if is_chief else 2))])
    logger.propagate, logger.handlers = False, [console, *files]
    has_failed = True
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: log.warning("%s", message)
            yield
        has_failed = False
    except UserError as error:
        for handler in files:  # The command line prints the error on the console itself.
            handler.handle(logger.makeRecord(logger.name, logging.ERROR, "", 0, "%s", (error,), None))
        raise
    finally:
        logger.setLevel(before[0])
        logger.propagate, logger.handlers = before[1:]
        for handler in files:
            with contextlib.suppress(OSError), contextlib.closing(handler):
                handler.finish(has_failed)


def write_held_lines() -> None:
    """Call it once the run has opened its inputs, so that it is known whether a log file is one of them."""
    for handler in logging.getLogger("rnnframe").handlers:
        if isinstance(handler, _LogFile):
            handler.write_held()


def log_files(settings: Settings) -> list[str]:
    if settings.task == "check":
        return []
    given = settings.log if isinstance(settings.log, list | tuple) else [settings.log]
    names = [os.fspath(name) for name in given if isinstance(name, str | os.PathLike)]
    return [name.replace("$date", time.strftime("%Y-%m-%d-%H-%M-%S")) for name in names if name not in ("", "stdout")]


def _file_handler(name: str) -> _LogFile:
    claim_output(name, "'log'", _LOG_ROLE)
    try:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        handler = _LogFile(name)
    except OSError as error:
        raise StorageError(f"cannot write the log {name}: {error.strerror}") from error
    handler.setFormatter(_Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    return handler


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(datetime.timedelta(seconds=round(seconds)))


def listed(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{key} {value:.4f}" for key, value in scores.items())
