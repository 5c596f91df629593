"""`Plan`: everything that is known about a network before it runs."""

from __future__ import annotations

import enum
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rnnframe.core.layer import Layer
from rnnframe.core.params import Param
from rnnframe.errors import ConfigError, blame
from rnnframe.lazy import Tensor
from rnnframe.limits import MAX_AXIS_SIZE
from rnnframe.network.parameters import check_memory
from rnnframe.network.sparse_gradients import find_sparse_params
from rnnframe.tensor.data import Data


class Mode(enum.Enum):
    TRAIN = "train"
    """Losses, with dropout."""
    EVAL = "eval"
    """Losses, without dropout."""
    FORWARD = "forward"
    SEARCH = "search"

    @property
    def has_losses(self) -> bool:
        return self in (Mode.TRAIN, Mode.EVAL)


@dataclass(frozen=True)
class PlannedLoss:
    """`value` and `error` are layers outside all loops, whose last axis holds a sum and the count that it is over."""

    value: Layer | None
    error: Layer | None
    scale: float
    normalized: bool


@dataclass(frozen=True)
class Plan:
    mode: Mode
    layers: list[Layer]
    """All, those in loops and subnetworks too, each after its inputs."""
    running: list[Layer]
    """Those of `layers` that the losses and outputs need."""
    order: list[Layer]
    """Those of `running` that are outside all loops, in the order in which they run."""
    params: dict[str, Param]
    """By checkpoint name."""
    input_layers: dict[str, Layer]
    """By data key, those that are read."""
    output_layers: dict[str, Layer]
    losses: dict[str, PlannedLoss]
    fed: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The values of `Environment.fed`, unless a run is given others."""
    guest_weights: Mapping[str, Tensor] = field(default_factory=dict)
    """The constant parameters of other models that run in a search, such as a language model."""

    @property
    def inputs(self) -> dict[str, Data]:
        return {key: layer.output for key, layer in self.input_layers.items()}

    @property
    def outputs(self) -> dict[str, Data]:
        return {name: layer.output for name, layer in self.output_layers.items()}

    @property
    def idle_params(self) -> set[str]:
        """The names of the parameters that no running layer reads."""
        read = [param for layer in self.running for param in layer.params.values()]
        return self.params.keys() - {name for param in read for name in (param.name, *param.derived_from)}

    @functools.cached_property
    def sparse_params(self) -> list[str]:
        """The names of the parameters with sparse gradients."""
        return find_sparse_params(self.running, self.params)

    def check_runnable(self) -> None:
        """Refuse what can be planned and shown, but not run: unsupported layers, and sizes beyond the host's memory."""
        for layer in self.running:
            if layer.refusal:
                with blame(f"layer {layer.path.removesuffix(':loss')!r}"):
                    raise layer.refusal
            if any((dim.dimension or 0) > MAX_AXIS_SIZE for dim in layer.output.dims):
                with blame(f"layer {layer.path!r}"):
                    limit = f"'n_out' and every other size may be at most {MAX_AXIS_SIZE:,}"
                    raise ConfigError(f"its output {layer.output} is too large: {limit}")
        check_memory(self.params, trained_copies=int(self.mode is Mode.TRAIN))

    @property
    def searches(self) -> bool:
        """Whether the network holds a layer that chooses labels under search."""
        return any(layer.chooses_labels or layer.output.beam for layer in self.layers)
