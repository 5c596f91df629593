"""One batch through the network on all replicas: its losses and, in training, its gradient."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from rnnframe.engine.config.settings import Settings
from rnnframe.engine.devices.strategy import Devices
from rnnframe.engine.devices.tracing import scalar, traced
from rnnframe.engine.input_pipeline import Shard, program_inputs, within_memory
from rnnframe.engine.scores import ScoreTotals
from rnnframe.engine.training.updater import Changes, sparse_gradients, squared_norms
from rnnframe.errors import some
from rnnframe.lazy import Tensor, tf
from rnnframe.network import Parameters, Plan, Program
from rnnframe.network.input_validation import PADDED_COUNT


@dataclasses.dataclass(frozen=True)
class Measures:
    """A step's figures, over all replicas."""

    objective: float
    totals: ScoreTotals
    gradient_norm: float
    must_stop: bool
    """Whether any worker was told to stop. They all learn it in the same step."""


def batch_holds(shards: Sequence[Shard]) -> str:
    return f"the batch holds {some([tag for shard in shards if shard.weight for tag in shard.batch.tags])}"


class BatchStep:
    def __init__(
        self, plan: Plan, parameters: Parameters, settings: Settings, devices: Devices, training: bool
    ) -> None:
        self.settings, self.devices, self.training = settings, devices, training
        self.program = Program(plan, parameters, settings, devices.kind)
        self._scales_loss = training and settings.mixed_precision == "float16"
        self._layout: list[tuple[str, str]] = []
        shard = [self.program.signature, scalar("float32"), scalar("int32")]
        signature = [[shard] * len(devices.names), scalar("int64"), scalar("float32"), scalar("float32")]
        self._run = traced(self._on_all_replicas, signature, settings.eager)

    def __call__(
        self, shards: Sequence[Shard], global_step: int, must_stop: bool = False, loss_scale: float = 1.0
    ) -> tuple[Measures, list[Changes]]:
        """The figures, and in training the changes for each device."""
        inputs = [
            [program_inputs(self.program, x.batch, x.shape), x.weight, x.shape.rows if x.shape else 0] for x in shards
        ]
        with within_memory(shards[0].batch), self.devices.watched():
            figures, changes = self._run(inputs, global_step, float(must_stop), loss_scale)
            norm, objective, stops, *sums = figures.numpy().tolist()
        totals = ScoreTotals()
        for (kind, layer), value in zip(self._layout, sums, strict=True):
            getattr(totals, kind)[layer] = value
        return Measures(objective, totals, norm, stops > 0), changes

    def culprit(self, shards: Sequence[Shard], global_step: int) -> str:
        """A sentence that names the sequences whose loss is not finite and, if it can, the first layer to blame."""
        for shard in shards:
            tensors = program_inputs(self.program, shard.batch, shard.shape)
            if found := self.program.first_non_finite(tensors, tf.constant(global_step, "int64")):
                layer, rows = found
                tags = shard.batch.tags
                sequences = some([tags[row] for row in rows] or tags)
                return f"layer {layer!r} is the first to give inf or NaN, for {sequences} of {shard.batch.dataset}"
        return batch_holds(shards)

    def _on_all_replicas(self, inputs: Any, step: Tensor, stop: Tensor, scale: Tensor) -> tuple[Tensor, list[Changes]]:
        first = self.devices.own_replicas.start
        results = self.devices.run(
            lambda replica: self._on_replica(replica, inputs[replica - first], step, stop, scale)
        )
        return results[0][0], [changes for _, changes in results if self.training]

    def _decayed(self) -> dict[str, Tensor]:
        """Under `decouple_constraints`, the values that the parameters with an `L2` take before the update."""
        if not self.settings.decouple_constraints:
            return {}
        params, variables = self.program.plan.params, self.program.parameters.variables
        return {name: variables[name] * (1 - 2 * x.l2) for name, x in params.items() if x.l2 and x.trainable}

    def _on_replica(
        self, replica: int, shard: Any, step: Tensor, stop: Tensor, scale: Tensor
    ) -> tuple[Tensor, Changes | None]:
        tensors, weight, padded_count = shard
        tensors = {**tensors, PADDED_COUNT: (padded_count,)}

        def summed(nest: Any) -> Any:
            if self.devices.replicas == 1:
                return nest
            weighted = tf.nest.map_structure(lambda value: tf.cast(value, "float32") * weight, nest)
            return self.devices.summed(weighted)

        changes = None
        if self.training:
            totals = summed if self.devices.replicas > 1 else None
            outcome, grads = self.program.gradients(
                tensors, step, replica, totals, scale if self._scales_loss else None, sparse_gradients(self.settings)
            )
            grads, lookups, statistics, total_weight = summed(
                (grads, dict(outcome.lookups), dict(outcome.updates), tf.ones(()))
            )
            if self._scales_loss:
                grads = {name: grad / scale for name, grad in grads.items()}
            if self.devices.replicas > 1:
                statistics = {name: value / total_weight for name, value in statistics.items()}
            statistics |= self._decayed()
            unclipped = {name: each.unclipped for name, each in lookups.items() if self.settings.gradient_clip}
            changes = Changes(grads, squared_norms(grads | unclipped), statistics, lookups)
        else:
            outcome = self.program.run(tensors, step, replica)
        self._layout = [(kind, layer) for kind in ("losses", "errors", "counts") for layer in getattr(outcome, kind)]
        sums = [outcome.objective, *(getattr(outcome, kind)[layer] for kind, layer in self._layout)]
        objective, *sums = (tf.cast(value, "float32") for value in sums)
        factor = weight if self.devices.replicas > 1 else 1.0
        figures = self.devices.summed(tf.stack([objective * factor, stop, *(value * factor for value in sums)]))
        norm = tf.sqrt(tf.add_n(list(changes.squared_norms.values()))) if changes else 0.0
        return tf.concat([[norm], figures], 0), changes
