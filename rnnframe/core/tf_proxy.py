"""The `tf` that a config's own code sees: TensorFlow, but with random numbers that follow from the layer's seed."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar, Literal, cast

from rnnframe.core.user_files import is_users_module
from rnnframe.kernels import random_numbers
from rnnframe.kernels.extrema import extremum
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient

Seeds = Callable[[], Tensor]
"""Gives a fresh seed each time that it is called."""

_SEEDS: ContextVar[Seeds | None] = ContextVar("seeds", default=None)
_ODD = 6364136223846793005  # Multiplying by an odd number permutes the 64-bit integers.


@contextlib.contextmanager
def drawing_from(seeds: Seeds) -> Iterator[None]:
    token = _SEEDS.set(seeds)
    try:
        yield
    finally:
        _SEEDS.reset(token)


def _branch(key: Tensor, iteration: Tensor = 0) -> contextlib.AbstractContextManager[None]:
    """Seeds for a branch or a loop body. They depend on `iteration` alone, so traced and eager runs draw the same."""
    draws = iter(range(1, 2**31))
    return drawing_from(
        lambda: key * _ODD + tf.stack([tf.constant(next(draws), tf.int64), tf.cast(iteration, tf.int64)])
    )


# Each function below takes the seeds and then the arguments of TensorFlow's function, of which it ignores `seed`.


def _uniform(seeds: Seeds, shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = "float32", **_: Any) -> Tensor:
    if tf.as_dtype(dtype) == tf.float32:
        low, high = (tf.cast(bound, tf.float32) for bound in (minval, 1 if maxval is None else maxval))
        return random_numbers.uniform(shape, seeds()) * (high - low) + low
    return tf.random.stateless_uniform(shape, seeds(), minval, maxval, tf.as_dtype(dtype), alg="philox")


def _normal(seeds: Seeds, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", **_: Any) -> Tensor:
    if tf.as_dtype(dtype) == tf.float32:
        return random_numbers.normal(shape, seeds()) * tf.cast(stddev, tf.float32) + tf.cast(mean, tf.float32)
    return tf.random.stateless_normal(shape, seeds(), mean, stddev, tf.as_dtype(dtype), alg="philox")


def _truncated(
    seeds: Seeds, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", **_: Any
) -> Tensor:
    return tf.random.stateless_truncated_normal(shape, seeds(), mean, stddev, tf.as_dtype(dtype), alg="philox")


def _gamma(seeds: Seeds, shape: Any, alpha: Any, beta: Any = None, dtype: Any = "float32", **_: Any) -> Tensor:
    each = tf.shape(tf.cast(alpha, dtype) + tf.cast(0 if beta is None else beta, dtype))
    return tf.random.stateless_gamma(tf.concat([tf.cast(shape, tf.int32), each], 0), seeds(), alpha, beta, dtype)


def _poisson(seeds: Seeds, shape: Any, lam: Any, dtype: Any = "float32", **_: Any) -> Tensor:
    return tf.random.stateless_poisson(tf.concat([tf.cast(shape, tf.int32), tf.shape(lam)], 0), seeds(), lam, dtype)


def _categorical(seeds: Seeds, logits: Tensor, num_samples: Any, dtype: Any = None, **_: Any) -> Tensor:
    return tf.random.stateless_categorical(logits, num_samples, seeds(), dtype or tf.int64)


def _shuffle(seeds: Seeds, value: Tensor, **_: Any) -> Tensor:
    return tf.gather(value, tf.argsort(_uniform(seeds, tf.shape(value)[:1]), stable=True))


def _dropout(seeds: Seeds, x: Tensor, rate: Any, noise_shape: Any = None, **_: Any) -> Tensor:
    x = tf.convert_to_tensor(x)
    if x.dtype != tf.float32 or (isinstance(rate, float) and not 0 < rate < 1):
        return tf.nn.experimental.stateless_dropout(x, rate, seeds(), "philox", noise_shape)
    shape = tf.shape(x) if noise_shape is None else noise_shape
    if isinstance(shape, list | tuple):
        shape = [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(shape)]
    return tf.where(random_numbers.uniform(shape, seeds()) >= rate, x / (1 - rate), 0.0)


def _cond(seeds: Seeds, pred: Tensor, true_fn: Callable, false_fn: Callable, **_: Any) -> Any:
    key = seeds()

    def taken(function: Callable) -> Any:
        with _branch(key):
            return function()

    return tf.cond(pred, lambda: taken(true_fn), lambda: taken(false_fn))


def _while_loop(
    seeds: Seeds, cond: Callable, body: Callable, loop_vars: Any, shape_invariants: Any = None, *more: Any, **named: Any
) -> Any:
    key = seeds()

    def step(count: Tensor, state: list[Any]) -> tuple[Tensor, list[Any]]:
        with _branch(key, count):
            return count + 1, tf.nest.pack_sequence_as(state, tf.nest.flatten(body(*state)))

    named.pop("return_same_structure", None)
    shapes = shape_invariants and (tf.TensorShape([]), list(shape_invariants))
    start = (tf.constant(0), list(loop_vars))
    _, state = tf.while_loop(lambda _, state: cond(*state), step, start, shapes, *more, **named)
    return tf.nest.pack_sequence_as(loop_vars, tf.nest.flatten(state))


def _numbered(elems: Any) -> tuple[Tensor, Any]:
    return tf.range(tf.shape(tf.nest.flatten(elems)[0])[0]), elems


def _by_element(seeds: Seeds, function: Callable) -> Callable:
    """Wrap `function` to take (index, element) pairs, and to draw other numbers for each index."""
    key = seeds()

    def apply(*arguments: Any) -> Any:
        *carried, (number, element) = arguments
        with _branch(key, number):
            return function(*carried, element)

    return apply


def _map_fn(seeds: Seeds, fn: Callable, elems: Any, dtype: Any = None, *more: Any, **named: Any) -> Any:
    like = tf.nest.map_structure(lambda each: tf.convert_to_tensor(each).dtype, elems)
    named["fn_output_signature"] = named.get("fn_output_signature") or dtype or like
    return tf.map_fn(_by_element(seeds, fn), _numbered(elems), None, *more, **named)


def _folding(name: str) -> Callable[..., Any]:
    def fold(seeds: Seeds, fn: Callable, elems: Any, initializer: Any = None, *more: Any, **named: Any) -> Any:
        if initializer is not None:
            return getattr(tf, name)(_by_element(seeds, fn), _numbered(elems), initializer, *more, **named)
        # The first element starts the fold, so the accumulator is an (index, value) pair too.
        apply = _by_element(seeds, lambda carried, element: fn(carried[1], element))
        return getattr(tf, name)(lambda so_far, x: (x[0], apply(so_far, x)), _numbered(elems), None, *more, **named)[1]

    return fold


_STATELESS: dict[str, Callable[..., Any]] = {
    "random.uniform": _uniform,
    "random.normal": _normal,
    "random.truncated_normal": _truncated,
    "random.gamma": _gamma,
    "random.poisson": _poisson,
    "random.categorical": _categorical,
    "random.shuffle": _shuffle,
    "nn.dropout": _dropout,
    "cond": _cond,
    "while_loop": _while_loop,
    "map_fn": _map_fn,
    **{name: _folding(name) for name in ("scan", "foldl", "foldr")},
}


def stateless(name: str, /, *arguments: Any, **named: Any) -> Any:
    """Call the TensorFlow function of this dotted name. Outside a layer there is no seed, and it is the real one."""
    if seeds := _SEEDS.get():
        return _STATELESS[name](seeds, *arguments, **named)
    return real(name)(*arguments, **named)


def _reduced_to_extreme(
    mode: Literal["max", "min"], input_tensor: Tensor, axis: Any = None, keepdims: bool = False, name: Any = None
) -> Tensor:
    """`tf.reduce_max` or `tf.reduce_min`, with a gradient that is right under XLA."""
    tensor = tf.convert_to_tensor(input_tensor)
    rank = tensor.shape.rank
    if not (rank and tensor.dtype.is_floating) or any(map(tf.is_tensor, tf.nest.flatten(axis))):
        return real(f"reduce_{mode}")(tensor, axis, keepdims, name)
    axes = [range(rank)[each] for each in (range(rank) if axis is None else tf.nest.flatten(axis))]
    result = extremum(mode, tensor, axes)
    return result if keepdims or not axes else tf.squeeze(result, axes)


def real(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), importlib.import_module("tensorflow"))


class TensorFlow:
    """Stands for the module `tensorflow`, or for one within it. The real one is neither changed nor imported early."""

    submodules: ClassVar[frozenset[str]] = frozenset({"random", "nn"})

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") and attribute != "__version__":
            raise AttributeError(attribute)
        name = self._prefix + attribute
        return type(self)(f"{name}.") if name in self.submodules else self._find(name)

    def _find(self, name: str) -> Any:
        if name in ("reduce_max", "reduce_min"):
            return functools.partial(_reduced_to_extreme, "max" if name == "reduce_max" else "min")
        if name == "custom_gradient":
            return lambda f=None: custom_gradient if f is None else custom_gradient(f)
        return functools.partial(stateless, name) if name in _STATELESS else real(name)

    def __repr__(self) -> str:
        return f"<module 'tensorflow.{self._prefix}'>".replace(".'", "'")


class _HelperModule:
    """A module of the user's, whose attributes pass through `adapt` when they are read."""

    def __init__(self, module: types.ModuleType, adapt: Callable[[Any], Any]) -> None:
        vars(self).update(_module=module, _adapt=adapt)

    def __getattr__(self, name: str) -> Any:
        return self._adapt(getattr(self._module, name))

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._module, name, value)


