"""`eval`: a layer written as an expression or a function in the config."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

from rnnframe.core.call import Call
from rnnframe.core.config_code import config_code, dialect_of, sub_output_link
from rnnframe.core.out_type import with_stated_type
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.layers.math.elementwise import Elementwise
from rnnframe.layers.math.whole_sequences import WholeSequences, sequence_sources
from rnnframe.layers.nn.linear import Activated
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.masking import masked


@register_layer_class
class Eval(Elementwise, Activated):
    """Computes an expression, in which `source(i)` is the i-th source, ready to broadcast against the others.

    The options from `elementwise` on say what the code needs. Those that a config leaves out are
    [filled in](from-returnn.md#what-an-eval-layer-needs) where the code shows the answer.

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
    elementwise: bool = option(
        False, "Each result depends only on the sources' values at its own position, so their axes may be in any order."
    )
    stays_finite: bool = option(
        False, "With `elementwise`: finite values give finite results and gradients, so padding needs no mask."
    )
    has_extreme_constants: bool = option(
        False, "With `stays_finite`: the code may choose a constant such as minus infinity, as a mask does."
    )
    jit_compile: bool = option(False, "XLA can compile the code.")
    is_random: bool = option(True, "The code may draw random numbers, so a loop runs it once for each step.")
    whole_sequences: bool = option(
        False,
        "In a loop, the code gets all steps at once, as [batch, time, ...]. Under search it gets single steps.",
    )
    reads_sub_outputs: tuple[str, ...] = option(
        (), "Those of the sources that it reads: `c` and `h` for `get_last_hidden_state`, `score` for `search_choices`."
    )

    def link(self) -> None:
        super().link()
        if isinstance(self.eval, str):
            try:
                compile(self.eval.strip(), "<string>", "eval")
            except SyntaxError as error:
                raise ConfigError(f"cannot read the expression {self.eval!r}: {error.msg}") from error
        self.dialect = dialect_of(self)
        self._fill_in(self.dialect.options_before_planning(self))
        self.compiles = self.jit_compile
        for name in self.reads_sub_outputs:
            found = {sub_output_link(x, name): y for x in self.source_layers if (y := x.find_sub_output(name))}
            if not found and "reads_sub_outputs" in self.given_options:
                raise ConfigError(f"'reads_sub_outputs' names {name!r}, but no source has such a sub-output")
            self.links.update(found)

    def plan(self) -> Data:
        stated = self.common.out_type
        # Code that is not elementwise may take sources that do not broadcast against each other.
        self.allow_broadcast_all_sources |= not self.elementwise and stated is not None and not self._have_one_width()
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
        if self.in_loop and not template.dims and [x.dims for x in self.sources if x.dims] == [(BATCH,)]:
            template = template.with_dims([BATCH])  # A loop holds even a counter once for each sequence.
        if self.with_bias:
            self.declare_param("b", [template.width], 0.0)
        self._fill_in(self.dialect.options_in_planning(self))
        self.reads_beam = not self.elementwise
        self.needs_whole_sequences = self.in_loop and self.whole_sequences
        self.varies_by_step = self.in_loop and self.is_random
        # One draw for all steps at once would differ from the plain loop's, and a scalar would be the same in each.
        self.needs_single_steps = bool(self.scope.gate) if self.needs_whole_sequences else self.varies_by_step
        self.keeps_shape = self.elementwise and bool(self.source_layers) and self._has_common_dims(template)
        self.keeps_padding = len(self.source_layers) == 1 and not self._masks_padding and not self.with_bias
        template = self.activated_template(template)
        is_bounded = not (self._masks_padding or self.function.is_unbounded)
        self.broadcasts = self.keeps_shape and not self.needs_whole_sequences and self.may_broadcast(is_bounded)
        return template

    @property
    def gives_extreme_values(self) -> bool:
        return not self._masks_padding and (self.has_extreme_constants or super().gives_extreme_values)

    def call(self, run: Call) -> Data:
        if self.needs_whole_sequences and "whole_sequences" in self.given_options and not self.scope.search:
            raise ConfigError("it asks for 'whole_sequences', but the loop can only compute it step by step")
        # Elementwise code such as a division or a logarithm is finite at 1.
        fill = 1 if self.elementwise else 0
        values, masks = run.sources, self._masks_padding
        view = self.dialect.layer(self, run)
        if self.keeps_shape:
            tensors = self.broadcast.tensors_with_fill(values, fill) if masks else self.broadcast.tensors(values)
            result = self.broadcast.wrap(self.evaluate(lambda index: tensors[index], view), values)
        else:
            tensor = self.evaluate(self.step_sources([masked(x, fill) for x in values] if masks else values), view)
            result = run.result(tensor).replace(dims=self.output.dims)
        return self._finished(run, result)

    def call_sequence(self, run: Call) -> Data:
        if "whole_sequences" not in self.given_options and not self.dialect.confirms_whole_sequences(self):
            return self.call(run)
        whole = WholeSequences(self, run)
        tensor = self.evaluate(sequence_sources(whole.source, self.dialect), self.dialect.layer(self, run))
        return self._finished(run, whole.packed(tensor))

    def _fill_in(self, options: Mapping[str, object]) -> None:
        for name in options.keys() - self.given_options:
            setattr(self, name, options[name])

    @property
    def _masks_padding(self) -> bool:
        return not (self.elementwise and self.stays_finite)

    def _finished(self, run: Call, result: Data) -> Data:
        if self.with_bias:
            result = result.with_last(result.features)
            result = result.with_placeholder(result.placeholder + run.param("b"))
        if self._masks_padding and result.placeholder.shape.rank in (None, len(result.dims)):
            result = masked(result.with_placeholder(result.placeholder))
        return self.activated(run, result)

    def _have_one_width(self) -> bool:
        return len({source.dim for source in self.sources if not source.sparse} - {None, 1}) <= 1

    def _has_common_dims(self, template: Data) -> bool:
        return set(template.dims) == set(self.broadcast.template.dims)

    def step_sources(self, values: list[Data]) -> Callable[..., Any]:
        """The function `source`. Code may address axes by number, so they are in the order that RETURNN gives them."""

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

    def evaluate(self, source: Callable[..., Any], view: object) -> Tensor:
        """Run the code, which knows `view` as `self`."""
        given = {key: self.dialect.function(x) if callable(x) else x for key, x in (self.eval_locals or {}).items()}
        names = {"source": source, "self": view, **given}
        with config_code("its 'eval'"):
            if callable(self.eval):
                result = self.dialect.function(self.eval)(**names)
            else:
                result = eval(self.eval.strip(), {**self.dialect.names(), **names})
            return tf.convert_to_tensor(getattr(result, "placeholder", result))
