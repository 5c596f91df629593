"""TensorFlow 1's names, keywords and habits, on the `tf` that a config sees."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rnnframe.compat.variables import get_variable, variable_scope
from rnnframe.core.tf_proxy import TensorFlow, real, stateless
from rnnframe.lazy import Tensor, tf

V1 = "compat.v1."

# A config that uses one of these was written for TensorFlow 1.
TELLTALE_NAMES = frozenset(
    {"random_uniform", "random_normal", "truncated_normal", "random_shuffle", "log", "is_finite", "to_float", "Print"}
)
_OLD_KEYWORDS = frozenset({"keep_dims", "reduction_indices", "squeeze_dims", "dimension", "dim"})


def _dropout(x: Tensor, keep_prob: Any = None, noise_shape: Any = None, *_: Any, rate: Any = None, **__: Any) -> Tensor:
    return stateless("nn.dropout", x, 1 - keep_prob if rate is None else rate, noise_shape)


def _dropout_by_rate(x: Tensor, *arguments: Any, **named: Any) -> Tensor:
    return _dropout(x, *arguments, **named) if "keep_prob" in named else stateless("nn.dropout", x, *arguments, **named)


def _multinomial(logits: Tensor, num_samples: Any, *_: Any, output_dtype: Any = None, **__: Any) -> Tensor:
    return stateless("random.categorical", logits, num_samples, output_dtype)


def _poisson(lam: Any, shape: Any, dtype: Any = "float32", *_: Any, **__: Any) -> Tensor:
    return stateless("random.poisson", shape, lam, dtype)


def _where(condition: Tensor, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """In TensorFlow 1 a vector of flags chooses whole rows. What it refused broadcasts as in TensorFlow 2."""
    ranks = [tf.convert_to_tensor(value).shape.rank for value in (condition, x, y) if value is not None]
    if len(ranks) == 3 and ranks[0] == 1 and ranks[1] and ranks[1] == ranks[2]:
        condition = tf.reshape(condition, [-1] + [1] * (ranks[1] - 1))
    return tf.where(condition, x, y, name)


def _routed(name: str) -> Callable[..., Any]:
    return functools.partial(stateless, name)


_GONE: dict[str, Any] = {
    "random_uniform": _routed("random.uniform"),
    "random_normal": _routed("random.normal"),
    "truncated_normal": _routed("random.truncated_normal"),
    "random_shuffle": _routed("random.shuffle"),
    "random_gamma": _routed("random.gamma"),
    "random_poisson": _poisson,
    "multinomial": _multinomial,
    "random.multinomial": _multinomial,
    "get_variable": get_variable,
    "variable_scope": variable_scope,
}
_CHANGED: dict[str, Callable[..., Any]] = {"where": _where, "nn.dropout": _dropout, "random.poisson": _poisson}


class WithOldNames(TensorFlow):
    """TensorFlow 2, which falls back on version 1 for a name or a keyword that it lacks."""

    submodules = frozenset({"compat", "compat.v1", "compat.v2"}).union(
        f"{version}{name}" for version in ("", V1, "compat.v2.") for name in ("random", "nn")
    )

    def _find(self, name: str) -> Any:
        plain = name.removeprefix(V1).removeprefix("compat.v2.")
        if plain in _GONE:
            return _GONE[plain]
        if name.startswith(V1):
            found = _CHANGED.get(plain) or (super()._find(plain) if plain.startswith(_DRAWING) else None)
            return found or real(name)
        if plain == "nn.dropout":
            return _dropout_by_rate
        try:
            found = super()._find(plain)
        except AttributeError as error:
            try:
                return real(V1 + plain)
            except AttributeError:
                raise error from None
        return _taking_old_keywords(found, plain) if plain.startswith(_WITH_OLD_KEYWORDS) else found


_DRAWING = ("cond", "while_loop", "map_fn", "scan", "fold", "random.")
_WITH_OLD_KEYWORDS = ("reduce_", "squeeze", "expand_dims", "argm", "norm", "nn.softmax", "nn.log_softmax", "nn.l2_no")


def _taking_old_keywords(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        return (function if _OLD_KEYWORDS.isdisjoint(named) else real(V1 + name))(*arguments, **named)

    return call


class ForVersion1(WithOldNames):
    """For a config that was written for TensorFlow 1, whose `where` means something else."""

    def _find(self, name: str) -> Any:
        return _where if name == "where" else super()._find(name)
