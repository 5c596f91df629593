"""The driver for beam search, and for any loop that runs until its layer "end" says so.

Each sequence stops on its own and, on a CPU, then leaves the batch.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.kernels.device_loop import device_loop
from rnnframe.kernels.scan import unknown_shapes
from rnnframe.lazy import Tensor, tf
from rnnframe.network.runner import Values
from rnnframe.rec.carried import Carried, CarriedTensors
from rnnframe.rec.hypothesis_state import (
    HypothesisState,
    best_of,
    first_hypotheses,
    is_settled,
    no_hypotheses,
    penalized,
)
from rnnframe.rec.nodes import with_batch
from rnnframe.rec.schedule import Schedule
from rnnframe.rec.search_records import Recorder, Records
from rnnframe.search.beam import DEAD, Beam, is_alive
from rnnframe.search.choice import pruning_choices
from rnnframe.search.guide import Guide
from rnnframe.tensor.data import Data, axis_size
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.masking import masked
from rnnframe.tensor.rows import (
    Hypotheses,
    Rows,
    UnfinishedHypotheses,
    expecting_all_lengths,
    per_row,
    take,
    with_all_lengths,
)


class SearchState(NamedTuple):
    index: Tensor
    running: Tensor
    """The sequences that go on."""
    width: Tensor
    hypotheses: HypothesisState
    ended: list[HypothesisState]
    """If ended hypotheses leave the beam, its one entry holds the best of them."""
    state: CarriedTensors
    records: Records
    recorded: Tensor
    """How many records there are, the reserved ones included."""
    last_record: Tensor
    """For each sequence, where the records of its latest step begin."""
    steps: Tensor
    """For each sequence, the steps that it took."""


@dataclass
class BeamSearch:
    """`limits` are the most steps for each sequence. `capacity` bounds them all, if shapes must be fixed."""

    schedule: Schedule
    environment: Environment
    values: Values
    end: Layer | None
    include_eos: bool
    limits: Tensor
    capacity: Tensor | None

    def __post_init__(self) -> None:
        self.sequences = self.environment.rows
        self.fixed = self.capacity is not None
        self.on_device = self.environment.policy.searches_on_device and not self.fixed
        self.keeps_finished = self.fixed or self.on_device
        self.last_choice = next(reversed(pruning_choices(self.schedule.body)), None)
        self.width = self.last_choice.width(self.environment) if self.last_choice else 1
        self.guide = guide = self.last_choice.guide if self.last_choice else None
        self.closes, self.sets_aside = bool(guide and guide.closes), bool(guide and guide.sets_aside)
        self.carried = Carried(self.schedule.body, self.environment, self.values, not self.keeps_finished)
        may_end = self.end is not None and self.last_choice is not None and not (self.closes or self.sets_aside)
        self.skips_ended = may_end and self.carried.may_skip_rows
        """Whether the layers before the choice run only on the hypotheses that have not ended."""
        self.prompt_lengths = None
        """If there is a prompt, the steps of each sequence that read it."""
        if guide and "prompt" in guide.numbers:
            self.prompt_lengths = guide.prompt_lengths(self.environment, tf.range(self.sequences.count))
        like = [expecting_all_lengths(with_batch(layer.output)) for layer in self.schedule.results]
        self.recorder = Recorder(like, self.width, self.capacity)

    def run(self, time: Dim) -> list[Data]:
        """The schedule's results, as sequences over `time`."""
        start = self._start()
        vector, scalar = tf.TensorShape([None]), tf.TensorShape([])
        state, records = self.carried.shapes, unknown_shapes(start.records)
        vectors = HypothesisState(*[vector] * 5)
        ended = [vectors for _ in start.ended]
        shapes = SearchState(scalar, vector, scalar, vectors, ended, state, records, scalar, vector, vector)
        if self.on_device:
            return self._results(device_loop(self._any_goes_on, self._advance, start, shapes), time)
        (done,) = tf.while_loop(
            self._any_goes_on, lambda now: (self._advance(now),), (start,), (shapes,), maximum_iterations=self.capacity
        )
        return self._results(done, time)

    def _any_goes_on(self, now: SearchState) -> Tensor:
        return tf.reduce_any(self._goes_on(now)) if self.keeps_finished else tf.size(now.running) > 0

    def _start(self) -> SearchState:
        everyone = tf.range(self.sequences.count)
        running = everyone if self.keeps_finished else tf.boolean_mask(everyone, self.limits > -int(self.closes))
        width = self.width if self.fixed else 1
        rows = Beam.first(Rows(axis_size(running, 0), self.sequences, running), width).rows
        hypotheses = first_hypotheses(rows)
        ended = [no_hypotheses(rows.sequences.count * self.width)] if self.sets_aside else []
        return SearchState(
            index=tf.constant(0),
            running=running,
            width=tf.convert_to_tensor(width),
            hypotheses=hypotheses,
            ended=ended,
            state=self.carried.first(rows, rows.sequences),
            records=self.recorder.empty(hypotheses, ended),
            recorded=tf.convert_to_tensor(self.width),
            last_record=tf.zeros_like(everyone),
            steps=tf.zeros_like(everyone),
        )

    def _goes_on(self, now: SearchState) -> Tensor:
        """For each running sequence, whether it takes step `now.index`."""
        finished, index = now.hypotheses.finished, now.index
        if self.closes:
            finished, index = finished & ~self._has_just_ended(now), index - 1
        has_finished = tf.reduce_all(tf.reshape(finished, [-1, self.width if self.fixed else now.width]), 1)
        return ~has_finished & (index < tf.gather(self.limits, now.running))

    def _has_just_ended(self, now: SearchState) -> Tensor:
        hypotheses = now.hypotheses
        return is_alive(hypotheses.scores) & tf.equal(hypotheses.length + int(not self.include_eos), now.index)

    def _beam(self, now: SearchState, before: Hypotheses) -> Beam:
        beam = Beam(before, now.index)
        beam.limits = self.limits
        if self.prompt_lengths is not None:
            beam.in_prompt = now.index < tf.gather(self.prompt_lengths, now.running)
        if self.closes:
            is_over = now.index >= tf.gather(self.limits, before.index_in(self.sequences))
            closing = tf.where(before.finished, self._has_just_ended(now), is_over)
            beam.closing = Data.of([BATCH], "bool", placeholder=closing, rows=before)
            before.finished |= is_over
        return beam

    def _set_aside(self, now: SearchState, beam: Beam, running: HypothesisState) -> list[HypothesisState]:
        """The running hypotheses, which are dead if their sequence's search stops here, and the best ended ones."""
        assert beam.ended is not None
        fed, new = self.environment.fed, beam.ended
        length, record = (tf.gather(x, new.index) for x in (now.hypotheses.length, now.hypotheses.record))
        scores = penalized(new.scores, length + 1, fed["length_penalty"])
        ended = best_of(
            now.ended[0], HypothesisState(scores, new.log_probs, is_alive(scores), length, record), self.width
        )
        prompts = 0 if self.prompt_lengths is None else tf.gather(self.prompt_lengths, now.running)
        lengths = now.index + 1 - prompts, tf.gather(self.limits, now.running) - prompts
        grids = new.to_grid(ended.scores), new.to_grid(running.scores)
        stops = _for_each_place(is_settled(*grids, *lengths, fed["length_penalty"], fed["stop_rule"]), self.width)
        return [
            running._replace(scores=tf.where(stops, DEAD, running.scores), finished=running.finished | stops),
            ended,
        ]

    def _advance(self, now: SearchState) -> SearchState:
        running = self.sequences if self.keeps_finished else Rows(tf.size(now.running), self.sequences, now.running)
        width = self.width if self.fixed else now.width
        computed: UnfinishedHypotheses | Hypotheses
        if self.skips_ended:
            computed = UnfinishedHypotheses(running, width, now.hypotheses.finished)
            before = Hypotheses(running, width, computed, computed.row_in_place)
        else:
            before = computed = Hypotheses(running, width)
        before.scores, before.log_probs, before.finished, length, record = now.hypotheses
        beam = self._beam(now, before)
        values = self.carried.outer_values(now.state, running)
        values |= {feed: feed.one_step(now.index, running, self.values) for feed in self.schedule.feeds}
        state = self.carried.step(now.state, self.environment.in_step(now.index, computed).replace(search=beam), values)

        rows = beam.rows
        ends = per_row(values[self.end], rows).placeholder if self.end else tf.zeros_like(rows.finished)
        ends = tf.reshape(tf.cast(ends, tf.bool), [rows.count])
        length, record = (x if rows is before else tf.gather(x, rows.index_in(before)) for x in (length, record))
        if beam.in_prompt is not None:
            in_prompt = _for_each_place(beam.in_prompt, self.width)
            ends, length = ends & ~in_prompt, length - tf.cast(in_prompt & ~rows.finished, tf.int32)
        length += tf.cast(~(rows.finished if self.include_eos else rows.finished | ends), tf.int32)
        finished = rows.finished | ends
        if self.closes:  # A hypothesis that the limit has cut off does not count as finished.
            finished = tf.gather(now.hypotheses.finished, rows.index_in(before)) | (ends & ~rows.finished)
            finished |= ~is_alive(rows.scores)
        hypotheses, ended = HypothesisState(rows.scores, rows.log_probs, finished, length, record), []
        if self.sets_aside:
            hypotheses, *ended = self._set_aside(now, beam, hypotheses)
        results = [masked(per_row(values[layer], rows)) for layer in self.schedule.results]
        written = Records([*map(with_all_lengths, results)], hypotheses, ended)
        records = tf.nest.map_structure(lambda array, tensor: array.write(now.index, tensor), now.records, written)

        firsts = now.recorded + tf.range(running.count) * self.width
        if self.keeps_finished:
            last_record = tf.where(self._goes_on(now), firsts, now.last_record)
            steps = now.steps + tf.cast(self._goes_on(now), tf.int32)
        else:
            last_record = tf.tensor_scatter_nd_update(now.last_record, now.running[:, None], firsts)
            steps = tf.tensor_scatter_nd_add(now.steps, now.running[:, None], tf.ones_like(firsts))
        hypotheses = hypotheses._replace(record=now.recorded + tf.range(rows.count))
        after = now._replace(
            index=now.index + 1,
            width=tf.convert_to_tensor(self.width),
            hypotheses=hypotheses,
            ended=ended,
            records=records,
            recorded=now.recorded + rows.count,
            last_record=last_record,
            steps=steps,
        )
        if self.keeps_finished:
            return after._replace(state=self.carried.after(now.state, state, rows))
        kept = tf.cast(tf.where(self._goes_on(after))[:, 0], tf.int32)
        index = tf.reshape(kept[:, None] * self.width + tf.range(self.width), [-1])
        hypotheses, ended = tf.nest.map_structure(lambda x: take(x, index), (hypotheses, ended))
        if self.skips_ended:
            index = tf.gather(index, tf.where(~hypotheses.finished)[:, 0])
        carried = self.carried.after(now.state, state, Rows(tf.size(index), rows, index), kept)
        return after._replace(running=tf.gather(now.running, kept), hypotheses=hypotheses, ended=ended, state=carried)

    def _results(self, done: SearchState, time: Dim) -> list[Data]:
        records = self.recorder.joined(done.records, self.values.values())
        last = tf.reshape(done.last_record[:, None] + tf.range(self.width), [-1])
        final = HypothesisState(*(take(field, last) for field in records.hypotheses))
        steps = _for_each_place(done.steps, self.width)
        if self.prompt_lengths is not None:
            steps -= _for_each_place(self.prompt_lengths, self.width)
        if self.sets_aside:
            ended = HypothesisState(*(tf.gather(field, last) for field in records.ended[0]))
            scores = penalized(final.scores, final.length, self.environment.fed["length_penalty"])
            final = best_of(ended, final._replace(scores=scores, record=last), self.width)
            last, steps = final.record, final.length
        alive = is_alive(final.scores)
        length = tf.where(alive, final.length, 0)
        size = tf.maximum(tf.reduce_max(length) if self.capacity is None else self.capacity - int(self.closes), 1)
        paths = self.recorder.paths(records, last, steps, done.index, size)
        rows = self.sequences
        if self.last_choice:
            rows = Hypotheses(self.sequences, self.width)
            rows.scores, rows.log_probs = final.scores, final.log_probs
            rows.finished = alive & (final.finished | (self.end is None))
            if self.last_choice.normalizes_length:
                longest = tf.reduce_max(rows.to_grid(length), 1) + int(not self.include_eos)
                divisor = tf.cast(tf.maximum(_for_each_place(longest, self.width), 1), tf.float32)
                rows.scores = tf.where(alive, final.scores / divisor, final.scores)
        results = self.recorder.results(records, paths, time, length, rows)
        if self.guide and self.guide.penalizes_length and not self.sets_aside:
            assert isinstance(rows, Hypotheses)
            ranked = rows.reordered(self._penalized(rows, results[0], self.guide))
            return [ranked.lift(result) for result in results]
        return results

    def _penalized(self, rows: Hypotheses, output: Data, guide: Guide) -> Tensor:
        """The final scores under `length_penalty`. An end label counts in the length, and a blank does not."""
        length = output.lengths_of(output.dims[1])
        if guide.labels.blank is not None:
            is_label = tf.cast(tf.not_equal(output.placeholder, guide.labels.blank), tf.int32)
            length = tf.reduce_sum(masked(output.replace(placeholder=is_label)).placeholder, 1)
        elif self.end and not self.include_eos:
            length += tf.cast(rows.finished, tf.int32)
        return penalized(rows.scores, length, self.environment.fed["length_penalty"])


def _for_each_place(of_sequences: Tensor, width: Tensor) -> Tensor:
    return tf.reshape(tf.tile(of_sequences[:, None], [1, width]), [-1])
