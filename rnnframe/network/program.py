"""`Program`: a plan with parameters, as functions of tensors that the caller traces or runs eagerly."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.kernels.embedding import LookupStatistics, SparseLookup
from rnnframe.kernels.keyed_noise import fingerprints
from rnnframe.kernels.policy import DevicePolicy
from rnnframe.lazy import Tensor, tf
from rnnframe.network.batch_padding import can_pad_batch, pad_batch, without_padding, zero_batch_padding
from rnnframe.network.before_xla import BeforeXla
from rnnframe.network.input_validation import FED, PADDED_COUNT, ROWS, Arrays, InputValidator
from rnnframe.network.lora import merged
from rnnframe.network.parameters import Parameters
from rnnframe.network.plan import Mode, Plan
from rnnframe.network.results import Result, result_of
from rnnframe.network.runner import Values, run_layers
from rnnframe.network.settings import NetworkSettings
from rnnframe.tensor.data import Data, axis_size
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.masking import masked
from rnnframe.tensor.rows import Rows, expecting_all_lengths, map_rows, unflatten, with_all_lengths


class Outcome(NamedTuple):
    """Losses and errors are sums over the batch, by the name of their layer."""

    objective: Any
    losses: dict[str, Any]
    errors: dict[str, Any]
    counts: dict[str, Any]
    """How many frames, labels or sequences each loss and error is a sum over."""
    updates: dict[str, Any]
    """New values of running statistics, by checkpoint name."""
    outputs: dict[str, Result]
    lookups: Mapping[str, LookupStatistics] = {}
    """By checkpoint name, for the parameters whose gradients were treated as `SparseGradients` asked."""


class SparseGradients(NamedTuple):
    """Asks for the gradients of the plan's `sparse_params` to be treated lookup by lookup."""

    clip: float = 0.0
    """Unless it is 0, each lookup's gradient is clipped to this value before they are summed."""


Grads = dict[str, Tensor]
Totals = Callable[[dict[str, Tensor]], Mapping[str, Tensor]]


