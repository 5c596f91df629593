"""Windows that slide along an axis, padded as if each sequence were alone in its batch."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import masked
from rnnframe.tensor.rows import take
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
        """The windows in a sequence. It is negative if the sequence is much too short."""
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


def at_least(size: Tensor, minimum: int) -> Tensor:
    """A maximum that keeps an integer an integer."""
    return max(size, minimum) if isinstance(size, int) else tf.maximum(size, minimum)


def slid(data: Data, slides: Mapping[Dim, Slide], operation: Callable[[Tensor], Tensor], fill: Any = 0) -> Tensor:
    """Apply an operation that takes [batch, *slides, features] and pads nothing itself.

    `data` must end with those dims. Any before them are merged into the operation's batch.
    """
    tensor = masked(data, fill, [dim for dim, slide in slides.items() if slide.overhangs]).placeholder
    counts = {dim: at_least(slide.count(data.size(dim)), 0) for dim, slide in slides.items()}
    for dim, slide in slides.items():
        # TensorFlow refuses an input that holds no window, so there is always one, which is cut off below.
        needed = (at_least(counts[dim], 1) - 1) * slide.stride + slide.span
        before = slide.before(data.lengths.get(dim, data.size(dim)))
        tensor = _padded(tensor, data.axis(dim), before, slide.most_before, needed, fill)
    tensor = on_one_batch_axis(tensor, len(slides) + 1, operation)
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


def frames_at(tensor: Tensor, axis: int, index: Tensor) -> Tensor:
    """For each row of the batch, the frames along `axis` that `index` [batch or 1, ...] names."""
    shape, index_shape = sizes(tensor), sizes(index)[1:]
    groups = math.prod(shape[:axis])
    starts = tf.reshape(tf.range(groups) * shape[axis], [*shape[:axis], *[1] * len(index_shape)])
    index = tf.reshape(index, [sizes(index)[0], *[1] * (axis - 1), *index_shape]) if axis else index[0]
    return take(tf.reshape(tensor, [groups * shape[axis], *shape[axis + 1 :]]), starts + index)


def _padded(tensor: Tensor, axis: int, before: Tensor, most_before: int, needed: Tensor, fill: Any) -> Tensor:
    """At least `needed` frames, of which each row's own begin at its `before`."""
    slack = 0 if isinstance(before, int) else most_before
    front = before if isinstance(before, int) else most_before
    back = at_least(needed + slack - front - sizes(tensor)[axis], 0)
    if front or not isinstance(back, int) or back:
        amounts = _only_at(axis, [front, back], [0, 0], len(tensor.shape))
        tensor = tf.pad(tensor, amounts, constant_values=tf.cast(fill, tensor.dtype) if fill else 0)
    if isinstance(before, int):
        return tensor
    return frames_at(tensor, axis, tf.reshape(most_before - before, [-1, 1]) + tf.range(needed))


def _only_at(axis: int, value: Any, elsewhere: Any, rank: int) -> Sequence[Any]:
    return [value if index == axis else elsewhere for index in range(rank)]
