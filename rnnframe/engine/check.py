"""The task `check`: one training step and one search on made-up inputs. It reads no corpus and writes nothing."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping

import numpy as np

from rnnframe.datasets import Batch
from rnnframe.datasets.ragged import Padded
from rnnframe.engine.devices import Cluster, Devices
from rnnframe.engine.experiment import Experiment, Stage, output_layers
from rnnframe.engine.feeding import Share, counted, fed, loose_batch, within_memory
from rnnframe.engine.functions import to_numpy, traced
from rnnframe.engine.learner import Diverged, Learner, training_plans
from rnnframe.engine.schedule import StepRate
from rnnframe.engine.state import Progress
from rnnframe.engine.training import checked_for_training
from rnnframe.lazy import tf
from rnnframe.network import Mode, Parameters, Plan, Program
from rnnframe.tensor import Data
from rnnframe.tensor.size import Size, Symbol

SEQUENCES = 2
SHORTEST_FRAMES, SHORTEST_LABELS, LONGEST = 8, 3, 200_000

log = logging.getLogger(__name__)


def run(experiment: Experiment, cluster: Cluster) -> None:
    if not cluster.is_chief:
        return
    stage = experiment.final_stage()
    plans = [stage.network.plan(Mode.TRAIN)]
    trains = any(loss.value for loss in plans[0].losses.values()) and any(p.trainable for p in plans[0].params.values())
    if trains:
        checked_for_training(experiment)
        for epoch in range(1, experiment.pretraining_epochs + 1):
            training_plans(experiment.stage(epoch))
        stage = experiment.final_stage()
    devices = Devices(stage.settings, Cluster())
    parameters = _train(stage, devices) if trains else Parameters(stage.settings.random_seed)
    if plans[0].searches:
        _infer(stage, Mode.SEARCH, parameters)
    elif not trains:
        log.warning("there is nothing to train: no loss, or no trainable parameter")
        _infer(stage, Mode.FORWARD, parameters)
    log.info("the config works")


def _train(stage: Stage, devices: Devices) -> Parameters:
    learner, progress = Learner(stage, devices, {}), Progress(stage.epoch, loss_scale=1.0)
    shares = [Share(made_up_batch(learner.plan))] * devices.replicas
    measures, changes = learner.step(shares, 0)
    if not np.isfinite(measures.objective):
        raise Diverged(f"the loss is not finite on made-up inputs: {learner.step.culprit(shares, 0) or 'it overflows'}")
    # At a rate of 0, so that the search gets sound weights whatever the schedule.
    StepRate(stage.settings, stage.settings.learning_rate, stage.epoch, 0, 1)(0)
    learner.learn(shares, measures, changes, 0.0, progress)
    size = sum(param.size for param in learner.params.values())
    log.info("one training step of %s works, with a loss of %.4f", counted(size, "parameter"), measures.tally.loss())
    return learner.parameters


def _infer(stage: Stage, mode: Mode, parameters: Parameters) -> None:
    plan = stage.network.plan(mode, output_layers(stage.settings, mode))
    parameters.ensure(plan.params)
    program, batch = Program(plan, parameters, stage.settings), made_up_batch(plan)
    step = traced(lambda x: program.run(x, tf.constant(0, "int64")).outputs, [program.signature], stage.settings.eager)
    with within_memory(batch):
        to_numpy(step(fed(program, batch)))
    log.info(
        "one %s for layer %s works",
        "search" if mode is Mode.SEARCH else "forward pass",
        *map(repr, [*plan.outputs][:1]),
    )


def made_up_batch(plan: Plan, sizes: Mapping[str, int] | None = None) -> Batch:
    """Random inputs of the declared kinds, as short as the network allows, or of all `sizes` by name, "B" included."""
    random, count = np.random.default_rng(0), SEQUENCES if sizes is None else sizes["B"]
    length = _lengths(plan).__getitem__ if sizes is None else lambda symbol: sizes[symbol.name]
    inputs = {key: _made_up(template.with_first(), count, length, random) for key, template in plan.inputs.items()}
    return loose_batch(inputs, [f"made-up-{row}" for row in range(count)])


def _made_up(template: Data, count: int, length: Callable[[Symbol], int], random: np.random.Generator) -> Padded:
    sizes = [dim.size for dim in template.dims]
    shape = [
        count if dim.is_batch else size.evaluate(length) if isinstance(size, Size) else size
        for dim, size in zip(template.dims, sizes, strict=True)
    ]
    if template.dtype == "string":
        return np.full(shape, "made up", object), None
    if template.sparse or not template.dtype.startswith(("float", "complex")):
        # Neither the first class nor the last, which often stand for the end and for a blank.
        classes = template.sparse_dim or 3
        low, high = (1, classes - 1) if classes > 2 else (0, classes)
        return random.integers(low, high, shape).astype(template.dtype), None
    return random.uniform(0.05, 1.0, shape).astype(template.dtype), None


def _lengths(plan: Plan) -> dict[Symbol, int]:
    """A length for each input's time: no layer is left with too few frames, and those that are paired agree."""
    sizes = {dim.size for layer in plan.running for dim in layer.output.dynamic_dims if isinstance(dim.size, Size)}
    pairs = [(a.size, b.size) for layer in plan.running for a, b in layer.pairs]
    lengths: dict[Symbol, int] = {}
    for template in sorted(plan.inputs.values(), key=lambda each: not each.available_for_inference):
        for size in (dim.size for dim in template.dynamic_dims if isinstance(dim.size, Size)):
            for symbol in size.symbols - lengths.keys():
                least = SHORTEST_FRAMES if template.available_for_inference else SHORTEST_LABELS
                lengths[symbol] = _length(symbol, least, lengths, sizes, pairs)
    return lengths


def _length(
    symbol: Symbol, least: int, known: dict[Symbol, int], sizes: set[Size], pairs: list[tuple[int | Size, int | Size]]
) -> int:
    candidates = np.arange(1, LONGEST)
    values = {**known, symbol: candidates}

    def evaluated(size: int | Size) -> np.ndarray | int | None:
        if isinstance(size, int):
            return size
        return size.evaluate(values.__getitem__) if size.symbols <= values.keys() else None

    agrees, suffices = np.ones(len(candidates), bool), np.ones(len(candidates), bool)
    for left, right in ((evaluated(first), evaluated(second)) for first, second in pairs):
        if left is not None and right is not None:
            agrees &= left == right
    for size in sizes:
        if size.symbols == {symbol}:
            suffices &= size.evaluate(values.__getitem__) >= least
    return int(next((candidates[fits][0] for fits in (agrees & suffices, agrees, suffices) if fits.any()), least))
