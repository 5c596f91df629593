"""A program's step as a function from NumPy arrays to NumPy arrays, traced once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rnnframe.lazy import tf


def traced(function: Callable[..., Any], signature: list[Any], eager: bool = False) -> Callable[..., Any]:
    """`function` for arguments that fit `signature`. With `eager` it runs op by op, for a debugger."""
    specs = tf.nest.flatten(signature)

    def flat_function(*tensors: Any) -> Any:
        return function(*tf.nest.pack_sequence_as(signature, tensors))

    # Flat tensors into a concrete function skip most of the Python that a call of a `tf.function` costs.
    run = flat_function if eager else tf.function(flat_function, autograph=False).get_concrete_function(*specs)

    def call(*arguments: Any) -> Any:
        values = tf.nest.flatten(arguments)
        pairs = zip(values, specs, strict=True)
        return run(*(None if spec is None else tf.convert_to_tensor(value, spec.dtype) for value, spec in pairs))

    return call


def to_numpy(nest: Any) -> Any:
    return tf.nest.map_structure(lambda value: value.numpy() if tf.is_tensor(value) else value, nest)


def scalar(dtype: str) -> Any:
    return tf.TensorSpec((), dtype)
