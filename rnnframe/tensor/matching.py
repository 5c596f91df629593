"""Decides which dims of two tensors are the same axis. All layers use this rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim

Pair = tuple[Dim, Dim]
"""Two unequal dynamic dims whose lengths must agree. Each batch is checked."""


def match_dims(
    ours: Data,
    theirs: Data,
    our_dims: Sequence[Dim] | None = None,
    their_dims: Sequence[Dim] | None = None,
    pair_lengths: bool = True,
) -> dict[Dim, Dim]:
    """Map the dims of `ours` to those of `theirs`, trying the most certain rules first.

    Two user-defined dims match only if they are equal.
    """
    left = list(ours.dims if our_dims is None else our_dims)
    right = list(theirs.dims if their_dims is None else their_dims)
    matches: dict[Dim, Dim] = {}

    def match(rule: Callable[[Dim, Dim], bool]) -> None:
        for dim in list(left):
            partner = next((other for other in right if rule(dim, other)), None)
            if partner is not None:
                matches[dim] = partner
                left.remove(dim)
                right.remove(partner)

    def same_size(dim: Dim, other: Dim) -> bool:
        return dim.is_static and other.is_static and dim.size == other.size and may_pair(dim, other)

    match(lambda dim, other: dim == other or (dim.is_batch and other.is_batch))
    match(lambda dim, other: dim.original == other.original)
    match(_were_computed_alike)
    match(lambda dim, other: dim == ours.feature_dim and other == theirs.feature_dim and same_size(dim, other))
    match(same_size)
    if pair_lengths:
        match(lambda dim, other: dim.is_dynamic and other.is_dynamic and may_pair(dim, other))
    return matches


def may_pair(dim: Dim, other: Dim) -> bool:
    return dim.original == other.original or not (dim.named and other.named) or _were_computed_alike(dim, other)


def _were_computed_alike(dim: Dim, other: Dim) -> bool:
    """Whether a config has named one or both of two axes that would otherwise be equal."""
    return bool(dim.computed or other.computed) and (dim.computed or dim.size) == (other.computed or other.size)


def pairs_in(matches: dict[Dim, Dim]) -> list[Pair]:
    """The matches that hold only if the data's lengths agree."""
    return [(dim, other) for dim, other in matches.items() if dim.is_dynamic and dim.size != other.size]
