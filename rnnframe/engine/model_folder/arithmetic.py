"""Tells from a string's syntax alone that evaluating it can only compute numbers.

The package evaluates three kinds of strings: an `eval` expression, a `max_seq_len`, and an initializer. Each may use
numbers, operators, indexing, and the functions and constants that are listed here by their full names.
"""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable, Collection

from rnnframe.core.initializers import is_known_to_initializers

_IN_TENSORFLOW = """
    abs acos add add_n argmax argmin asin asinh atan atan2 broadcast_to cast ceil clip_by_norm clip_by_value complex
    concat conj constant cos cosh cumprod cumsum divide divide_no_nan einsum elu equal erf erfc exp expand_dims expm1
    fill floor floordiv floormod gather gelu greater greater_equal identity imag is_finite is_inf is_nan l2_normalize
    leaky_relu less less_equal log log1p log_sigmoid log_softmax logical_and logical_not logical_or logical_xor matmul
    maximum minimum mod multiply multiply_no_nan negative norm not_equal one_hot ones ones_like pow range real
    reciprocal reduce_all reduce_any reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_std
    reduce_sum reduce_variance relu relu6 reshape reverse round rsqrt selu shape sigmoid sign silu sin sinh softmax
    softplus softsign sqrt square squared_difference squeeze stack stop_gradient subtract swish tan tanh tile to_float
    to_int32 transpose truediv where zeros zeros_like
    bool bfloat16 complex64 float16 float32 float64 int8 int16 int32 int64 uint8 newaxis
"""
_IN_NUMPY = "sqrt log log2 log10 exp sin cos tanh power pi e inf float32 float64 int32 int64 newaxis"
_LIBRARY_NAMES = {
    *(f"{module}.{name}" for module in ("tf", "tf.math", "tf.nn") for name in _IN_TENSORFLOW.split()),
    *(f"{module}.{name}" for module in ("np", "numpy", "math") for name in _IN_NUMPY.split()),
    *("abs", "float", "int", "max", "min"),
}
EXPRESSION_NAMES = frozenset({*_LIBRARY_NAMES, "source", "safe_log", "safe_exp", "where_bc"})
STEP_LIMIT_NAMES = frozenset({*_LIBRARY_NAMES, "max_len_from"})

_PLAIN_NODES = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Subscript, ast.Slice, ast.Tuple, ast.List),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load),
)


def beyond_arithmetic(expression: str, names: Collection[str]) -> str | None:
    """The first part of an expression that is more than arithmetic on `names`, if there is one."""
    return _offence(expression.strip(), names.__contains__)


def beyond_an_initializer(text: str) -> str | None:
    """The same for any other string of a net dict, since a layer may take any of its options for an initializer.

    A name that initializers do not know, such as a layer's, is harmless: evaluating it raises an error.
    """

    def is_allowed(name: str) -> bool:
        root, dot, _ = name.partition(".")
        return not dot or name in _LIBRARY_NAMES or not is_known_to_initializers(root)

    return _offence(text.lstrip(" \t"), is_allowed)  # `eval` strips exactly these characters.


def _offence(text: str, is_allowed: Callable[[str], bool]) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            found = _first_offence(ast.parse(text, mode="eval").body, is_allowed)
        return None if found is None else ast.unparse(found)
    except (SyntaxError, ValueError):
        return None  # What cannot be parsed cannot run.
    except (RecursionError, MemoryError):
        return text


def _first_offence(node: ast.AST, is_allowed: Callable[[str], bool]) -> ast.AST | None:
    parts: list[ast.AST]
    if isinstance(node, ast.Name | ast.Attribute):
        return None if (name := _dotted(node)) and is_allowed(name) else node
    if isinstance(node, ast.Constant):
        # An initializer's result is evaluated again if it is a string, so a string may only be a whole argument.
        return node if isinstance(node.value, str | bytes) else None
    if isinstance(node, ast.Call):
        if not _dotted(node.func) or any(keyword.arg is None for keyword in node.keywords):
            return node.func
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        if _dotted(node.func) in ("min", "max"):  # These return one of their arguments.
            parts = [node.func, *arguments]
        else:
            parts = [node.func, *(each for each in arguments if not isinstance(each, ast.Constant))]
    elif isinstance(node, _PLAIN_NODES):
        parts = list(ast.iter_child_nodes(node))
    else:
        return node
    return next((found for part in parts if (found := _first_offence(part, is_allowed))), None)


def _dotted(node: ast.AST) -> str | None:
    """A name such as `tf.nn.relu`, or None if the node is anything else."""
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None
