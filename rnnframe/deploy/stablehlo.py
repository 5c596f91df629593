"""The training step or the search as one StableHLO program, for given sizes."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.deploy import run_with_jax
from rnnframe.deploy.flat import Tensors, flat_results, inputs_of
from rnnframe.engine.checkpoints.files import GLOBAL_STEP
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.input_pipeline import program_inputs
from rnnframe.engine.made_up_inputs import made_up_batch
from rnnframe.errors import ConfigError, blame, unknown
from rnnframe.lazy import tf
from rnnframe.network import Mode, Parameters, Plan, Program
from rnnframe.network.graph import reachable
from rnnframe.network.input_validation import ROWS
from rnnframe.network.results import result_of
from rnnframe.network.runner import run_layers
from rnnframe.tensor.size import Size

WEIGHTS_FILE, EXAMPLE_FILE, SCRIPT_FILE = "weights.npz", "example.npz", "run_with_jax.py"


class StableHlo:
    """A plan compiled for fixed sizes. The weights are arguments, so the program holds no state.

    The keys of `sizes` are the names that the shape dump shows, such as "B" and "T".
    """

    def __init__(self, plan: Plan, settings: Settings, sizes: Mapping[str, int]) -> None:
        self.plan = plan = without_error_counts(plan)
        self._settings = settings.changed({"eager": False})
        if culprit := next((layer for layer in plan.running if not layer.compiles), None):
            raise ConfigError(f"XLA cannot compile the layer {culprit.path!r}")
        self._inputs = inputs_of(plan)
        self._check(sizes)
        with blame(f"--bind {' '.join(f'{name}={size}' for name, size in sizes.items())}"):
            example = self._inputs.ungrouped(
                program_inputs(self._program({}, jit_compile=False), made_up_batch(plan, sizes))
            )
        if ROWS in example:
            example[ROWS] = np.zeros(sizes["B"], np.int32)
        self._example = {f"input:{name}": array for name, array in example.items()}
        self._arguments = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in self._example.items()}
        self._arguments |= {f"param:{name}": tf.TensorSpec(x.shape, x.dtype) for name, x in plan.params.items()}
        self._arguments[GLOBAL_STEP] = tf.TensorSpec((), "int64")
        self._results: Tensors = {}
        self._function = tf.function(self._in_order, jit_compile=True, autograph=False)
        self.text = self._function.experimental_get_compiler_ir(*self._arguments.values())(stage="stablehlo")
        self.signature = {"arguments": _listed(self._arguments), "results": _listed(self._results)}

    def save(self, folder: Path, weights: Mapping[str, np.ndarray], global_step: int) -> dict[str, Any]:
        """Write the program, its weights, an example with its results and a script, and give their description."""
        file_name = f"{self.plan.mode.value}.mlir"
        (folder / file_name).write_text(self.text, encoding="utf-8")
        params: dict[str, Any] = {f"param:{name}": weights[name] for name in self.plan.params}
        example: dict[str, Any] = self._example | {GLOBAL_STEP: np.int64(global_step)}
        np.savez(folder / WEIGHTS_FILE, **params)
        np.savez(folder / EXAMPLE_FILE, **example, **self._expected(example | params))
        (folder / SCRIPT_FILE).write_text(inspect.getsource(run_with_jax), encoding="utf-8")
        return {"program": file_name, "weights": WEIGHTS_FILE, "example": EXAMPLE_FILE, **self.signature}

    def _check(self, sizes: Mapping[str, int]) -> None:
        dims = (dim.size for template in self._inputs.templates.values() for dim in template.dims)
        names = sorted({symbol.name for size in dims if isinstance(size, Size) for symbol in size.symbols})
        if stray := sizes.keys() - set(names):
            raise ConfigError(unknown("size", min(stray), names))
        if any(sizes.get(name, 0) < 1 for name in names):
            raise ConfigError(f"StableHLO needs each size, from 1 on: --bind {' '.join(f'{x}=...' for x in names)}")

    def _expected(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Reference results from the CPU. They use XLA, as TensorFlow's kernels draw other noise from the same seed."""
        with tf.device("CPU"):
            results = self._function(*(tf.constant(given[name]) for name in self._arguments))
        return {f"result:{name}": result.numpy() for name, result in zip(self._results, results, strict=True)}

    def _program(self, params: Tensors, jit_compile: bool) -> Program:
        parameters = Parameters(self._settings.random_seed)
        parameters.variables = params
        return Program(self.plan, parameters, self._settings.changed({"jit_compile": jit_compile}))

    def _in_order(self, *tensors: Any) -> list[Any]:
        self._results = self._compute(dict(zip(self._arguments, tensors, strict=True)))
        return list(self._results.values())

    def _compute(self, given: Tensors) -> Tensors:
        program = self._program({name: given[f"param:{name}"] for name in self.plan.params}, jit_compile=True)
        arrays = self._inputs.grouped({name: given[f"input:{name}"] for name in self._inputs.specs})
        if self.plan.mode is not Mode.TRAIN:
            # `program.run` would trim the results to their lengths, but StableHLO needs fixed shapes.
            environment = program.environment(arrays, program.read_params(), given[GLOBAL_STEP])
            values = run_layers(self.plan.order, environment, program.input_values(arrays, environment.rows))
            return flat_results({name: result_of(values[layer]) for name, layer in self.plan.output_layers.items()})
        outcome, grads = program.gradients(arrays, given[GLOBAL_STEP])
        groups = {"loss": outcome.losses, "count": outcome.counts, "gradient": grads, "update": outcome.updates}
        named = {f"{kind}:{name}": tensor for kind, group in groups.items() for name, tensor in group.items()}
        return {"objective": outcome.objective, **named}


def without_error_counts(plan: Plan) -> Plan:
    """The plan without error counts, which gradients do not need. XLA cannot compile some, like edit distances."""
    losses = {name: dataclasses.replace(loss, error=None) for name, loss in plan.losses.items() if loss.value}
    wanted = [*(loss.value for loss in losses.values() if loss.value), *plan.output_layers.values()]
    needed = set(reachable(wanted, lambda layer: layer.requires))
    order, running = ([layer for layer in layers if layer in needed] for layers in (plan.order, plan.running))
    return dataclasses.replace(plan, losses=losses, order=order, running=running)


def _listed(tensors: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, "dtype": x.dtype.name, "shape": x.shape.as_list()} for name, x in tensors.items()]
