"""`Runtime`: a plan with its weights, for inputs of any size."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.deploy.flat import Layout, Tensors, flat_results, inputs_of
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.devices.tracing import traced
from rnnframe.kernels.policy import PLAIN_POLICY
from rnnframe.lazy import tf
from rnnframe.network import Parameters, Plan, Program
from rnnframe.network.runner import Values, run_layers


def device_of(settings: Settings) -> str:
    """The name for `tf.device`. An empty name leaves the choice to an outer scope, or to TensorFlow."""
    return "/CPU:0" if settings.device == "cpu" else ""


def policy_device(settings: Settings) -> str | None:
    """The `device` for a `Program`. A `Model` hides no GPU from its process, so it must ask for the CPU's policy."""
    return "CPU" if settings.device == "cpu" else None


@dataclasses.dataclass
class TracedFunction:
    """A computation from named tensors to named tensors. The first call traces it. Unknown names are ignored."""

    compute: Callable[[Tensors], Tensors]
    specs: dict[str, Any]
    eager: bool
    device: str

    def __call__(self, given: Mapping[str, Any]) -> Tensors:
        with tf.device(self.device):
            return self._run({name: given[name] for name in self.specs})

    @functools.cached_property
    def _run(self) -> Callable[..., Any]:
        return traced(self.compute, [self.specs], self.eager)


class _PortableProgram(Program):
    """Uses plain operations, and loops whose steps all have the same rows. Other runtimes can express only those."""

    def environment(self, *arguments: Any, **options: Any) -> Environment:
        return super().environment(*arguments, **options).replace(fixed_shapes=True, policy=PLAIN_POLICY)


class Runtime:
    def __init__(
        self, plan: Plan, parameters: Parameters, settings: Settings, global_step: int, portable: bool = False
    ) -> None:
        self.plan, self.global_step = plan, global_step
        # XLA is off, because a caller's state changes its shape with each call and would be compiled again each time.
        self.program = (_PortableProgram if portable else Program)(
            plan, parameters, settings.changed({"jit_compile": False}), policy_device(settings)
        )
        self.inputs = inputs_of(plan)
        self._device = device_of(settings)

    def fed(self, batch: Mapping[str, Any]) -> Tensors:
        """Validate a caller's batch, and return its arrays under the names that `inputs` gives them."""
        return self.inputs.ungrouped(self.program.feed(batch))

    def environment(self, tensors: Tensors | None = None) -> Environment:
        """The environment for these inputs. Without inputs it has one dummy row, so the caller must replace `rows`."""
        arrays = self.inputs.grouped(tensors or dict.fromkeys(self.inputs.specs, tf.zeros([1])))
        return self.program.environment(arrays, self.program.read_params(), self.global_step)

    def run(self, layers: Iterable[Layer], tensors: Tensors) -> tuple[Environment, Values]:
        environment = self.environment(tensors)
        values = self.program.input_values(self.inputs.grouped(tensors), environment.rows)
        return environment, run_layers(layers, environment, values)

    def function(self, compute: Callable[[Tensors], Tensors], *inputs: Layout) -> TracedFunction:
        specs = {name: spec for layout in inputs for name, spec in layout.specs.items()}
        return TracedFunction(compute, specs, self.program.settings.eager, self._device)

    def whole(self) -> TracedFunction:
        """A function that gives the plan's outputs for a batch of whole sequences."""

        def outputs(tensors: Tensors) -> Tensors:
            return flat_results(self.program.run(self.inputs.grouped(tensors), self.global_step).outputs)

        return self.function(outputs, self.inputs)
