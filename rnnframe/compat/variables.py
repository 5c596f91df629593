"""`tf.get_variable`, for a layer class that a config defines in RETURNN's manner."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf

Provider = Callable[[str, tuple[int, ...], Any, bool, str], Tensor]
"""(name, shape, initializer, trainable, dtype) -> the parameter's value"""

_PROVIDER: ContextVar[tuple[Provider, str] | None] = ContextVar("parameters", default=None)


@contextlib.contextmanager
def provided_by(provider: Provider, prefix: str = "") -> Iterator[None]:
    token = _PROVIDER.set((provider, prefix))
    try:
        yield
    finally:
        _PROVIDER.reset(token)


def variable_scope(name: str, *_: Any, **__: Any) -> contextlib.AbstractContextManager[None]:
    current = _PROVIDER.get()
    return provided_by(current[0], f"{current[1]}{name}/") if current else contextlib.nullcontext()


def get_variable(
    name: str, shape: Any = None, dtype: Any = None, initializer: Any = None, trainable: bool | None = None
) -> Tensor:
    current = _PROVIDER.get()
    if current is None:
        raise ConfigError("tf.get_variable works only in a layer class; in an 'eval', read a 'variable' layer")
    provider, prefix = current
    sizes = tuple(tf.TensorShape(initializer.shape if shape is None else shape).as_list())
    return provider(prefix + name, sizes, initializer, trainable is not False, tf.as_dtype(dtype or "float32").name)
