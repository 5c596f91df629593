"""Random inputs that fit a plan, for trying a network without its data."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from rnnframe.datasets import Batch
from rnnframe.datasets.io.ragged import Padded
from rnnframe.engine.input_pipeline import loose_batch
from rnnframe.network import Plan
from rnnframe.tensor import Data
from rnnframe.tensor.size import Size, Symbol

SEQUENCES = 2
SHORTEST_FRAMES, SHORTEST_LABELS, LONGEST = 8, 3, 200_000


def made_up_batch(plan: Plan, sizes: Mapping[str, int] | None = None) -> Batch:
    """A batch of random inputs that fit the plan.

    By default they are as short as the network allows. Otherwise `sizes` gives every size by name, "B" included.
    """
    random, count = np.random.default_rng(0), SEQUENCES if sizes is None else sizes["B"]
    length = _lengths(plan).__getitem__ if sizes is None else lambda symbol: sizes[symbol.name]
    inputs = {key: _made_up(template.with_first(), count, length, random) for key, template in plan.inputs.items()}
    return loose_batch(inputs, [f"made-up-{row}" for row in range(count)])


def _made_up(template: Data, count: int, length: Callable[[Symbol], int], random: np.random.Generator) -> Padded:
    sizes = [dim.size for dim in template.dims]
    shape = [
        count if dim.is_batch else size.evaluate(length) if isinstance(size, Size) else size
        for dim, size in zip(template.dims, sizes, strict=True)
    ]
    if template.dtype == "string":
        return np.full(shape, "made up", object), None
    if template.sparse or not template.dtype.startswith(("float", "complex")):
        # The first and the last class are avoided, as they often mean the end of a sequence and the blank.
        classes = template.sparse_dim or 3
        low, high = (1, classes - 1) if classes > 2 else (0, classes)
        return random.integers(low, high, shape).astype(template.dtype), None
    return random.uniform(0.05, 1.0, shape).astype(template.dtype), None


def _lengths(plan: Plan) -> dict[Symbol, int]:
    """A length for each input's time axis, such that every layer gets enough frames and combined sequences agree."""
    sizes = {dim.size for layer in plan.running for dim in layer.output.dynamic_dims if isinstance(dim.size, Size)}
    pairs = [(a.size, b.size) for layer in plan.running for a, b in layer.pairs]
    lengths: dict[Symbol, int] = {}
    for template in sorted(plan.inputs.values(), key=lambda each: not each.available_for_inference):
        for size in (dim.size for dim in template.dynamic_dims if isinstance(dim.size, Size)):
            for symbol in size.symbols - lengths.keys():
                least = SHORTEST_FRAMES if template.available_for_inference else SHORTEST_LABELS
                lengths[symbol] = _length(symbol, least, lengths, sizes, pairs)
    return lengths


def _length(
    symbol: Symbol, least: int, known: dict[Symbol, int], sizes: set[Size], pairs: list[tuple[int | Size, int | Size]]
) -> int:
    candidates = np.arange(1, LONGEST)
    values = {**known, symbol: candidates}

    def evaluated(size: int | Size) -> np.ndarray | int | None:
        if isinstance(size, int):
            return size
        return size.evaluate(values.__getitem__) if size.symbols <= values.keys() else None

    agrees, suffices = np.ones(len(candidates), bool), np.ones(len(candidates), bool)
    for left, right in ((evaluated(first), evaluated(second)) for first, second in pairs):
        if left is not None and right is not None:
            agrees &= left == right
    for size in sizes:
        if size.symbols == {symbol}:
            suffices &= size.evaluate(values.__getitem__) >= least
    return int(next((candidates[fits][0] for fits in (agrees & suffices, agrees, suffices) if fits.any()), least))
