"""`Searcher`: the traced searches of one output layer, one for each kind of search options."""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Callable, Hashable
from typing import Any

from rnnframe.deploy.runtime import device_of
from rnnframe.engine.devices.tracing import scalar, to_numpy, traced
from rnnframe.engine.tasks.guided_search import GuidedSearch
from rnnframe.engine.tasks.hypotheses import Beam, Transcriber
from rnnframe.lazy import tf
from rnnframe.model.running import Inputs
from rnnframe.network import Plan, Program
from rnnframe.network.input_validation import FED
from rnnframe.rec.search_request import SearchRequest
from rnnframe.search.options import SearchOptions

MOST_TRACES = 16
"""A trace holds its scorers' tables, so only those that were used last are kept."""


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    text: str
    labels: list[int]
    score: float | None
    """What the search ranks by."""
    log_prob: float | None
    """The model's own, without scorers and length penalty."""
    finished: bool | None
    """False if the length limit cut it off."""


class Searcher:
    def __init__(self, search: GuidedSearch, program_for: Callable[[Plan], Program]) -> None:
        self.search, self._program_for = search, program_for
        self.transcriber = search.transcriber(search.plain)
        self.samples = any(layer.chooses_labels and layer.draws_by_position for layer in search.plain.running)
        """Whether the net dict itself samples."""
        self._traces: dict[Hashable, tuple[Program, Callable[..., Any], Transcriber]] = {}

    def beams(self, batch: Inputs, options: SearchOptions, global_step: int) -> list[Beam]:
        count = len(next(iter(batch.values()))[0])
        request = SearchRequest(self.search.site, options, [secrets.randbits(64) for _ in range(count)])
        trace = self._traces.pop(request.key, None) or self._traced(request)
        self._traces = dict([*self._traces.items(), (request.key, trace)][-MOST_TRACES:])
        program, run, transcriber = trace
        with tf.device(device_of(self.search.stage.settings)):
            outcome = to_numpy(run({**program.feed(batch), FED: request.numbers}, global_step))
        return transcriber.beams(outcome.outputs[transcriber.layer])

    def _traced(self, request: SearchRequest) -> tuple[Program, Callable[..., Any], Transcriber]:
        program = self._program_for(self.search.plan(request))
        numbers = {name: tf.TensorSpec([None] * x.ndim, x.dtype) for name, x in request.numbers.items()}
        run = traced(program.run, [{**program.signature, FED: numbers}, scalar("int64")], program.settings.eager)
        return program, run, self.search.transcriber(program.plan)
