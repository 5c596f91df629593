"""The driver for beam search, and for any loop that runs until its layer "end" says so.

Each sequence stops on its own and then leaves the batch. A step records its values with a pointer to the record
that each row continues, so nothing is copied as hypotheses change places, and memory is linear in the length.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.kernels.scan import unknown_shapes
from rnnframe.kernels.uneven_steps import padded_to_longest
from rnnframe.lazy import Tensor, tf
from rnnframe.network.runner import Values
from rnnframe.rec.nodes import with_batch
from rnnframe.rec.schedule import Schedule
from rnnframe.rec.step import Step
from rnnframe.search.beam import Beam, is_alive
from rnnframe.search.choice import Choice
from rnnframe.tensor.data import Data, axis_size, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import masked
from rnnframe.tensor.rows import (
    Hypotheses,
    Rows,
    dtypes_and_shapes,
    expecting_all_lengths,
    flatten,
    per_row,
    shape_invariants,
    take,
    unflatten,
    with_all_lengths,
)


class HypothesisState(NamedTuple):
    """What is known about each hypothesis."""

    scores: Tensor
    log_probs: Tensor
    finished: Tensor
    length: Tensor
    record: Tensor
    """The number of the recorded row that it continues, which serves as its back-pointer."""


class SearchState(NamedTuple):
    index: Tensor
    running: Tensor
    """The sequences that go on."""
    width: Tensor
    hypotheses: HypothesisState
    state: list
    records: list
    recorded: Tensor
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
        assert self.environment.store is not None
        self.step = Step(self.schedule.body, self.environment.store)
        self.sequences = self.environment.rows
        self.fixed = self.capacity is not None
        self.last_choice = next((x for x in reversed(self.schedule.body) if isinstance(x, Choice) and x.prunes), None)
        self.width = self.last_choice.beam_size if self.last_choice else 1
        self.like = [expecting_all_lengths(with_batch(layer.output)) for layer in self.schedule.results]

    def run(self, time: Dim) -> list[Data]:
        """The schedule's results, as sequences over `time`."""
        start = self._start()
        vector, scalar = tf.TensorShape([None]), tf.TensorShape([])
        state, records = shape_invariants(self.step.first_state), unknown_shapes(start.records)
        (done,) = tf.while_loop(
            lambda now: tf.reduce_any(self._goes_on(now)) if self.fixed else tf.size(now.running) > 0,
            lambda now: (self._advance(now),),
            (start,),
            (
                SearchState(
                    scalar, vector, scalar, HypothesisState(*[vector] * 5), state, records, scalar, vector, vector
                ),
            ),
            maximum_iterations=self.capacity,
        )
        return self._results(done, time)

    def _start(self) -> SearchState:
        everyone = tf.range(self.sequences.count)
        running = everyone if self.fixed else tf.boolean_mask(everyone, self.limits > 0)
        width = self.width if self.fixed else 1
        rows = Beam.first(Rows(axis_size(running, 0), self.sequences, running), width).rows
        hypotheses = _first_hypotheses(rows)
        state = flatten([rows.lift(value) for value in self.step.first_state])
        kinds = [dtypes_and_shapes(like) for like in self.like]
        kinds.append([(tensor.dtype, ()) for tensor in hypotheses])
        records = [[self._array(dtype, shape) for dtype, shape in kind] for kind in kinds]
        zeros = tf.zeros_like(everyone)
        # The first `width` records are reserved for the empty result of a sequence that takes no step.
        return SearchState(
            tf.constant(0),
            running,
            tf.constant(width),
            hypotheses,
            state,
            records,
            tf.constant(self.width),
            zeros,
            zeros,
        )

    def _array(self, dtype: Any, shape: Sequence[int | None]) -> Tensor:
        if self.fixed:
            return tf.TensorArray(dtype, self.capacity, element_shape=[None, *shape], infer_shape=False)
        array = tf.TensorArray(dtype, 0, dynamic_size=True, element_shape=[None, *shape], infer_shape=False)
        no_rows = tf.zeros([0, *(1 if size is None else size for size in shape)], dtype)
        return array.write(0, no_rows)  # Joining needs one entry, even if no sequence takes a step.

    def _goes_on(self, now: SearchState) -> Tensor:
        """For each running sequence, whether it takes step `now.index`."""
        finished = tf.reshape(now.hypotheses.finished, [-1, self.width])
        return ~tf.reduce_all(finished, 1) & (now.index < tf.gather(self.limits, now.running))

    def _advance(self, now: SearchState) -> SearchState:
        running = self.sequences if self.fixed else Rows(tf.size(now.running), self.sequences, now.running)
        before = Hypotheses(running, self.width if self.fixed else now.width)
        before.scores, before.log_probs, before.finished = now.hypotheses[:3]
        beam = Beam(before, now.index)
        values = self.values | {feed: feed.one_step(now.index, running, self.values) for feed in self.schedule.feeds}
        environment = self.environment.in_step(now.index, before).replace(search=beam)
        state = self.step(environment, values, unflatten(self.step.first_state, now.state, before))

        rows = beam.rows
        ends = per_row(values[self.end], rows).placeholder if self.end else tf.zeros_like(rows.finished)
        ends = tf.reshape(tf.cast(ends, tf.bool), [rows.count])
        length, record = (x if rows is before else tf.gather(x, rows.index_in(before)) for x in now.hypotheses[3:])
        length += tf.cast(~(rows.finished if self.include_eos else rows.finished | ends), tf.int32)
        hypotheses = HypothesisState(rows.scores, rows.log_probs, rows.finished | ends, length, record)
        results = [masked(per_row(values[layer], rows)) for layer in self.schedule.results]
        written = [*map(with_all_lengths, results), list(hypotheses)]
        records = tf.nest.map_structure(lambda array, tensor: array.write(now.index, tensor), now.records, written)

        firsts = now.recorded + tf.range(running.count) * self.width
        if self.fixed:
            last_record = tf.where(self._goes_on(now), firsts, now.last_record)
            steps = now.steps + tf.cast(self._goes_on(now), tf.int32)
        else:
            last_record = tf.tensor_scatter_nd_update(now.last_record, now.running[:, None], firsts)
            steps = tf.tensor_scatter_nd_add(now.steps, now.running[:, None], tf.ones_like(firsts))
        hypotheses = hypotheses._replace(record=now.recorded + tf.range(rows.count))
        after = SearchState(
            now.index + 1,
            now.running,
            tf.constant(self.width),
            hypotheses,
            [],
            records,
            now.recorded + rows.count,
            last_record,
            steps,
        )
        going_on: Rows = rows
        if not self.fixed:
            kept = tf.cast(tf.where(self._goes_on(after))[:, 0], tf.int32)
            index = tf.reshape(kept[:, None] * self.width + tf.range(self.width), [-1])
            going_on = Rows(tf.size(index), rows, index)
            after = after._replace(
                running=tf.gather(now.running, kept), hypotheses=HypothesisState(*(take(x, index) for x in hypotheses))
            )
        return after._replace(state=flatten([going_on.lift(value) for value in state]))

    def _results(self, done: SearchState, time: Dim) -> list[Data]:
        *recorded, fields = done.records
        if not self.fixed:
            recorded = [
                padded_to_longest(arrays, x, self.values.values())
                for arrays, x in zip(recorded, self.like, strict=True)
            ]
        recorded, fields = tf.nest.map_structure(self._joined, (recorded, fields))
        blank = _first_hypotheses(Beam.first(Rows(1), self.width).rows)
        recorded_hypotheses = HypothesisState(*(tf.concat(pair, 0) for pair in zip(blank, fields, strict=True)))
        last = tf.reshape(done.last_record[:, None] + tf.range(self.width), [-1])
        final = HypothesisState(*(take(field, last) for field in recorded_hypotheses))
        alive = is_alive(final.scores)
        length = tf.where(alive, final.length, 0)
        size = self.capacity if self.fixed else tf.maximum(tf.reduce_max(length), 1)
        path = self._paths(recorded_hypotheses.record, last, tf.repeat(done.steps, self.width), done.index, size)
        rows = self.sequences
        if self.last_choice:
            rows = Hypotheses(self.sequences, self.width)
            rows.scores, rows.log_probs = final.scores, final.log_probs
            rows.finished = alive & (final.finished | (self.end is None))
            if self.last_choice.length_normalization:
                longest = tf.reduce_max(rows.to_grid(length), 1) + int(not self.include_eos)
                divisor = tf.cast(tf.maximum(tf.repeat(longest, self.width), 1), tf.float32)
                rows.scores = tf.where(alive, final.scores / divisor, final.scores)

        def followed(tensor: Tensor) -> Tensor:
            return take(tf.pad(tensor, [[self.width, 0], *[[0, 0]] * (len(tensor.shape) - 1)]), path)

        return [
            like.replace(
                dims=(like.dims[0], time, *like.dims[1:]),
                placeholder=followed(tensor),
                lengths={
                    time: length,
                    **{d: tf.reduce_max(followed(x), 1) for d, x in zip(like.lengths, lengths, strict=True)},
                },
                rows=rows,
            )
            for like, (tensor, *lengths) in zip(self.like, recorded, strict=True)
        ]

    def _joined(self, array: Tensor) -> Tensor:
        if self.fixed:
            steps = array.stack()
            return tf.reshape(steps, [self.capacity * axis_size(steps, 1), *sizes(steps)[2:]])
        return array.concat()

    def _paths(self, parents: Tensor, last: Tensor, steps: Tensor, most_steps: Tensor, size: Tensor) -> Tensor:
        """For each hypothesis, its record in each step: [hypotheses, size]."""
        count = self.capacity if self.fixed else tf.maximum(most_steps, 1)
        backwards = tf.scan(lambda record, _: tf.gather(parents, record), tf.range(count), last)
        backwards = tf.transpose(tf.concat([last[None], backwards], 0))
        return tf.gather(backwards, tf.maximum(steps[:, None] - 1 - tf.range(size), 0), batch_dims=1)


def _first_hypotheses(rows: Hypotheses) -> HypothesisState:
    zeros = tf.zeros([rows.count], tf.int32)
    return HypothesisState(rows.scores, rows.log_probs, rows.finished, zeros, zeros)
