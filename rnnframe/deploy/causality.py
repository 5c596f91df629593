"""Whether a network can take its input in pieces, and which of its layers must then keep state."""

from __future__ import annotations

import numpy as np

from rnnframe.core.layer import Layer, SubOutput
from rnnframe.core.streaming import (
    WHOLE_SEQUENCES,
    NeedsTrial,
    NotStreamable,
    Prefix,
    Recurrent,
    SlidingWindow,
    Streaming,
)
from rnnframe.deploy.streaming_state import (
    ChunkBoundaries,
    LoopState,
    PrefixState,
    RecurrentState,
    StreamingState,
    WindowState,
    streamed_inputs,
    time_of,
)
from rnnframe.errors import ConfigError
from rnnframe.network import Plan
from rnnframe.network.templates import blame_layer
from rnnframe.rec.layer import RecLayer
from rnnframe.search.choice import Choice
from rnnframe.tensor.dim import BATCH, Dim

_FRAMES_COMPARED = 1 << 17


class Causality:
    """Checks a plan for streaming. An error names the first layer that needs more than the input so far."""

    def __init__(self, plan: Plan) -> None:
        self.states: dict[Layer, StreamingState] = {}
        self.on_trial: list[Layer] = []
        """The layers that must still be tried on made-up pieces, because they run the user's code."""
        self._frame_counts: dict[Layer, np.ndarray] = {}
        """For each layer with a time axis, its number of output frames after 0, 1, 2, ... frames of input."""
        self.chunks: ChunkBoundaries | None = None
        """Where the input may be cut, if some layer looks ahead within chunks."""
        self._ends_chunks = np.ones(_FRAMES_COMPARED, bool)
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
        if isinstance(layer, RecLayer) and type(layer).call is RecLayer.call:
            self.states[layer] = _state_of_loop(layer)
        if len(layer.output.dynamic_dims) != 1 or layer.output.batch_dim != BATCH or not (counts or is_input):
            raise refusal(f"it gives {layer.output}, and not frames that follow those of the input")
        if is_input:
            self._frame_counts[layer] = np.arange(_FRAMES_COMPARED)
            return
        if not all(np.array_equal(each, counts[0]) for each in counts):
            raise refusal("one of its inputs runs ahead of another")
        if layer not in self.states and not isinstance(layer, SubOutput):
            self._follow_declaration(layer)
        state = self.states.get(layer)
        self._frame_counts[layer] = state.count(counts[0]) if state else counts[0]
        if isinstance(state, RecurrentState) and state.declared.chunk_size > 1:
            self._ends_chunks &= (counts[0] > 0) & (counts[0] % state.declared.chunk_size == 0)
            self.chunks = _regular_cuts(self._ends_chunks)

    def _follow_declaration(self, layer: Layer) -> None:
        times = [time_of(other.output) for other in streamed_inputs(layer)]
        declarations = [_declaration(layer, time) for time in times]
        for declared in declarations:
            if state := _state_for(layer, declared):
                self.states[layer] = state
                return
        # Only a layer whose output has the time axis of all its inputs can be frame-wise.
        own = time_of(layer.output)
        if not {own, *(dim for pair in layer.pairs if own in pair for dim in pair)}.issuperset(times):
            raise refusal(WHOLE_SEQUENCES.reason)
        if NeedsTrial() in declarations:
            self.on_trial.append(layer)


def _regular_cuts(allowed: np.ndarray) -> ChunkBoundaries:
    """The densest evenly spaced numbers of frames among those that are `allowed`."""
    first, *later = np.flatnonzero(allowed[: len(allowed) // 2]).tolist() or [0]
    for cut in later:
        if allowed[first :: cut - first].all():
            return ChunkBoundaries(first, cut - first)
    raise refusal(f"its chunks do not end together with those of the layers before, every {len(allowed) // 4} frames")


def _declaration(layer: Layer, time: Dim) -> Streaming:
    """What the layer declares, unless a subclass has replaced the `call` that the declaration was written for."""
    return layer.streaming(time) if layer.keeps("streaming") else NeedsTrial()


def _state_for(layer: Layer, declared: Streaming) -> StreamingState | None:
    match declared:
        case NotStreamable(reason):
            raise refusal(reason)
        case SlidingWindow(slide):
            return WindowState(layer, slide)
        case Prefix(amount):
            return PrefixState(layer, amount)
        case Recurrent():
            return RecurrentState(layer, declared)
    return None


def _state_of_loop(loop: RecLayer) -> StreamingState:
    if loop.searches:
        raise refusal("it decides its number of steps itself")
    for layer in (*loop.order.before, *loop.order.body):
        with blame_layer(layer):
            if whole := [other for other in streamed_inputs(layer) if other in loop.order.outer]:
                raise refusal(f"it looks ahead, as each step reads all of {whole[0].path!r}")
            # Any other layer in a step depends only on its inputs and its state, which the stream keeps.
            if layer.varies_by_step and isinstance(declared := layer.streaming(loop.time), NotStreamable):
                raise refusal(declared.reason)
    return LoopState(loop)


def refusal(reason: str) -> ConfigError:
    return ConfigError(f"cannot take the input in pieces: {reason}")
