"""Products that sum over dims: the core of `dot` and attention."""

from __future__ import annotations

import string
from collections.abc import Sequence

from rnnframe.errors import ConfigError
from rnnframe.lazy import tf
from rnnframe.tensor.align import run_time_dims
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import INNER_BATCH, Dim, distinct
from rnnframe.tensor.masking import fit, masked
from rnnframe.tensor.matching import match_dims, may_pair, pairs_in


class Contraction:
    """The sum over `reduced` of the product of two templates. The result has the shared dims, then each one's own.

    Where `own` does not list an operand's own dims, they are those that the other operand lacks.
    """

    def __init__(
        self,
        left: Data,
        right: Data,
        reduced: tuple[Sequence[Dim], Sequence[Dim]],
        own: tuple[Sequence[Dim] | None, Sequence[Dim] | None] = (None, None),
    ) -> None:
        if len(reduced[0]) != len(reduced[1]) or not all(map(_can_reduce, *reduced)):
            shown = [", ".join(map(str, dims)) for dims in reduced]
            raise ConfigError(f"cannot reduce over ({shown[0]}) of {left} together with ({shown[1]}) of {right}")
        rest = [[d for d in x.dims if d not in (*reduced[i], *(own[i] or ()))] for i, x in enumerate((left, right))]
        shared = match_dims(right, left, rest[1], rest[0], pair_lengths=None not in own)
        unmatched = [d for d in rest[0] if d not in shared.values()], [d for d in rest[1] if d not in shared]
        for listed, loose in zip(own, unmatched, strict=True):
            if listed is not None and any(not dim.is_batch and dim.size != 1 for dim in loose):
                raise ConfigError(f"the axes of {left} and {right} that are neither reduced nor kept do not match")
        kept = [[*(dim for dim in unmatched[i] if own[i] is None or dim.is_batch), *(own[i] or ())] for i in (0, 1)]
        common = [dim for dim in left.dims if dim in shared.values()]
        dims = distinct((*common, *kept[0], *kept[1]))
        self.own_dims = dims[len(common) : len(common) + len(kept[0])], dims[len(common) + len(kept[0]) :]
        self.template = Data.of(dims, left.dtype)
        self.reduced = reduced
        self._shared = common, list(shared)
        self._matches = {**shared, **dict(zip(reduced[1], reduced[0], strict=True))}
        self.pairs = pairs_in(self._matches)
        self._results = [{dim: dim for dim in common}, dict(shared)]
        for side in (0, 1):
            self._results[side].update(zip(kept[side], self.own_dims[side], strict=True))
            self._results[side][INNER_BATCH] = INNER_BATCH

    def fastest_order(self, side: int, operand: Data) -> tuple[Dim, ...]:
        """The dims of the left (0) or the right (1) operand, the shared ones first, as in a batched product."""
        shared = [dim for dim in operand.dims if dim.is_batch or dim in self._shared[side]]
        shared.sort(key=lambda dim: not dim.is_batch)
        return (*shared, *(dim for dim in operand.dims if dim not in shared))

    def __call__(self, left: Data, right: Data) -> Data:
        """Only `left` is masked, which is enough because padding is finite. Pass the smaller operand as `left`."""
        left, right_tensor = masked(left, dims=self.reduced[0]), right.placeholder
        for dim, kept in self.pairs:
            right_tensor = fit(right_tensor, right.axis(dim), left.size(kept))
        dims = run_time_dims(self.template, [left, right])
        fresh = iter(string.ascii_letters)
        letters = {dim: next(fresh) for dim in dims}
        of_left, of_right = ({dim: letters.get(new) for dim, new in side.items()} for side in self._results)
        of_left.update({dim: next(fresh) for dim in left.dims if dim not in of_left})
        of_right.update({dim: of_left[self._matches[dim]] for dim in self.reduced[1]})
        of_right.update({dim: next(fresh) for dim in right.dims if dim not in of_right})
        operands = ("".join(str(of[dim]) for dim in x.dims) for of, x in ((of_left, left), (of_right, right)))
        tensor = tf.einsum(f"{','.join(operands)}->{''.join(letters.values())}", left.placeholder, right_tensor)
        lengths = {
            results[dim]: value
            for operand, results in ((right, self._results[1]), (left, self._results[0]))
            for dim, value in operand.lengths.items()
            if dim in results
        }
        return self.template.replace(dims=dims, placeholder=tensor, lengths=lengths)


def _can_reduce(dim: Dim, other: Dim) -> bool:
    return dim.dimension == other.dimension and may_pair(dim, other)
