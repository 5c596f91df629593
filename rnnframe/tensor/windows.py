"""Windows that slide along an axis, padded as if each sequence were alone in its batch."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, at_least, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.gathering import gathered, reindexed
from rnnframe.tensor.masking import masked
from rnnframe.tensor.size import ceil_div


@dataclasses.dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    size: int
    stride: int = 1
    dilation: int = 1
    padding: tuple[int, int] | None = (0, 0)
    """The frames added before and after. None is TensorFlow's "same", which depends on the length."""

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def overhangs(self) -> bool:
        """Whether a valid window may reach past its sequence."""
        return self.span > 1 if self.padding is None else any(self.padding)

    def count(self, length: Any) -> Any:
        """The number of windows in a sequence of this length. It is negative if the sequence is much too short."""
        lost = 0 if self.padding is None else self.span - 1 - sum(self.padding)
        return ceil_div(length - lost, self.stride)

    def before(self, length: Any) -> Any:
        """The frames added before a sequence: an integer unless that depends on a tensor of lengths."""
        if self.padding is not None:
            return self.padding[0]
        if self.most_before == max(self.span - self.stride, 0) // 2:
            return self.most_before
        return at_least(self.span - 1 - (length - 1) % self.stride, 0) // 2

    @property
    def most_before(self) -> int:
        return (self.span - 1) // 2 if self.padding is None else self.padding[0]


def reach(size: int, left: int | None, right: int | None) -> tuple[int, int]:
    """How many frames of a window lie before and after its own. By default half, rounded down, lie after it."""
    if right is None:
        right = size // 2 if left is None else size - 1 - left
    if not 0 <= right < size or left not in (None, size - 1 - right):
        raise ConfigError(f"expected 'window_left' and 'window_right' to add up to {size - 1}")
    return size - 1 - right, right


def slid(data: Data, slides: Mapping[Dim, Slide], operation: Callable[[Tensor], Tensor], fill: Any = 0) -> Tensor:
    """Apply an operation that takes [batch, *slides, features] and pads nothing itself.

    `data` must end with those dims. Any before them are merged into the operation's batch.
    """
    counts = {dim: at_least(slide.count(data.size(dim)), 0) for dim, slide in slides.items()}
    for dim, slide in slides.items():
        # TensorFlow refuses an input shorter than one window. So we pad to at least one, and cut the surplus off below.
        needed = (at_least(counts[dim], 1) - 1) * slide.stride + slide.span
        data = data.replace(placeholder=_padded(data, dim, slide, needed, fill))
    tensor = on_one_batch_axis(data.placeholder, len(slides) + 1, operation)
    for dim, count in counts.items():
        tensor = cut(tensor, data.axis(dim), 0, count)
    return tensor


def on_one_batch_axis(tensor: Tensor, inner_rank: int, operation: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply an operation that expects exactly one axis before the last `inner_rank`."""
    if len(tensor.shape) == inner_rank + 1:
        return operation(tensor)
    shape = sizes(tensor)
    result = operation(tf.reshape(tensor, [math.prod(shape[:-inner_rank]), *shape[-inner_rank:]]))
    return tf.reshape(result, [*shape[:-inner_rank], *sizes(result)[1:]])


def cut(tensor: Tensor, axis: int, start: Tensor, size: Tensor) -> Tensor:
    """`size` entries along `axis`. Unlike a strided slice's, its gradient is a cheap padding."""
    if isinstance(size, int) and size == tensor.shape[axis]:
        return tensor
    rank = len(tensor.shape)
    result = tf.slice(tensor, _only_at(axis, start, 0, rank), _only_at(axis, size, -1, rank))
    result.set_shape([*tensor.shape[:axis], size if isinstance(size, int) else None, *tensor.shape[axis + 1 :]])
    return result


def framed(data: Data, dim: Dim, slide: Slide, into: tuple[Dim, Dim], count: Tensor = None) -> Data:
    """The windows along `dim`, as the two dims `into`. Zeros stand for frames beyond a sequence's ends."""
    count = at_least(slide.count(data.size(dim)), 0) if count is None else count
    index = tf.range(count)[:, None] * slide.stride + tf.range(slide.size) * slide.dilation - slide.most_before
    return gathered(data, dim, Data.of(into, "int32", placeholder=index))


def _padded(data: Data, dim: Dim, slide: Slide, needed: Tensor, fill: Any) -> Tensor:
    """At least `needed` frames, with `fill` around each sequence wherever a valid window meets it."""
    before = slide.before(data.lengths.get(dim, data.size(dim)))
    if not isinstance(before, int):
        return reindexed(data, dim, needed, lambda position, length: position - slide.before(length), fill)
    tensor = (masked(data, fill, [dim]) if slide.overhangs else data).placeholder
    after = at_least(needed - before - data.size(dim), 0)
    if not before and isinstance(after, int) and not after:
        return tensor
    amounts = _only_at(data.axis(dim), [before, after], [0, 0], len(data.dims))
    return tf.pad(tensor, amounts, constant_values=tf.cast(fill, tensor.dtype) if fill else 0)


def _only_at(axis: int, value: Any, elsewhere: Any, rank: int) -> Sequence[Any]:
    return [value if index == axis else elsewhere for index in range(rank)]
