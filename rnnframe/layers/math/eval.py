"""`eval`: a layer written as an expression or a function in the config."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import Any, Literal

from rnnframe.core.call import Call
from rnnframe.core.config_code import config_code, dialect_of
from rnnframe.core.out_type import with_stated_type
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.layers.math.elementwise import Elementwise
from rnnframe.layers.math.whole_sequences import WholeSequences, wants_sequences
from rnnframe.layers.nn.linear import Activated
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.masking import masked

_BOUNDED_NAMES = """
    tanh sigmoid relu relu6 elu gelu swish silu softplus log_sigmoid abs square negative sign sin cos floor ceil round
    maximum minimum clip_by_value stop_gradient identity cast to_float add subtract multiply squared_difference
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_not zeros_like ones_like
    where_bc safe_log safe_exp float divide_no_nan
"""
_UNBOUNDED_NAMES = "exp expm1 log log1p sqrt rsqrt pow divide truediv floordiv floormod reciprocal"
_BOUNDED, _UNBOUNDED = set(_BOUNDED_NAMES.split()), set(_UNBOUNDED_NAMES.split())
_NOT_FOR_XLA_NAMES = """
    py_function py_func numpy_function print Print strings as_string sparse ragged io image while_loop map_fn scan
    foldl foldr boolean_mask unique unique_with_counts dynamic_partition bincount edit_distance ctc_loss
    segment_sum segment_mean segment_min segment_max segment_prod
"""
_NOT_FOR_XLA = set(_NOT_FOR_XLA_NAMES.split())
_LIBRARIES = {"source", "tf", "tf_compat", "numpy", "np", "int", "len", "min", "max"}

Reach = Literal["bounded", "unbounded", "anything"]


def reach_of(expression: str) -> Reach:
    """Whether an expression works value by value, and if so whether finite values stay finite."""
    try:
        tree = ast.parse(expression.strip(), mode="eval")
    except SyntaxError as error:
        raise ConfigError(f"cannot read the expression {expression!r}: {error.msg}") from error
    reach: Reach = "bounded"
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            if name in _UNBOUNDED:
                reach = "unbounded"
            elif name not in _BOUNDED and (name != "source" or node.keywords):
                return "anything"
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod | ast.Pow):
            reach = reach if isinstance(node.right, ast.Constant) and not isinstance(node.op, ast.Pow) else "unbounded"
        elif isinstance(node, ast.Subscript | ast.MatMult | ast.Lambda | ast.comprehension) or (
            isinstance(node, ast.Attribute) and isinstance(node.value, ast.Call)
        ):
            return "anything"
    return reach


def is_compilable(expression: str) -> bool:
    """Whether XLA takes it. What a function of the config's would do cannot be known."""
    for node in ast.walk(ast.parse(expression.strip(), mode="eval")):
        if getattr(node, "attr", None) in _NOT_FOR_XLA or getattr(node, "id", None) == "self":
            return False
        if isinstance(node, ast.Call):
            root = node.func
            while isinstance(root, ast.Attribute):
                root = root.value
            if isinstance(root, ast.Name) and root.id not in _LIBRARIES | _BOUNDED | _UNBOUNDED:
                return False
    return True