def seeing(function: Callable, stand_in: TensorFlow, own_builtins: Mapping[str, Any]) -> Callable:
    """Copy a function from an ordinary module, so that it and the user's helpers that it calls use `stand_in`."""
    if isinstance(function, functools.partial):
        return functools.partial(seeing(function.func, stand_in, own_builtins), *function.args, **function.keywords)
    if isinstance(function, types.MethodType):
        return types.MethodType(seeing(function.__func__, stand_in, own_builtins), function.__self__)
    if not isinstance(function, types.FunctionType) or cast(Any, function).__builtins__ is not vars(builtins):
        return function
    names: dict[str, Any] = {"__builtins__": own_builtins}
    adapted = functools.partial(seeing, stand_in=stand_in, own_builtins=own_builtins)
    copies: dict[Any, Any] = {}

    # These may have been imported by name, as in `from tensorflow import random`.
    replaced = (*TensorFlow.submodules, *_STATELESS) if "tensorflow" in sys.modules else ()
    by_name = {id(real(name)): name for name in replaced}

    def swapped(value: Any) -> Any:
        if id(value) in by_name:
            return functools.reduce(getattr, by_name[id(value)].split("."), stand_in)
        if isinstance(value, types.ModuleType):
            if value.__name__ == "tensorflow":
                return stand_in
            return _HelperModule(value, swapped) if is_users_module(vars(value)) else value
        if not isinstance(value, types.FunctionType):
            return value
        if value.__globals__ is not function.__globals__:
            if not is_users_module(value.__globals__):
                return value
            # The helper is copied only when it is called, since modules may import each other.
            return functools.wraps(value)(lambda *arguments, **named: adapted(value)(*arguments, **named))
        if value not in copies:
            copies[value] = value  # This ends the recursion for a function that has itself in its closure.
            cells = tuple(map(swapped_cell, value.__closure__ or ()))
            copies[value] = types.FunctionType(value.__code__, names, value.__name__, value.__defaults__, cells)
            copies[value].__kwdefaults__ = value.__kwdefaults__
        return copies[value]

    def swapped_cell(cell: types.CellType) -> types.CellType:
        with contextlib.suppress(ValueError):  # Reading an empty cell raises this.
            if (value := swapped(cell.cell_contents)) is not cell.cell_contents:
                return types.CellType(value)
        return cell

    names.update({name: swapped(value) for name, value in function.__globals__.items() if name != "__builtins__"})
    return swapped(function)
