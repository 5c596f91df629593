"""Traced functions, and running them side by side."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from rnnframe.lazy import tf

Item = TypeVar("Item")
Answer = TypeVar("Answer")

TRACING = threading.RLock()
"""Hold it to plan or trace on first use, where several batches may run side by side."""


def traced(function: Callable[..., Any], signature: list[Any], eager: bool = False) -> Callable[..., Any]:
    """`function`, traced once for arguments that fit `signature`. With `eager` it runs op by op, for a debugger."""
    specs = tf.nest.flatten(signature)

    def flat_function(*tensors: Any) -> Any:
        return function(*tf.nest.pack_sequence_as(signature, tensors))

    # Flat tensors into a concrete function skip most of the Python that a call of a `tf.function` costs.
    run = flat_function if eager else tf.function(flat_function, autograph=False).get_concrete_function(*specs)
    convert, flatten, tensor = tf.convert_to_tensor, tf.nest.flatten, tf.Tensor

    def call(*arguments: Any) -> Any:
        pairs = zip(flatten(arguments), specs, strict=True)
        return run(*(value if isinstance(value, tensor) else convert(value, spec.dtype) for value, spec in pairs))

    return call


def to_numpy(nest: Any) -> Any:
    return tf.nest.map_structure(lambda value: value.numpy() if tf.is_tensor(value) else value, nest)


def scalar(dtype: str) -> Any:
    return tf.TensorSpec((), dtype)


def in_threads(
    function: Callable[[Item], Answer], items: Iterable[Item], threads: int
) -> Generator[tuple[Item, Answer], None, None]:
    """Each item with its answer, in order. TensorFlow frees the interpreter while it computes."""
    if threads == 1:
        yield from ((item, function(item)) for item in items)
        return
    pool = ThreadPoolExecutor(threads, "rnnframe-step")
    running: collections.deque[tuple[Item, Future[Answer]]] = collections.deque()
    try:
        for item in items:
            running.append((item, _started(pool, function, item)))
            if len(running) > 2 * threads:
                first, answer = running.popleft()
                yield first, answer.result()
        yield from ((item, answer.result()) for item, answer in running)
    finally:
        pool.shutdown(cancel_futures=True)


def _started(pool: ThreadPoolExecutor, function: Callable[[Item], Answer], item: Item) -> Future[Answer]:
    """A pool takes no work once a program's main thread has ended, though its other threads may go on decoding."""
    with contextlib.suppress(RuntimeError):
        return pool.submit(function, item)
    done: Future[Answer] = Future()
    done.set_result(function(item))
    return done
