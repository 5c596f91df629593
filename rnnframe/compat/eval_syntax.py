"""What the syntax of an `eval` expression shows: whether it is elementwise, stays finite and compiles."""

from __future__ import annotations

import ast
from collections.abc import Collection

from rnnframe.tensor.masking import is_extreme

_FINITE_NAMES = """
    tanh sigmoid relu relu6 elu gelu swish silu softplus log_sigmoid abs square negative sign sin cos floor ceil round
    maximum minimum clip_by_value stop_gradient identity cast to_float add subtract multiply squared_difference
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_not zeros_like ones_like
    where_bc safe_log safe_exp float divide_no_nan
"""
_OVERFLOWING_NAMES = "exp expm1 log log1p sqrt rsqrt pow divide truediv floordiv floormod reciprocal"
_FINITE = set(_FINITE_NAMES.split())
_ELEMENTWISE = _FINITE | set(_OVERFLOWING_NAMES.split())
_NOT_FOR_XLA_NAMES = """
    py_function py_func numpy_function print Print strings as_string sparse ragged io image while_loop map_fn scan
    foldl foldr boolean_mask unique unique_with_counts dynamic_partition bincount edit_distance ctc_loss
    segment_sum segment_mean segment_min segment_max segment_prod
"""
_NOT_FOR_XLA = set(_NOT_FOR_XLA_NAMES.split())
_LIBRARIES = {"source", "tf", "tf_compat", "numpy", "np", "int", "len", "min", "max"}


def expression_options(expression: str, own_names: Collection[str]) -> dict[str, bool]:
    """`own_names` are those that the config defines, so they are not the library functions of the same name."""
    nodes = list(ast.walk(ast.parse(expression.strip(), mode="eval")))
    elementwise = all(_is_elementwise(node, own_names) for node in nodes)
    return {
        "elementwise": elementwise,
        "stays_finite": elementwise and all(map(_stays_finite, nodes)),
        "jit_compile": all(map(_compiles, nodes)),
        **({"has_extreme_constants": True} if elementwise and any(map(_is_extreme, nodes)) else {}),
    }


def _is_extreme(node: ast.AST) -> bool:
    """Whether it is a large number, a name such as `numpy.inf`, or the text in `float("-inf")`."""
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) or is_extreme(node.value)
    return str(getattr(node, "attr", None) or getattr(node, "id", "")).lower() in ("inf", "nan", "min", "max")


def _is_elementwise(node: ast.AST, own_names: Collection[str]) -> bool:
    if isinstance(node, ast.Call):
        if _called_name(node) == "source":
            return not node.keywords
        is_library = isinstance(node.func, ast.Name) or _root(node) in _LIBRARIES
        return _called_name(node) in _ELEMENTWISE and is_library and _root(node) not in own_names
    if isinstance(node, ast.Attribute):
        return not isinstance(node.value, ast.Call)
    return not isinstance(node, ast.Subscript | ast.MatMult | ast.Lambda | ast.comprehension)


def _stays_finite(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod | ast.Pow):
        return isinstance(node.right, ast.Constant) and not isinstance(node.op, ast.Pow)
    return not isinstance(node, ast.Call) or _called_name(node) in {"source", *_FINITE}


def _compiles(node: ast.AST) -> bool:
    if getattr(node, "attr", None) in _NOT_FOR_XLA or getattr(node, "id", None) == "self":
        return False
    return not isinstance(node, ast.Call) or _root(node) in {"", *_LIBRARIES, *_ELEMENTWISE}


def _called_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _root(call: ast.Call) -> str:
    """The variable that a dotted name starts with: `tf` for `tf.nn.relu(x)`."""
    node = call.func
    while isinstance(node, ast.Attribute):
        node = node.value
    return getattr(node, "id", "")
