"""A loop's outputs whose padded size changes from step to step, as it does when values decide a length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data
from rnnframe.tensor.masking import fit
from rnnframe.tensor.size import Size, Symbol


def symbols_of(templates: Iterable[Data]) -> set[Symbol]:
    sizes = (dim.size for template in templates for dim in template.dynamic_dims)
    return {symbol for size in sizes if isinstance(size, Size) for symbol in size.symbols}


def padded_to_longest(arrays: Sequence[Tensor], template: Data, outside: Iterable[Data]) -> Sequence[Tensor]:
    """Pad all steps of a value to the same size, so that they can be concatenated.

    `arrays` are the `tf.TensorArray`s of its tensor and of its lengths. No padding is needed if all its dims derive
    from the values `outside` the loop.
    """
    if symbols_of([template]) <= symbols_of(outside):
        return arrays
    values, *lengths = arrays
    longest = [tf.maximum(tf.reduce_max(array.concat()), 1) for array in lengths]

    def body(index: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
        tensor = values.read(index)
        for dim, size in zip(template.dynamic_dims, longest, strict=True):
            tensor = fit(tensor, template.axis(dim), size)
        return index + 1, result.write(index, tensor)

    empty = tf.TensorArray(template.dtype, values.size(), element_shape=template.batch_shape, infer_shape=False)
    return [tf.while_loop(lambda index, _: index < values.size(), body, (0, empty))[1], *lengths]
