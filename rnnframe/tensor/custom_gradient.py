"""`tf.custom_gradient` without its memory leak."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from rnnframe.lazy import tf


def custom_gradient(function: Callable[..., tuple[Any, Callable]]) -> Callable[..., Any]:
    """Like `tf.custom_gradient`, but a traced graph that uses it can be freed.

    TensorFlow keeps each backward function in a global table for ever, and with it the graph and the weights that the
    graph reads. Here the graph owns the backward function, and the table gets a weak reference.
    """

    @functools.wraps(function)
    def forward(*arguments: Any, **named: Any) -> tuple[Any, Callable]:
        result, backward = function(*arguments, **named)
        if not tf.inside_function():
            return result, backward
        tf.compat.v1.add_to_collection("rnnframe_backward_functions", backward)
        weak = weakref.proxy(backward)
        return result, lambda *gradients, **variables: weak(*gradients, **variables)

    return tf.custom_gradient(forward)
