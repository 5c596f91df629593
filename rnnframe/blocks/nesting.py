"""Nested tuples of values: flattening them, and explaining a mismatch with what a function unpacks."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

_UNPACKING = re.compile(r"(?:too many|not enough) values to unpack \(expected (\d+)")


class NotATupleError(TypeError):
    """A single value was unpacked or indexed as if it were a tuple."""


def leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, tuple | list):
        for item in nested:
            yield from leaves(item)
    else:
        yield nested


def nesting_mismatch(error: Exception, inputs: Sequence[Any]) -> str | None:
    """If `error` arose because a function unpacked an input of another length, describe that mismatch.

    Only unpacking shows how long a function expects a tuple to be: its signature does not.
    """
    if isinstance(error, NotATupleError):
        return f"expects a tuple, but was given 1 value: {error}"
    _, *frames = traceback.walk_tb(error.__traceback__)
    unpacking = _UNPACKING.match(str(error))
    if not unpacking or len(frames) != 1:  # The error is of another kind, or arose in a nested call.
        return None
    found = [size for size in _tuple_sizes(inputs) if size != int(unpacking[1])]
    return f"takes a tuple of {unpacking[1]} values, but was given {found[0]}" if found else None


def _tuple_sizes(inputs: Sequence[Any]) -> Iterator[int]:
    for given in inputs:
        if isinstance(given, tuple | list):
            yield len(given)
            yield from _tuple_sizes(given)