@register_layer_class
class Eval(Elementwise, Activated):
    """Computes an expression, in which `source(i)` is the i-th source, ready to broadcast against the others.

    Output: the common shape of the sources, unless `out_type` or `n_out` states another.
    """

    layer_class = "eval"
    defines_type = True
    ignored_options = {"eval_for_output_loss": "the loss is always on the expression's result"}

    eval: str | Callable = option(
        help="It sees `source`, `tf`, `numpy`, `safe_log` and `self`; a function gets `source` and `self`."
    )
    eval_locals: Mapping[str, Any] | None = option(
        None, "Further names for the expression, or arguments for the function."
    )
    kind: Literal["eval"] = option("eval", "Lets `combine` stand for this class.")
    with_bias: bool = option(False, "Add a bias `b`, before the activation.")

    def link(self) -> None:
        super().link()
        self.reach = reach_of(self.eval) if isinstance(self.eval, str) else "anything"
        self.compiles = isinstance(self.eval, str) and is_compilable(self.eval)
        self.varies_by_step = isinstance(self.eval, str) and ("random" in self.eval or "dropout" in self.eval)
        self.dialect = dialect_of(self)
        self.dialect.link(self, self.eval)

    def plan(self) -> Data:
        stated = self.common.out_type
        # Code that is free to do anything may take sources that do not broadcast against each other.
        self.allow_broadcast_all_sources |= self.reach == "anything" and stated is not None and not self._alike()
        template = self.common_template() if self.source_layers else Data.of([])
        if callable(stated):
            sources = [self.dialect.layer(source) for source in self.source_layers]
            with config_code("its 'out_type'"):
                stated = stated(name=self.name, sources=sources, network=self.dialect.layer(self).network)
        if isinstance(stated, Data):
            template = Data.replace(Data.of([]), **vars(stated))
        elif stated is not None or self.common.width not in (None, template.dim):
            width = {} if self.common.width is None else {"dim": self.common.width}
            template = with_stated_type({**width, **(stated or {})}, template, self.path)
        if self.with_bias:
            self.declare_param("b", [template.width], 0.0)
        self.keeps_shape = self.reach != "anything" and bool(self.source_layers) and self._fits(template)
        self.broadcasts = self.keeps_shape
        if wants_sequences(self, self.eval):
            self.declare_state("steps", Data.of([BATCH]))  # having state gets it all steps in order
        return self.activated_template(template)

    def call(self, run: Call) -> Data:
        for state in run.state_vars.values() if self.states else ():
            state.set_final_value(state.read())
        fill = 1 if self.reach == "unbounded" else 0
        values = run.sources if self.reach == "bounded" else [masked(value, fill) for value in run.sources]
        if self.keeps_shape:
            tensors = self.broadcast.tensors(values)
            result = self.broadcast.wrap(self._evaluate(run, lambda index: tensors[index]), values)
        else:
            tensor = self._evaluate(run, self._source_function(values))
            result = run.result(tensor).replace(dims=self.output.dims)
        return self._finished(run, result)

    def call_sequence(self, run: Call) -> Data:
        whole = WholeSequences(self, run)

        def source(index: int, as_data: bool = False, **_: Any) -> Any:
            value = whole.source(index)
            return self.dialect.data(value) if as_data else value.placeholder

        return self._finished(run, whole.by_step(self._evaluate(run, source)))

    def _finished(self, run: Call, result: Data) -> Data:
        if self.with_bias:
            result = result.with_last(result.features)
            result = result.with_placeholder(result.placeholder + run.param("b"))
        if self.reach != "bounded" and result.placeholder.shape.rank in (None, len(result.dims)):
            result = masked(result.with_placeholder(result.placeholder))
        return self.activated(run, result)

    def _alike(self) -> bool:
        return len({source.dim for source in self.sources if not source.sparse} - {None, 1}) <= 1

    def _fits(self, template: Data) -> bool:
        return set(template.dims) == set(self.broadcast.template.dims)

    def _source_function(self, values: list[Data]) -> Callable[..., Any]:
        """Code that may count axes gets them in the templates' order, which is the one that RETURNN would have."""

        def source(
            index: int, auto_convert: bool = True, enforce_batch_major: bool = False, as_data: bool = False
        ) -> Any:
            value = values[index].transposed(self.sources[index].dims)
            if auto_convert and len(values) > 1:
                common, renaming = self.broadcast.template, self.broadcast.renamings[index]
                if as_data:
                    order = sorted(value.dims, key=lambda dim: common.axis(renaming[dim]))
                    return self.dialect.data(value.transposed(order))
                return aligned(value, (common.with_first() if enforce_batch_major else common).dims, renaming)
            value = value.with_first() if enforce_batch_major else value
            return self.dialect.data(value) if as_data else value.placeholder

        return source

    def _evaluate(self, run: Call, source: Callable[..., Any]) -> Tensor:
        names = {"source": source, "self": self.dialect.layer(self, run), **(self.eval_locals or {})}
        with config_code("its 'eval'"):
            if callable(self.eval):
                result = self.dialect.function(self.eval)(**names)
            else:
                functions = {
                    key: self.dialect.function(x) for key, x in (self.eval_locals or {}).items() if callable(x)
                }
                result = eval(self.eval.strip(), {**self.dialect.names(), **names, **functions})
            return tf.convert_to_tensor(getattr(result, "placeholder", result))
