"""Parameters whose initial value is the output of a layer."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.errors import ConfigError
from rnnframe.lazy import tf
from rnnframe.network.graph import ordered, reachable
from rnnframe.network.runner import run_layers
from rnnframe.network.templates import blame_layer
from rnnframe.tensor.align import aligned
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.rows import Rows


def plan_initial_values(layers: Iterable[Layer]) -> None:
    """Give those parameters the function that computes it. It runs only if no checkpoint has the parameter."""
    for layer in layers:
        for key, (source, renaming, dims) in layer.initial_values().items():
            needed = reachable([source], lambda other: other.inputs)
            for other in (other for other in needed if other is layer or other.output.batch_dim):
                with blame_layer(layer):
                    raise ConfigError(f"its initial value cannot depend on {other.path!r}, which is not known then")
            compute = functools.partial(_computed, source, ordered(needed, lambda x: x.inputs), renaming, dims)
            layer.revise_plan(params={**layer.params, key: dataclasses.replace(layer.params[key], computed=compute)})


def _computed(
    source: Layer, needed: list[Layer], renaming: dict[Dim, Dim], dims: tuple[Dim, ...], seed: int
) -> np.ndarray:
    params = {x.name: tf.constant(x.initial_value(seed)) for layer in needed for x in layer.params.values()}
    value = run_layers(needed, Environment(params, Rows(1), random_seed=seed), {})[source]
    return np.broadcast_to(aligned(value, dims, renaming).numpy(), [dim.dimension or 0 for dim in dims])
