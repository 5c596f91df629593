"""The errors that a user can cause and cure. Each is shown as one short message, without a traceback."""

from __future__ import annotations

import difflib
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

MOST_NAMES_LISTED = 12
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_Value = TypeVar("_Value")


class UserError(Exception):
    """A mistake in what the user gave, as opposed to a fault of rnnframe."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
        self.place: str | None = None

    def __str__(self) -> str:
        return printable_message(f"{self.place}: {self.message}" if self.place else self.message)


class ConfigError(UserError, ValueError):
    """A mistake in a config, a net dict or the command line."""


class DataError(UserError, ValueError):
    """A mistake in a data file, a checkpoint or a batch."""


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Name `place`, such as a layer, in any user error raised inside. The innermost place wins."""
    try:
        yield
    except UserError as error:
        error.place = error.place or place
        raise


def warn_of_no_effect(names: Iterable[str], circumstance: str) -> None:
    """Name options that were given, but that other options leave without effect."""
    for name in sorted(names):
        warnings.warn(f"{name!r} has no effect {circumstance}", stacklevel=1)


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot break a line or send commands to the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_message(text: str) -> str:
    """The same for a message, which may go on in indented lines."""
    return "\n  ".join(map(printable, text.split("\n  ")))


def nearest(name: object, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The valid name that `name` most likely misspells. With a `cutoff` of 0, the most similar one, however far."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    typed = str(name).lower()
    matches = difflib.get_close_matches(typed, by_lower_case, n=len(by_lower_case) or 1, cutoff=cutoff)
    matches.sort(key=lambda match: sorted(match) != sorted(typed))  # swapped letters come first
    candidates = (by_lower_case[match] for match in matches)
    return next((each for each in candidates if not cutoff or _is_slip(str(name), each)), None)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_slip(typed: str, meant: str) -> bool:
    """Whether the words in which two names differ are only left out, shortened or mistyped.

    Words in common are no evidence: "rms_norm" resembles "math_norm", but "rms" is no way to mistype "math".
    """
    from rapidfuzz.distance import OSA

    ours, theirs = _words(typed), _words(meant)
    shared = set(ours) & set(theirs)
    short, long = sorted(("".join(x for x in words if x not in shared) for words in (ours, theirs)), key=len)
    return long.startswith(short) or OSA.distance(short, long) <= max(1, len(long) // 4)


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and the number of the others."""
    return ", ".join(map(repr, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """The message for an unknown name: the valid one that it misspells or, failing that, a few of them."""
    names = sorted(valid)
    message = f"unknown {what} {name!r}"
    if match := nearest(name, names):
        return f"{message}. Did you mean {match!r}?"
    if not names:
        return f"{message}; there are none"
    if len(names) <= MOST_NAMES_LISTED:
        return f"{message}. Choose from: {', '.join(names)}"
    words = set(_words(str(name)))
    related = [each for each in names if words.intersection(_words(each))]
    return f"{message}. Among the {len(names):,} known ones are: {', '.join((related or names)[:MOST_NAMES_LISTED])}"


def known(what: str, name: str, values: Mapping[str, _Value]) -> _Value:
    """The value for a name that a user's code has spelt."""
    if name not in values:
        raise ConfigError(unknown(what, name, values))
    return values[name]
