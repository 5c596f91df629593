"""`Searcher`: the traced searches of one output layer, one for each kind of search options."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from rnnframe.engine.decoding.guided_search import GuidedSearch
from rnnframe.engine.decoding.hypotheses import Beam, Transcriber
from rnnframe.engine.devices.tracing import TRACING, scalar, to_numpy, traced
from rnnframe.lazy import tf
from rnnframe.network import Plan, Program
from rnnframe.network.input_validation import FED
from rnnframe.rec.search_request import SearchRequest
from rnnframe.search.options import SearchOptions

MOST_TRACES = 16
"""A trace holds its scorers' tables, so only those that were used last are kept."""
Trace = tuple[Program, Callable[..., Any], Transcriber]


class Searcher:
    def __init__(self, search: GuidedSearch, program_for: Callable[[Plan], Program], global_step: int) -> None:
        self.search, self.program_for, self.global_step = search, program_for, global_step
        self.transcriber = search.transcriber(search.plain)
        self.samples = any(layer.chooses_labels and layer.draws_by_position for layer in search.plain.running)
        """Whether the net dict itself samples."""
        self._traces: dict[Hashable, Trace] = {}

    def beams(self, batch: Mapping[str, Any], options: SearchOptions) -> list[Beam]:
        """Without the option `seed`, each call and each input samples anew."""
        count = len(next(iter(batch.values()))[0])
        with TRACING:
            request = self.search.request(options, [secrets.randbits(64) for _ in range(count)])
        program, run, transcriber = self._kept_trace(request)
        outcome = to_numpy(run({**program.feed(batch), FED: request.numbers}, self.global_step))
        return transcriber.beams(outcome.outputs[transcriber.layer])

    def prepare(self, options: SearchOptions) -> None:
        """Read the files and models that the options name, so that a mistake in one is not blamed on an input."""
        self._kept_trace(self.search.request(options))

    def _kept_trace(self, request: SearchRequest) -> Trace:
        with TRACING:
            trace = self._traces.pop(request.key, None) or self._traced(request)
            self._traces = dict([*self._traces.items(), (request.key, trace)][-MOST_TRACES:])
        return trace

    def _traced(self, request: SearchRequest) -> Trace:
        program = self.program_for(self.search.plan(request))
        numbers = {name: tf.TensorSpec([None] * x.ndim, x.dtype) for name, x in request.numbers.items()}
        run = traced(program.run, [{**program.signature, FED: numbers}, scalar("int64")], program.settings.eager)
        return program, run, self.search.transcriber(program.plan)
