"""Fills in the options of `eval` that say what its code needs. Configs written for RETURNN lack them.

A wrong guess must not change a result. `is_random` and `reads_sub_outputs` only cost time where they are not needed,
and `whole_sequences` takes effect only once a trace has confirmed it. Planning thus needs no TensorFlow.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Mapping

from rnnframe.compat.eval_mentions import Mentions
from rnnframe.compat.eval_syntax import expression_options
from rnnframe.compat.eval_trace import asks_about_time
from rnnframe.layers.math.eval import Eval

log = logging.getLogger(__name__)

_BEFORE_PLANNING = ("elementwise", "stays_finite", "jit_compile", "reads_sub_outputs")
_SUB_OUTPUTS = {"get_last_hidden_state": ("c", "h"), "search_choices": ("score",)}
_ABOUT_TIME = {"time_dim_axis", "time_dimension", "get_sequence_lengths"}
_VARIES_BY_STEP = re.compile(
    "random|dropout|multinomial|truncated_normal|sampler|sampled_softmax|nce_loss|stateless|keras|raw_ops"
    "|py_func|numpy_function|get_rec_step_index"
)


class EvalOptionFiller:
    """It serves one config. A layer is planned several times, but each finding about it is logged once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def before_planning(self, layer: Eval, config_names: Collection[str]) -> Mapping[str, object]:
        own_names = {*config_names, *(layer.eval_locals or {})}
        options = expression_options(layer.eval, own_names) if isinstance(layer.eval, str) else {}
        names = Mentions(layer).names
        return {
            **options,
            "reads_sub_outputs": tuple(x for key in _SUB_OUTPUTS if key in names for x in _SUB_OUTPUTS[key]),
        }

    def for_loops(self, layer: Eval) -> Mapping[str, object]:
        options = {}
        if layer.in_loop:
            mentions = Mentions(layer)
            options["is_random"] = not mentions.is_complete or any(map(_VARIES_BY_STEP.search, mentions.names))
            options["whole_sequences"] = bool(mentions.names & _ABOUT_TIME) and _time_can_only_be_the_loops(layer)
        values = {**{name: getattr(layer, name) for name in _BEFORE_PLANNING}, **options}
        if filled := [f"{name}={value}" for name, value in values.items() if name not in layer.given_options]:
            self._log_once(logging.DEBUG, f"layer {layer.path!r}: filled in {', '.join(filled)}")
        return options

    def confirms_whole_sequences(self, layer: Eval) -> bool:
        asks = asks_about_time(layer)
        if asks is None:
            self._log_once(
                logging.WARNING,
                f"layer {layer.path!r} gets whole sequences, since its code mentions the time axis and cannot be "
                "traced. Set 'whole_sequences' to True or False",
            )
        elif asks:
            self._log_once(logging.INFO, f"layer {layer.path!r} gets whole sequences, since its code asks about time")
        return asks is not False

    def _log_once(self, level: int, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            log.log(level, "%s", message)


def _time_can_only_be_the_loops(layer: Eval) -> bool:
    """SwitchOut has one source, without a time axis. A full-sum loss reads the sequence that the loop runs over."""
    loop = layer.scope.loop
    stepped = [source.output for source in layer.source_layers if source.scope.loop is loop]
    outer = [source.output for source in layer.source_layers if source.scope.loop is not loop]
    if loop is None or layer.scope.search or not stepped or not all(template.batch_dim for template in stepped):
        return False
    if outer:
        return bool(layer.common.loss) and any(loop.time in template.dims for template in outer)
    return len(stepped) == 1 and not stepped[0].dynamic_dims