class Program:
    def __init__(
        self, plan: Plan, parameters: Parameters, settings: NetworkSettings, device: str | None = None
    ) -> None:
        """`device` is the kind of device that the program is tuned for, as `DevicePolicy.choose` takes it."""
        plan.check_runnable()
        self.plan = plan
        self.parameters = parameters
        self.settings = settings
        outside = _outside_xla(plan) if settings.jit_compile and not settings.eager else None
        self.compiled = outside is not None
        """Whether XLA runs it."""
        self._before_xla, self._late_errors = outside or (BeforeXla(), {})
        self._late_inputs = list(dict.fromkeys(other for node in self._late_errors.values() for other in node.inputs))
        self._pads_batch = self.compiled and can_pad_batch(plan)
        self._fed = {name: tf.constant(array) for name, array in plan.fed.items()}
        self.feed = InputValidator(plan, buckets=self.compiled)
        self.policy = DevicePolicy.choose(
            device,
            mixed_precision=settings.mixed_precision,
            inference_precision=None if plan.mode.has_losses else settings.inference_precision,
            training=plan.mode is Mode.TRAIN,
            compiled=self.compiled,
            plain_loops=not settings.optimize_move_layers_out,
        )

    @property
    def signature(self) -> Arrays:
        return self.feed.signature

    def run(self, tensors: Arrays, global_step: Tensor, replica: Tensor = 0) -> Outcome:
        return self._execute(tensors, global_step, replica)[0]

    def gradients(
        self,
        tensors: Arrays,
        global_step: Tensor,
        replica: Tensor = 0,
        totals: Totals | None = None,
        loss_scale: Tensor | None = None,
        sparse: SparseGradients | None = None,
    ) -> tuple[Outcome, Grads]:
        """The outcome, and the gradients of `loss_scale` times the objective.

        With several replicas, `totals` sums counts over all of them, and only replica 0 adds the L2 penalty.
        """
        if not any(loss.normalized for loss in self.plan.losses.values()):
            totals = None
        summed: Any = totals
        if totals and self.compiled:  # Replicas cannot exchange values from within XLA.
            summed = totals(self.run(tensors, global_step, replica).counts)
        return self._execute(tensors, global_step, replica, 1.0 if loss_scale is None else loss_scale, summed, sparse)

    def first_non_finite(self, tensors: Arrays, global_step: Tensor) -> tuple[str, list[int]] | None:
        """Run eagerly, and give the first layer with a NaN or infinite output, and the sequences that have it."""
        tensors = tf.nest.map_structure(tf.convert_to_tensor, tensors)
        environment = self.environment(tensors, self.read_params(), global_step).replace(fixed_shapes=self.compiled)
        found: list[tuple[str, list[int]]] = []

        def watch(layer: Layer, value: Data) -> None:
            if found or not value.placeholder.dtype.is_floating:
                return
            tensor = masked(value).placeholder.numpy()
            # Log-probabilities and masked energies are rightly minus infinity.
            wrong = np.isnan(tensor) | (np.isposinf(tensor) if layer.inputs else np.isinf(tensor))
            if wrong.any():
                rows = np.flatnonzero(wrong.reshape(len(wrong), -1).any(1)) if value.rows else np.array([], int)
                if value.rows and value.rows is not environment.rows:
                    rows = value.rows.index_in(environment.rows).numpy()[rows]
                found.append((layer.path.removesuffix(":loss"), sorted(set(rows.tolist()))))

        run_layers(self.plan.order, environment.replace(watch=watch), self.input_values(tensors, environment.rows))
        return found[0] if found else None

    def read_params(self) -> dict[str, Tensor]:
        own = {name: tf.convert_to_tensor(self.parameters.variables[name]) for name in self.plan.params}
        return own | dict(self.plan.guest_weights)

    def environment(
        self, tensors: Arrays, params: Mapping[str, Tensor], global_step: Tensor, replica: Tensor = 0
    ) -> Environment:
        batched = [tensors[key][0] for key, template in self.plan.inputs.items() if template.batch_dim]
        rows = Rows(axis_size(batched[0] if batched else tensors[ROWS][0], 0))
        return Environment(
            merged(params, reshape=tf.reshape),
            rows,
            sequence_keys=self._sequence_keys(tensors, rows),
            training=self.plan.mode is Mode.TRAIN,
            global_step=global_step,
            random_seed=self.settings.random_seed,
            replica=replica,
            fixed_shapes=self.compiled,
            optimize_loops=self.settings.optimize_move_layers_out,
            policy=self.policy.for_eager_run() if tf.executing_eagerly() else self.policy,
            fed=self._fed | dict(tensors.get(FED, {})),
        )

    def _sequence_keys(self, tensors: Arrays, rows: Rows) -> Data | None:
        """In training, equal sequences draw differently. Outside it, a sequence's place in its batch must not count."""
        if not any(layer.draws_by_position for layer in self.plan.running):
            return None
        if self.plan.mode is Mode.TRAIN or (self.feed.counts_rows and not self._fed):  # Nothing else tells them apart.
            keys = tf.cast(tf.range(rows.count), tf.int64)
        else:
            layers = {key: layer for key, layer in sorted(self.plan.input_layers.items()) if layer.output.batch_dim}
            keys = fingerprints(unflatten(_like(layers.values()), [tensors[key] for key in layers], rows), rows.count)
        return Data.of([BATCH], "int64").replace(placeholder=keys, rows=rows)

    def input_values(self, tensors: Arrays, rows: Rows) -> Values:
        layers = self.plan.input_layers | {key: x for key, x in self._before_xla.results.items() if key in tensors}
        values = unflatten(_like(layers.values()), [tensors[key] for key in layers], rows)
        return {layer: masked(value) for layer, value in zip(layers.values(), values, strict=True)}

    def _execute(
        self,
        tensors: Arrays,
        step: Tensor,
        replica: Tensor,
        scale: Tensor | None = None,
        totals: Any = None,
        sparse: SparseGradients | None = None,
    ) -> tuple[Outcome, Grads]:
        """Gradients are computed if there is a `scale`."""
        params, step = self.read_params(), tf.cast(step, tf.int64)
        tensors = dict(tensors)
        (padded_count,) = tensors.pop(PADDED_COUNT, (0,))
        if not self.compiled:
            return self._compute(tensors, params, step, replica, scale, totals, sparse)[:2]
        environment = self.environment(tensors, params, step, replica).replace(fixed_shapes=False)
        count = tf.convert_to_tensor(environment.rows.count) if self._pads_batch else None
        early = run_layers(self._before_xla.layers, environment, self.input_values(tensors, environment.rows))
        passed = self._before_xla.results
        tensors = {**tensors, **{key: tuple(with_all_lengths(early[layer])) for key, layer in passed.items()}}
        templates = self.plan.inputs | {key: layer.output for key, layer in passed.items()}
        tensors = tensors if count is None else pad_batch(tensors, templates, count, padded_count)
        function = tf.function(self._compute, jit_compile=True, autograph=False)
        outcome, grads, late = function(tensors, params, step, replica, scale, totals, sparse, count)
        for name, template in self.plan.outputs.items():
            outcome.outputs[name] = without_padding(outcome.outputs[name], template, count)
        inputs = unflatten(_like(self._late_inputs), late, environment.rows)
        inputs = [map_rows(value, lambda tensor: tensor[:count], environment.rows) for value in inputs]
        values = dict(zip(self._late_inputs, inputs, strict=True))
        for name, node in self._late_errors.items():
            outcome.errors[name], total = _total(run_layers([node], environment, values)[node], environment)
            outcome.counts.setdefault(name, total)
        return outcome, grads

    def _compute(
        self,
        tensors: Arrays,
        params: dict[str, Tensor],
        step: Tensor,
        replica: Tensor,
        scale: Tensor | None,
        totals: Any,
        sparse: SparseGradients | None,
        real_count: Tensor | None = None,
    ) -> tuple[Outcome, Grads, list[list[Tensor]]]:
        """The part that XLA compiles. It also gives the inputs of the errors that are counted after it."""
        lookups = {
            name: SparseLookup(LookupStatistics.zeros(params[name], bool(sparse.clip)), sparse.clip, scale, real_count)
            for name in self.plan.sparse_params
            if sparse
        }
        placeholders = {name: lookup.placeholders for name, lookup in lookups.items()}
        trainable = [name for name, param in self.plan.params.items() if param.trainable]
        trained = {} if scale is None else {name: params[name] for name in trainable}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch((trained, placeholders))
            environment = self.environment(tensors, params, step, replica)
            environment = environment.replace(real_count=real_count, sparse_lookups=lookups)
            if trained:
                environment = environment.replace(policy=environment.policy.for_gradients())
            order = [layer for layer in self.plan.order if layer not in self._late_errors.values()]
            values = run_layers(order, environment, self.input_values(tensors, environment.rows))
            outcome = self._outcome(values, environment, totals)
            scaled = outcome.objective * scale if trained else None
        found, statistics = tape.gradient(scaled, (trained, placeholders)) if trained else ({}, {})
        grads = {key: tf.zeros_like(params[key]) if x is None else tf.convert_to_tensor(x) for key, x in found.items()}
        # A subclass that computes its output in another way than its parent may never look anything up.
        outcome = outcome._replace(lookups={name: x for name, x in statistics.items() if x.counts is not None})
        return outcome, grads, [with_all_lengths(values[layer]) for layer in self._late_inputs]

    def _outcome(self, values: Values, environment: Environment, totals: Any) -> Outcome:
        losses, errors, counts = {}, {}, {}
        for name, loss in self.plan.losses.items():
            if loss.error in values:
                errors[name], counts[name] = _total(values[loss.error], environment)
            if loss.value:
                losses[name], counts[name] = _total(values[loss.value], environment)
        counts = {name: tf.stop_gradient(count) for name, count in counts.items()}
        divisors = totals(counts) if callable(totals) else totals or counts
        terms = [tf.constant(0.0)]
        for name, value in losses.items():
            loss = self.plan.losses[name]
            if loss.scale:
                terms.append(value * (loss.scale / tf.maximum(divisors[name], 1.0) if loss.normalized else loss.scale))
        is_first_replica = tf.cast(tf.equal(environment.replica, 0), tf.float32)
        for name, param in self.plan.params.items():
            if param.l2 and self.plan.mode.has_losses and not self.settings.decouple_constraints:
                terms.append(2 * param.l2 * is_first_replica * tf.nn.l2_loss(environment.params[name]))
        outputs = {name: result_of(values[layer]) for name, layer in self.plan.output_layers.items()}
        return Outcome(tf.add_n(terms), losses, errors, counts, dict(environment.updates), outputs)


def _outside_xla(plan: Plan) -> tuple[BeforeXla, dict[str, Layer]] | None:
    """The layers that run before XLA, and the error counts, such as edit distances, that run after it.

    None means that XLA cannot compile some other layer, so that the whole network must run without it.
    """
    errors = {name: loss.error for name, loss in plan.losses.items() if loss.error and not loss.error.compiles}
    errors = {name: node for name, node in errors.items() if not any(x.output.beam for x in node.inputs)}
    before = BeforeXla.of(plan, errors.values())
    outside = {*errors.values(), *before.layers}
    return (before, errors) if all(layer.compiles or layer in outside for layer in plan.running) else None


def _like(layers: Iterable[Layer]) -> list[Data]:
    return [expecting_all_lengths(layer.output) for layer in layers]


def _total(value: Data, environment: Environment) -> list[Tensor]:
    """The sum and the count that a loss's node holds."""
    return tf.unstack(
        tf.reduce_sum(tf.reshape(zero_batch_padding(masked(value), environment).placeholder, [-1, 2]), 0), 2
    )
