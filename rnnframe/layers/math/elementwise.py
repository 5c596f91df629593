"""Layers that combine several inputs value by value, broadcasting over the axes that some of them lack."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, Literal

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.out_type import with_stated_type
from rnnframe.core.registry import LAYERS, register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError, unknown
from rnnframe.layers.nn.linear import Activated
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import Broadcast
from rnnframe.tensor.data import Data, dense
from rnnframe.tensor.dim import Dim


class Elementwise(Layer):
    """A layer that broadcasts its sources to their common shape and combines them value by value."""

    broadcasts = True

    allow_broadcast_all_sources: bool = option(
        False, "Combine each position of one source with each of another, where their axes differ."
    )

    def operands(self) -> list[Layer]:
        return self.source_layers

    @property
    def _is_outer(self) -> bool:
        return self.allow_broadcast_all_sources or self.common.out_shape is not None

    def common_template(self) -> Data:
        if not self.operands():
            raise ConfigError("expected at least one source in 'from'")
        templates = [layer.output for layer in self.operands()]
        self.broadcast = self.paired(Broadcast(templates, self._is_outer))
        return self.broadcast.template

    def may_broadcast(self, stays_finite: bool) -> bool:
        """To broadcast over all steps of a loop, the runner fills the missing steps with zeros that no mask covers."""
        return stays_finite or bool(self.scope.search)

    def typed(self, template: Data) -> Data:
        """The output's template, given the common shape of the sources."""
        return template

    def plan(self) -> Data:
        return self.typed(self.common_template())

    def guess(self) -> Guess | None:
        known = [layer.output for layer in self.operands() if layer.is_planned]
        stated = self.common.out_type if isinstance(self.common.out_type, Mapping) else {}
        if known:
            confidence, template = Confidence.SOME_INPUTS, Broadcast(known, self._is_outer).template
        elif guess := super().guess():
            confidence, template = guess
        elif stated.get("shape") is not None and None not in stated["shape"]:
            return Confidence.CERTAIN, Data(**{"name": self.path, **stated})
        else:
            return None
        if self.common.width and not template.sparse and template.dim != self.common.width:
            template = template.with_features(self.out_features())
        if stated and None in (stated.get("shape") or ()) and not template.dynamic_dims:
            return None  # The stated shape has a time axis, and only a planned input can say which one.
        return confidence, with_stated_type(stated, template, self.path) if stated else self.typed(template)


_COMBINATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": operator.add,
    "average": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "truediv": operator.truediv,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pow": operator.pow,
    "maximum": lambda a, b: tf.maximum(a, b),
    "minimum": lambda a, b: tf.minimum(a, b),
    "squared_difference": lambda a, b: tf.math.squared_difference(a, b),
    "logaddexp": lambda a, b: tf.reduce_logsumexp(tf.stack([a + tf.zeros_like(b), b + tf.zeros_like(a)]), 0),
    "logical_and": operator.and_,
    "logical_or": operator.or_,
}
_SYNONYMS = {"subtract": "sub", "multiply": "mul", "div": "truediv", "divide": "truediv", "avg": "average"}
_SYNONYMS |= {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow"}
_SYNONYMS |= {"max": "maximum", "min": "minimum"}
_UNBOUNDED = ("truediv", "floordiv", "mod", "pow")


@register_layer_class
class Combine(Elementwise, Activated):
    """Adds, multiplies or otherwise combines its sources.

    Output: the common shape of the sources.
    """

    layer_class = "combine"

    kind: str = option(help=f"One of {', '.join(_COMBINATIONS)}; or eval, which is the class `eval`.")
    with_bias: bool = option(False, "Add a bias `b`, before the activation.")

    @classmethod
    def variant(cls, given: Mapping[str, Any]) -> type[Layer]:
        return LAYERS["eval"] if given.get("kind") == "eval" else cls

    def plan(self) -> Data:
        self.operation = _SYNONYMS.get(self.kind.lower(), self.kind.lower())
        if self.operation not in _COMBINATIONS:
            raise ConfigError(unknown("kind", self.kind, [*_COMBINATIONS, "eval"]))
        template = self.common_template()
        dtypes = {source.dtype for source in self.sources}
        if len(dtypes) > 1 or (template.dtype == "bool") != self.operation.startswith("logical"):
            raise ConfigError(f"cannot {self.kind!r} values of the dtype {' and '.join(sorted(dtypes))}; use 'cast'")
        if self.operation in ("truediv", "average") and not template.dtype.startswith(("float", "complex")):
            template = template.replace(**dense())
        if self.with_bias:
            self.declare_param("b", [template.width], 0.0)
        self.keeps_padding = self.operation in ("add", "sub", "average", "maximum", "minimum")
        template = self.activated_template(template)
        self.broadcasts = self.may_broadcast(self.operation not in _UNBOUNDED and not self.function.is_unbounded)
        return template

    def streaming(self, time: Dim) -> Streaming:
        return self.activation_streaming()

    def call(self, run: Call) -> Data:
        values, is_unbounded = run.sources, self.operation in _UNBOUNDED
        tensors = self.broadcast.tensors_with_fill(values, 1) if is_unbounded else self.broadcast.tensors(values)
        tensor = functools.reduce(_COMBINATIONS[self.operation], [tf.cast(x, self.output.dtype) for x in tensors])
        result = self.broadcast.wrap(tensor / len(values) if self.operation == "average" else tensor, values)
        if self.with_bias:
            result = result.with_last(result.features)
            result = result.with_placeholder(result.placeholder + run.param("b"))
        return self.activated(run, result)


@register_layer_class
class Compare(Elementwise):
    """Compares the sources with each other, or with `value`. With several, all neighbours must compare true.

    Output: the common shape of the sources, as flags.
    """

    layer_class = "compare"
    defines_type = True

    kind: Literal[
        "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and", "logical_or"
    ] = option("equal", "The comparison.")
    value: bool | int | float | str | None = option(None, "A constant to compare with.")

    def plan(self) -> Data:
        if len(self.sources) + (self.value is not None) < 2:
            raise ConfigError("expected a 'value', or a second source, to compare with")
        if self.kind.startswith("logical") and self.sources[0].dtype != "bool":
            raise ConfigError(f"expected flags for the kind {self.kind!r}, found {self.sources[0]}")
        return super().plan()

    def typed(self, template: Data) -> Data:
        return template.replace(dtype="bool", sparse_dim=2 if template.sparse else None)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        tensors = self.broadcast.tensors(run.sources)
        if isinstance(self.value, float) and tensors[0].dtype.is_integer:
            tensors = [tf.cast(tensor, tf.float32) for tensor in tensors]
        tensors += [] if self.value is None else [tf.constant(self.value)]
        tensors = [tf.cast(tensor, tensors[0].dtype) for tensor in tensors]
        results = map(getattr(tf, self.kind), tensors, tensors[1:])
        return self.broadcast.wrap(functools.reduce(tf.logical_and, results), run.sources)


@register_layer_class
class Switch(Elementwise):
    """Takes each value from one of two inputs, by a flag.

    Output: the common shape of the three.
    """

    layer_class = "switch"
    keeps_padding = True
    takes_sources = False

    condition: Ref | bool = option(help="The flags.")
    true_from: Ref | bool | int | float | None = option(help="A layer or a number.")
    false_from: Ref | bool | int | float | None = option(help="A layer or a number.")

    def link(self) -> None:
        choices = [self.true_from, self.false_from]
        self.used = [choices[not self.condition]] if isinstance(self.condition, bool) else [*choices, self.condition]
        if None in self.used:
            raise ConfigError("'true_from' and 'false_from' must each be a layer or a number")
        self.source_layers = [self.scope.resolve(name) for name in self.used if isinstance(name, Ref)]

    def typed(self, template: Data) -> Data:
        choices = [self.scope.resolve(name) for name in self.used[:2] if isinstance(name, Ref)]
        if known := [layer.output for layer in choices if layer.is_planned]:
            kind = max(known, key=lambda choice: choice.sparse)
            return template.with_dims(template.dims, dtype=kind.dtype, sparse=kind.sparse, sparse_dim=kind.sparse_dim)
        kinds = {type(number) for number in self.used[:2]}
        return template.with_dims(
            template.dims, **dense("float32" if float in kinds else "int32" if int in kinds else "bool")
        )

    def guess(self) -> Guess | None:
        choices = [self.scope.resolve(name) for name in self.used[:2] if isinstance(name, Ref)]
        return super().guess() if not choices or any(x.is_planned for x in choices) else Layer.guess(self)

    def plan(self) -> Data:
        if isinstance(self.condition, Ref) and self.sources[-1].dtype != "bool":
            raise ConfigError(f"expected a 'condition' that holds flags, found {self.sources[-1]}")
        return super().plan()

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        tensors = iter(self.broadcast.tensors(run.sources))
        given = [next(tensors) if isinstance(name, Ref) else name for name in self.used]
        choices = [tf.cast(choice, self.output.dtype) for choice in given[:2]]
        return self.broadcast.wrap(tf.where(given[2], *choices) if given[2:] else choices[0], run.sources)
