"""Activation functions by name, known without importing TensorFlow."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from rnnframe.errors import ConfigError, unknown
from rnnframe.lazy import Tensor, tf

Function = Callable[..., Tensor]
SMALLEST_PROBABILITY = 1e-20


def safe_log(x: Tensor, eps: float = SMALLEST_PROBABILITY) -> Tensor:
    return tf.math.log(tf.maximum(x, eps))


def _named(module: str, name: str) -> Function:
    return lambda x, **options: getattr(getattr(tf, module), name)(x, **options)


_IN_NN = "relu relu6 elu selu gelu swish silu leaky_relu softplus softsign softmax log_softmax"
_IN_MATH = "tanh sigmoid log_sigmoid abs square negative sign sin cos erf floor ceil round exp expm1 log log1p sqrt"
_RARE = "rsqrt reciprocal logical_not sinh cosh tan asin acos atan asinh erfc"

ACTIVATIONS: dict[str, Function] = {
    **{name: _named("nn", name) for name in _IN_NN.split()},
    **{name: _named("math", name) for name in f"{_IN_MATH} {_RARE}".split()},
    "identity": lambda x: x,
    "gelu_tanh": lambda x: tf.nn.gelu(x, approximate=True),
    "safe_log": safe_log,
    "safe_exp": lambda x: tf.exp(tf.minimum(x, 80.0)),
    "l2_normalize": lambda x: tf.math.l2_normalize(x, -1),
    "stop_gradient": lambda x: tf.stop_gradient(x),
}
_OPTIONS = {"safe_log": ("eps",), "leaky_relu": ("alpha",), "gelu": ("approximate",), "swish": ("beta",)}
OVER_FEATURES = {"softmax", "log_softmax", "l2_normalize"}
UNBOUNDED = {"exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "reciprocal", "sinh", "cosh", "tan", "asin", "acos", "/"}
"""These can turn a finite value, or its gradient, into an infinite one."""

_BINARY_OPERATOR = r"(?<=[^-+*/])(?<![\d.]e)([-+*/])"  # not the sign of a number or of its exponent
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Activation:
    """A name, or names and numbers joined by + - * /, such as "2*sigmoid-1"."""

    def __init__(self, spelling: str | None, options: Mapping[str, Any] | None = None) -> None:
        self.name = spelling or "identity"
        self.words = re.split(_BINARY_OPERATOR, "".join(self.name.split()))
        self._terms = [_term(word) for word in self.words[::2]]
        if options:
            takes = _OPTIONS.get(self.name.lower(), ())
            if stray := [key for key in options if key not in takes]:
                raise ConfigError(unknown(f"option of the activation {self.name!r}", stray[0], takes))
            self._terms = [functools.partial(self._terms[0], **options)]
        self.over_features = not OVER_FEATURES.isdisjoint(self.words)
        self.is_unbounded = not UNBOUNDED.isdisjoint(self.words)

    def __call__(self, x: Tensor) -> Tensor:
        return _evaluated([term(x) for term in self._terms], self.words[1::2])


def _evaluated(values: list[Tensor], operators: list[str]) -> Tensor:
    """Products and quotients come before sums, and otherwise the order is from left to right."""
    if not operators:
        return values[0]
    last = max(range(len(operators)), key=lambda index: (operators[index] in "+-", index))
    left, right = (
        _evaluated(values[: last + 1], operators[:last]),
        _evaluated(values[last + 1 :], operators[last + 1 :]),
    )
    return _OPERATORS[operators[last]](left, right)


def _term(word: str) -> Function:
    if re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", word):
        return lambda x: float(word)
    name = word.lower().rpartition(".")[2]
    if name not in ACTIVATIONS:
        raise ConfigError(unknown("activation", word, ACTIVATIONS))
    return ACTIVATIONS[name]
