"""The errors that a user can cause and cure. Each is shown as one short message, without a traceback."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

MOST_NAMES_LISTED = 12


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
    """The valid name that `name` most likely misspells."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    typed = str(name).lower()
    same_letters = [candidate for candidate in by_lower_case if sorted(candidate) == sorted(typed)]
    matches = difflib.get_close_matches(typed, same_letters, n=1, cutoff=cutoff)  # swapped letters come first
    matches = matches or difflib.get_close_matches(typed, by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and the number of the others."""
    return ", ".join(map(repr, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """The message for an unknown name: the nearest valid one or, failing that, a few of them."""
    names = sorted(valid)
    message = f"unknown {what} {name!r}"
    if match := nearest(name, names):
        return f"{message}. Did you mean {match!r}?"
    if not names:
        return f"{message}; there are none"
    if len(names) > MOST_NAMES_LISTED and (match := nearest(name, names, cutoff=0)):
        return f"{message}. The nearest of {len(names)} is {match!r}"
    return f"{message}. Choose from: {', '.join(names)}"
