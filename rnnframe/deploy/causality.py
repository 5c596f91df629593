"""Whether a network can take its input in pieces, and what each of its layers must then carry."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from rnnframe.core.layer import Layer, SubOutput
from rnnframe.deploy.streaming_state import Carrier, Prefixing, Sliding, Stepping, streamed_inputs, time_of
from rnnframe.errors import ConfigError
from rnnframe.layers.math.sampling import Sampling
from rnnframe.network import Plan
from rnnframe.network.templates import blame_layer
from rnnframe.rec.layer import RecLayer
from rnnframe.rec.nodes import StepOf
from rnnframe.search.choice import Choice
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.windows import Slide

_FRAMES_COMPARED = 1 << 14

# If the time axis comes out of these as it went in, each frame was computed on its own.
_FRAMEWISE = """
    activation alternating_real_to_complex cast combine combine_dims compare complex_linear_projection
    complex_to_alternating_real concat cond copy dot dot_attention concat_attention dropout expand_dims gating
    generic_attention hidden layer_norm linear math_norm mel_filterbank merge_dims reduce reduce_out reinterpret_data
    resize signal_masking softmax split split_dims squeeze stack subnetwork swap_axes switch tile tile_features top_k
    transpose
""".split()  # noqa: SIM905


def _slid_dims(layer: Any) -> Collection[Dim]:
    return getattr(layer, "spatial", ())  # a pooling of size 1 has none


# The dims along which these mix frames, or tell them apart.
_MIXED_DIMS: dict[str, Callable[[Any], Collection[Dim]]] = {
    **dict.fromkeys(("rec", "rnn_cell", "self_attention", "positional_encoding"), lambda layer: [layer.time]),
    **dict.fromkeys(("conv", "pool", "transposed_conv"), _slid_dims),
    **dict.fromkeys(("stft", "multichannel_stft_layer"), lambda layer: [layer.input.time]),
    **dict.fromkeys(
        ("cumsum", "gather", "prefix_in_time", "postfix_in_time", "seq_len_mask", "shift_axis", "slice"),
        lambda layer: [layer.own_dim()],
    ),
    "window": lambda layer: [layer.slid],
    "pad": lambda layer: [dim for dim, widths in layer.widths.items() if any(widths)],
    "norm": lambda layer: layer.dims(layer.axes),
    "softmax_over_spatial": lambda layer: [layer.over],
    "batch_norm": lambda x: () if x.update_sample_only_in_training or x.delay_sample_update else x.input.dims,
}


def _windows(layer: Layer, slide: Slide, pads_with_zeros: bool = False) -> Carrier | None:
    if slide.padding is None:
        return None if slide.span > 1 else Sliding(layer, slide)
    before, after = slide.padding
    return None if after or (before and not pads_with_zeros) else Sliding(layer, slide)


def _sliced(layer: Any, time: Dim) -> Carrier | None:
    start, step = layer.slice_start or 0, layer.slice_step or 1
    return Sliding(layer, Slide(start + 1, step)) if start >= 0 and step > 0 and layer.slice_end is None else None


def _padded(layer: Any, time: Dim) -> Carrier | None:
    before, after = layer.widths[time]
    return Prefixing(layer, before) if layer.mode == "constant" and not after else None


def _prefixed(layer: Any, time: Dim) -> Carrier | None:
    return Prefixing(layer, layer.repeat) if isinstance(layer.repeat, int) and not layer.size_base else None


def _steps_if(is_causal: Callable[[Any], bool]) -> Callable[[Any, Dim], Carrier | None]:
    return lambda layer, time: Stepping.of_layer(layer) if is_causal(layer) else None


# For a layer that works along time: its carrier, or None if its options make it look ahead.
_CARRIERS: dict[str, Callable[[Any, Dim], Carrier | None]] = {
    **dict.fromkeys(("rec", "rnn_cell"), _steps_if(lambda layer: layer.direction != -1)),
    "self_attention": _steps_if(lambda layer: layer.attention_left_only),
    "positional_encoding": _steps_if(lambda layer: True),
    "cumsum": _steps_if(lambda layer: not layer.reverse),
    "shift_axis": _steps_if(lambda layer: layer.amount >= 0 and layer.pad),
    **dict.fromkeys(("conv", "pool"), lambda layer, time: _windows(layer, layer.slides[time])),
    **dict.fromkeys(("stft", "multichannel_stft_layer"), lambda layer, time: _windows(layer, layer.slide)),
    "window": lambda layer, time: _windows(layer, layer.slide, pads_with_zeros=True),
    "slice": _sliced,
    "pad": _padded,
    "prefix_in_time": _prefixed,
}
_HINTS = {
    **dict.fromkeys(("rec", "rnn_cell"), "it runs backwards"),
    "self_attention": "set 'attention_left_only'",
    **dict.fromkeys(("conv", "pool"), "put a 'pad' on the left before \"valid\" padding"),
    "window": "set 'window_right' to 0",
    "batch_norm": "set 'update_sample_only_in_training'",
}


class Causality:
    """Raises an error that names the first layer which needs more than the input so far."""

    def __init__(self, plan: Plan) -> None:
        self.carriers: dict[Layer, Carrier] = {}
        self.on_trial: list[Layer] = []
        """Layers that run the user's code, of which only a run can tell."""
        self._frame_counts: dict[Layer, np.ndarray] = {}
        """For each layer with time, the frames that it has given after 0, 1, 2, ... frames of input."""
        for layer in plan.order:
            with blame_layer(layer):
                self._add(layer, layer in plan.input_layers.values())
        for name, layer in plan.output_layers.items():
            if layer not in self._frame_counts:
                raise ConfigError(f"{name!r} reads no input with a time axis, so there is nothing to give in pieces")
            if isinstance(layer, RecLayer) and isinstance(layer.template_links["output"], Choice):
                with blame_layer(layer):
                    raise refusal("outside a search its 'choice' only repeats the target; see `Model.decoder`")
        self.timeless = [layer for layer in plan.order if layer not in self._frame_counts]

    def _add(self, layer: Layer, is_input: bool) -> None:
        counts = [self._frame_counts[other] for other in layer.inputs if other in self._frame_counts]
        if not counts and not layer.output.dynamic_dims:
            return
        if isinstance(layer, RecLayer):
            self.carriers[layer] = _carrier_of_loop(layer)
        if len(layer.output.dynamic_dims) != 1 or layer.output.batch_dim != BATCH or not (counts or is_input):
            raise refusal(f"it gives {layer.output}, and not frames that follow those of the input")
        if is_input:
            self._frame_counts[layer] = np.arange(_FRAMES_COMPARED)
            return
        if not all(np.array_equal(each, counts[0]) for each in counts):
            raise refusal("one of its inputs runs ahead of another")
        if not isinstance(layer, RecLayer | SubOutput) and (carrier := self._carrier(layer)):
            self.carriers[layer] = carrier
        self._frame_counts[layer] = self.carriers[layer].count(counts[0]) if layer in self.carriers else counts[0]

    def _carrier(self, layer: Layer) -> Carrier | None:
        kind, times = layer.layer_class, [time_of(other.output) for other in streamed_inputs(layer)]
        is_users = kind == "eval" or not type(layer).__module__.startswith("rnnframe.")
        mixed = _MIXED_DIMS[kind](layer) if kind in _MIXED_DIMS and not is_users else ()
        if along := [dim for dim in mixed if dim in times]:
            if carrier := kind in _CARRIERS and _CARRIERS[kind](layer, along[0]):
                return carrier
            raise refusal("it looks ahead" + (f"; {_HINTS[kind]}" if kind in _HINTS else ""))
        own = time_of(layer.output)
        paired = {own, *(dim for pair in layer.pairs if own in pair for dim in pair)}
        if not paired.issuperset(times) or not (is_users or kind in _MIXED_DIMS or kind in _FRAMEWISE):
            raise refusal("it works on whole sequences")
        # Without features, an activation such as the softmax may act along time.
        if is_users or (getattr(layer, "activation", None) and layer.output.feature_dim in (None, own)):
            self.on_trial.append(layer)
        return None


def _carrier_of_loop(loop: RecLayer) -> Carrier:
    if loop.searches:
        raise refusal("it decides its number of steps itself")
    for layer in (*loop.order.before, *loop.order.feeds, *loop.order.body):
        whole = [other for other in streamed_inputs(layer) if other in loop.order.outer]
        with blame_layer(layer):
            if whole and not isinstance(layer, StepOf):
                raise refusal(f"it looks ahead, as each step reads all of {whole[0].path!r}")
            if isinstance(layer, Sampling):
                raise refusal("its samples would depend on where the pieces are cut")
    return Stepping.of_loop(loop)


def refusal(reason: str) -> ConfigError:
    return ConfigError(f"cannot take the input in pieces: {reason}")
