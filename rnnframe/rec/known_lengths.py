"""The driver for training and scoring, where each sequence's number of steps is known."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from rnnframe.core.environment import Environment, MovedOut
from rnnframe.core.layer import Layer
from rnnframe.kernels.scan import StepInputs, scan
from rnnframe.network.runner import Values, run_layers
from rnnframe.rec.deferred_gradient import DeferredGradient
from rnnframe.rec.nodes import with_batch
from rnnframe.rec.schedule import Schedule
from rnnframe.rec.step import Step
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.packed_sequences import PackedSequences
from rnnframe.tensor.rows import per_row


def run_known_lengths(
    schedule: Schedule, environment: Environment, values: Values, frames: PackedSequences, time: Dim
) -> list[Data]:
    """The schedule's results, as sequences over `time`."""
    values = values | {feed: feed.all_steps(frames, values) for feed in schedule.feeds if feed not in values}
    stages = schedule.stages if environment.optimize_loops else schedule.plain_stages
    stage_of = {layer: stage for stage in stages for layer in stage.layers}
    read_later = {other for x, stage in stage_of.items() for other in x.inputs if stage_of.get(other) is not stage}
    wanted = {*read_later, *schedule.results}
    movable = [x for stage in schedule.stages if not stage.stepwise for x in stage.layers]
    for stage in stages:
        if stage.stepwise and stage.layers:
            values.update(_step_by_step(stage.layers, wanted, movable, environment, values, frames))
        else:
            run_layers(stage.layers, environment.replace(rows=frames), values)
    return [frames.unpack(per_row(values[layer], frames), time) for layer in schedule.results]


def _step_by_step(
    layers: Sequence[Layer],
    wanted: Collection[Layer],
    movable: Collection[Layer],
    environment: Environment,
    values: Values,
    frames: PackedSequences,
) -> Values:
    assert environment.store is not None
    step, members = Step(layers, environment.store), set(layers)
    needed = dict.fromkeys(other for layer in layers for other in layer.inputs if other not in members)
    inputs = [layer for layer in needed if values[layer].rows is frames]
    shared = [layer for layer in needed if values[layer].rows is not frames]
    outputs = [layer for layer in layers if layer in wanted]
    matrices = {(x, key): matrix for x in layers for key, matrix in environment.matrices.get(x, {}).items()}
    hoists = environment.training and environment.takes_fast_paths
    constants = {layer: values[layer] for layer in shared}
    deferred = [
        DeferredGradient(layer, other, values[other], environment, frames)
        for layer in layers
        if hoists and (other := DeferredGradient.shared_input(layer, constants))
    ]

    def body(given: StepInputs) -> tuple[list[Data], list[Data]]:
        own = {layer: {key: given.matrices[layer, key] for key in environment.matrices[layer]} for layer, _ in matrices}
        in_step = environment.in_step(given.step, given.rows).replace(matrices={**environment.matrices, **own})
        in_step = in_step.replace(detours={x.layer: functools.partial(x.evaluate, given.step) for x in deferred})
        if moved := members.intersection(movable):
            place = MovedOut(environment.counter, frames.starts[given.step])
            in_step = in_step.replace(moved_out=dict.fromkeys(moved, place))
        known = dict(zip([*inputs, *shared], [*given.inputs, *given.shared], strict=True))
        return step(in_step, known, given.state), [per_row(known[layer], given.rows) for layer in outputs]

    results = scan(
        frames,
        body,
        step.first_state,
        [values[layer] for layer in inputs],
        [with_batch(layer.output) for layer in outputs],
        [values[layer] for layer in shared],
        matrices,
        hoists,
        [buffer for each in deferred for buffer in each.buffers],
        environment.policy,
    )
    return dict(zip(outputs, results, strict=True))
