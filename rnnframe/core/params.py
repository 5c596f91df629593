"""`Param`: what a layer declares about one of its parameters."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnframe.core.initializers import Initializer
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor
from rnnframe.tensor.dim import Dim

FeatureAxes = tuple[int | None, int | None]


def folder_name(layer_name: str) -> str:
    """A layer's name as checkpoints spell it, which is as a scope of TensorFlow 1."""
    name = re.sub(r"[-+:,() ]", "__", layer_name)
    return re.sub(r"^[^A-Za-z0-9.]", lambda first: f".{ord(first[0])}.", name)


def param_folder(outer: str, layer_name: str, name_scope: str | None) -> str:
    """What goes before the names of a layer's parameters. `outer` is that of the network around it."""
    if name_scope is None:
        return f"{outer}{folder_name(layer_name)}/"
    own = "".join(f"{part}/" for part in name_scope.split("/") if part)
    return own if name_scope.startswith("/") else outer + own


@dataclass(frozen=True)
class Param:
    name: str
    """Its name in checkpoints."""
    shape: tuple[int, ...]
    initializer: Initializer
    dtype: str = "float32"
    trainable: bool = True
    l2: float = 0.0
    parts: tuple[tuple[int, ...], ...] | None = None
    """For each axis the sizes of its blocks, such as sources or gates, which grow separately in pretraining."""
    derived: Callable[[Mapping[str, Tensor]], Tensor] | None = None
    """If the parameter is not stored, the function that computes it from the stored ones."""
    derived_from: tuple[str, ...] = ()
    """The names of the stored parameters that `derived` may read."""
    device: str | None = None
    feature_axes: FeatureAxes | None = None
    """Its axes over the layer's input and output features. By default the last two, where their sizes fit."""
    is_frozen: bool = False
    """Whether a setting has stopped its training. Unlike a running statistic, it then never changes."""

    is_statistic: bool = False
    """Whether its layer updates it, so that it gets no weight noise."""
    updater_opts: Mapping[str, Any] | None = None
    """The keys of its layer's `UpdaterOptions` that were given."""
    may_be_absent: bool = False
    """Whether it keeps its initial value if a checkpoint lacks it."""
    given_by: tuple[str, tuple[Dim, ...]] | None = None
    """If it is another layer's output, the key of that link and the order of its dims."""
    computed: Callable[[int], np.ndarray] | None = None
    """In place of `initializer`, the function that gives the initial value from the seed."""

    @property
    def is_stored(self) -> bool:
        return not (self.derived or self.given_by)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def initial_value(self, seed: int) -> np.ndarray:
        random = np.random.default_rng([seed % 2**32, zlib.crc32(self.name.encode())])
        values = np.asarray(self.computed(seed) if self.computed else self.initializer(self.shape, random), self.dtype)
        if values.shape != self.shape[len(self.shape) - values.ndim :]:
            raise ConfigError(f"expected an initial value of shape {self.shape} for {self.name!r}, not {values.shape}")
        return np.broadcast_to(values, self.shape).copy()
