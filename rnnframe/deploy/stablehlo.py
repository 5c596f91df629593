"""The training step or the search as one StableHLO program, for given sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.deploy.flat import COUNTER, Layout, Tensors, flat_results
from rnnframe.engine.checkpoints import GLOBAL_STEP
from rnnframe.engine.settings import Settings
from rnnframe.errors import ConfigError, unknown
from rnnframe.lazy import tf
from rnnframe.network import Mode, Parameters, Plan, Program
from rnnframe.network.feeding import ROWS
from rnnframe.network.graph import reachable
from rnnframe.tensor.size import Size

WEIGHTS_FILE = "weights.npz"


class StableHlo:
    """The weights are arguments, so the program holds no state. `sizes` are by the names that the shape dump shows."""

    def __init__(self, plan: Plan, settings: Settings, sizes: Mapping[str, int]) -> None:
        self.plan = plan = _without_error_counts(plan)
        self.settings = settings.changed({"jit_compile": True, "eager": False})
        if late := next((layer for layer in plan.running if not layer.compiles), None):
            raise ConfigError(f"XLA cannot compile the layer {late.path!r}")
        counts_rows = not any(template.batch_dim for template in plan.inputs.values())
        self._inputs = Layout(plan.inputs | ({ROWS: COUNTER} if counts_rows else {}))
        self.arguments = {f"input:{name}": spec for name, spec in self._sized(sizes).items()}
        self.arguments |= {f"param:{name}": tf.TensorSpec(x.shape, x.dtype) for name, x in plan.params.items()}
        self.arguments[GLOBAL_STEP] = tf.TensorSpec((), "int64")
        self._results: Tensors = {}
        self.function = tf.function(self._compute, jit_compile=True, autograph=False)

    def save(self, folder: Path, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Write the program and the weights, and give their description."""
        file_name = f"{self.plan.mode.value}.mlir"
        text = self.function.experimental_get_compiler_ir(*self.arguments.values())(stage="stablehlo")
        (folder / file_name).write_text(text, encoding="utf-8")
        arrays: dict[str, Any] = {f"param:{name}": weights[name] for name in self.plan.params}
        np.savez(folder / WEIGHTS_FILE, **arrays)
        lists = {"arguments": _listed(self.arguments), "results": _listed(self._results)}
        return {"program": file_name, "weights": WEIGHTS_FILE, **lists}

    def _sized(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        dims = (dim.size for template in self._inputs.templates.values() for dim in template.dims)
        names = sorted({symbol.name for size in dims if isinstance(size, Size) for symbol in size.symbols})
        if stray := sizes.keys() - set(names):
            raise ConfigError(unknown("size", min(stray), names))
        if any(sizes.get(name, 0) < 1 for name in names):
            raise ConfigError(f"StableHLO needs each size, from 1 on: --bind {' '.join(f'{x}=...' for x in names)}")
        specs = {}
        for name, template in self._inputs.templates.items():
            own = (dim.size for dim in template.dims)
            shape = [x.evaluate(lambda symbol: sizes[symbol.name]) if isinstance(x, Size) else x for x in own]
            specs[name] = tf.TensorSpec(shape, template.dtype)
            specs |= dict.fromkeys(self._inputs.lengths_names(name).values(), tf.TensorSpec([sizes["B"]], tf.int32))
        return specs

    def _compute(self, *tensors: Any) -> list[Any]:
        given = dict(zip(self.arguments, tensors, strict=True))
        parameters = Parameters(0)
        parameters.variables = {name: given[f"param:{name}"] for name in self.plan.params}
        program = Program(self.plan, parameters, self.settings)
        arrays = self._inputs.grouped({name: given[f"input:{name}"] for name in self._inputs.specs})
        if self.plan.mode is Mode.TRAIN:
            outcome, grads = program.gradients(arrays, given[GLOBAL_STEP])
            groups = {"loss": outcome.losses, "count": outcome.counts, "gradient": grads, "update": outcome.updates}
            self._results = {"objective": outcome.objective}
            self._results |= {f"{kind}:{name}": x for kind, group in groups.items() for name, x in group.items()}
        else:
            self._results = flat_results(program.run(arrays, given[GLOBAL_STEP]).outputs)
        return list(self._results.values())


def _without_error_counts(plan: Plan) -> Plan:
    """They do not enter the gradient, and some, such as edit distances, do not compile."""
    losses = {name: dataclasses.replace(loss, error=None) for name, loss in plan.losses.items() if loss.value}
    wanted = [*(loss.value for loss in losses.values() if loss.value), *plan.output_layers.values()]
    needed = set(reachable(wanted, lambda layer: layer.requires))
    order, running = ([layer for layer in layers if layer in needed] for layers in (plan.order, plan.running))
    return dataclasses.replace(plan, losses=losses, order=order, running=running)


def _listed(tensors: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, "dtype": x.dtype.name, "shape": x.shape.as_list()} for name, x in tensors.items()]
