"""`StreamingSearch`: the beam search of a CTC model or a transducer, on frames that arrive in pieces."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rnnframe.core.environment import Environment
from rnnframe.deploy.flat import Layout, Tensors, states_of
from rnnframe.deploy.runtime import Runtime
from rnnframe.engine.devices.tracing import to_numpy
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.network.graph import reachable
from rnnframe.network.runner import Values, run_layers
from rnnframe.rec.ctc_decode import CtcDecode
from rnnframe.rec.layer import RecLayer
from rnnframe.rec.nodes import StepIndex
from rnnframe.rec.search_site import SearchSite
from rnnframe.rec.step import Step
from rnnframe.rec.transducer_decode import TransducerDecode
from rnnframe.search.beam import Beam
from rnnframe.search.beam_layers import Decide
from rnnframe.search.transducer_beam import FIRST_FRAME
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.rows import Hypotheses, Rows, flatten, shape_invariants, unflatten

_FRAMES, _IS_LAST, _STEPS, _MOVES = "piece", "piece:last", "steps", "piece:moves"
SCORES, _FINISHED = "scores", "finished"
_MARKS = SCORES, "log_probs", _FINISHED


class _Progress(NamedTuple):
    steps: Tensor
    frames: Tensor
    """Like `steps`, it counts from the start of the piece."""
    marks: list[Tensor]
    state: list
    moves: Tensor


def decoder_of(site: SearchSite) -> CtcDecode | TransducerDecode:
    """The layer whose search can pause after any frame."""
    for layer in (site.searcher, *site.after):
        if isinstance(layer, CtcDecode | TransducerDecode):
            return layer
    raise ConfigError("cannot recognize in pieces: that needs a CTC output or a 'transducer_decode'")


class StreamingSearch:
    """Takes the same steps as the search of the whole recording. It keeps nothing between calls."""

    def __init__(self, runtime: Runtime, layer: str, numbers: Mapping[str, np.ndarray]) -> None:
        """`runtime` has the plan under search options, and `numbers` are examples of what those feed."""
        site = SearchSite.find(runtime.plan, layer, None)
        self._runtime, self.decoder = runtime, decoder_of(site)
        loop, frames = self.decoder.source_layers[0], self.decoder.frames
        assert isinstance(loop, RecLayer)
        self._loop, self._choice = loop, loop.template_links["output"]
        self._before = set(reachable(loop.inputs, lambda x: [] if x is frames else x.inputs))
        if self._before & set(runtime.plan.input_layers.values()) - {frames}:
            raise ConfigError(f"cannot recognize in pieces: the search reads more of the input than {frames.path!r}")
        for other in site.after:
            if not (other is self.decoder or isinstance(other, Decide) or other.passed_on()):
                raise ConfigError(f"cannot recognize in pieces: {other.path!r} needs the search's whole result")
        self.normalizes_length = any(isinstance(x, Decide) and x.length_normalization for x in site.after)

        self._piece = Layout({_FRAMES: frames.output.with_first(frames.output.time), _IS_LAST: Data.of([], "bool")})
        self._states = Layout(states_of(loop.order.body))
        marks = {name: Data.of([BATCH], "bool" if name == _FINISHED else "float32") for name in _MARKS}
        own = Layout(marks | dict.fromkeys((_STEPS, FIRST_FRAME), Data.of([], "int32")))
        self._numbers = {f"option:{name}": tf.TensorSpec([None] * x.ndim, x.dtype) for name, x in numbers.items()}
        self._start = runtime.function(self._first_state, self._piece)
        self._advance = runtime.function(self._advanced, self._piece, self._states, own)
        self._start.specs |= self._numbers
        self._advance.specs |= self._numbers

    def push(
        self, frames: np.ndarray, is_last: bool, state: Tensors | None, numbers: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, Tensors]:
        """The moves that `frames` cause, and the next state, whose entry `SCORES` ranks the beam.

        The moves are [steps, beam, 2]: the place that each hypothesis had before the step, and its label or the blank.
        """
        given: dict[str, Any] = {f"option:{name}": value for name, value in numbers.items()}
        padded = np.pad(frames, [(0, 1), (0, 0)])[None], np.array([len(frames)])
        given |= self._piece.ungrouped({_FRAMES: padded, _IS_LAST: (is_last,)})
        state = self._advance({**given, **(state or self._start(given))})
        return to_numpy(state.pop(_MOVES)), state

    def _prepared(self, tensors: Tensors) -> tuple[Environment, Values, Step]:
        environment, frames = self._runtime.environment().replace(rows=Rows(1)), self.decoder.frames
        fed = {name.removeprefix("option:"): tensors[name] for name in self._numbers}
        environment = environment.replace(fed={**environment.fed, **fed, FIRST_FRAME: tensors.get(FIRST_FRAME, 0)})
        piece = self._piece.values(tensors, environment.rows)[_FRAMES].transposed(frames.output.with_first().dims)
        values = run_layers((x for x in self._runtime.plan.order if x in self._before), environment, {frames: piece})
        environment = self._loop.prepare(environment, values, None)
        assert environment.store is not None
        return environment, values, Step(self._loop.order.body, environment.store)

    def _first_state(self, tensors: Tensors) -> Tensors:
        environment, _, step = self._prepared(tensors)
        rows = Beam.first(environment.rows, environment.fed["beam_size"]).rows
        state = self._states.flat({var.name: rows.lift(var.initial) for var in step.state_vars})
        return (
            state | dict(zip(_MARKS, _marks(rows), strict=True)) | dict.fromkeys((_STEPS, FIRST_FRAME), tf.constant(0))
        )

    def _advanced(self, tensors: Tensors) -> Tensors:
        environment, values, step = self._prepared(tensors)
        sequence, frames = environment.rows, values[self.decoder.frames]
        given = self._states.values(tensors, sequence)
        first = [given[var.name] for var in step.state_vars]

        def advance(now: _Progress) -> tuple[_Progress]:
            before, number = Hypotheses(sequence, environment.fed["beam_size"]), tensors[_STEPS] + now.steps
            before.scores, before.log_probs, before.finished = now.marks
            beam = Beam(before, number)
            known = values | {
                feed: feed.one_step(number if isinstance(feed, StepIndex) else now.steps, sequence, values)
                for feed in self._loop.order.feeds
            }
            state = step(
                environment.in_step(number, before).replace(search=beam), known, unflatten(first, now.state, before)
            )
            # CTC takes one step for each frame, and a transducer's choice says when it moves on.
            moves_on = self._choice.sub_outputs.get("moves")
            frame = now.frames + (tf.cast(known[moves_on].placeholder[0], tf.int32) if moves_on else 1)
            moves = now.moves.write(
                now.steps, tf.stack([beam.rows.index_in(before), known[self._choice].placeholder], 1)
            )
            return (_Progress(now.steps + 1, frame, _marks(beam.rows), flatten([*map(beam.rows.lift, state)]), moves),)

        # After the last piece comes one more frame, in which the scorers score the end.
        count = frames.get_sequence_lengths()[0] + tf.cast(tensors[_IS_LAST], tf.int32)
        moves = tf.TensorArray(tf.int32, 0, dynamic_size=True, element_shape=[None, 2])
        scalar, vectors = tf.TensorShape([]), [tf.TensorShape([None])] * len(_MARKS)
        (done,) = tf.while_loop(
            lambda now: now.frames < count,
            advance,
            (_Progress(tf.constant(0), tf.constant(0), [tensors[name] for name in _MARKS], flatten(first), moves),),
            (_Progress(scalar, scalar, vectors, shape_invariants(first), tf.TensorShape(None)),),
        )
        last = dict(zip((var.name for var in step.state_vars), unflatten(first, done.state, sequence), strict=True))
        counts = {_STEPS: tensors[_STEPS] + done.steps, FIRST_FRAME: tensors[FIRST_FRAME] + done.frames}
        return (
            self._states.flat(last) | dict(zip(_MARKS, done.marks, strict=True)) | counts | {_MOVES: done.moves.stack()}
        )


def _marks(rows: Hypotheses) -> list[Tensor]:
    return [rows.scores, rows.log_probs, rows.finished]
