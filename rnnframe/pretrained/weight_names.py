"""`WeightNames`: which published weights give each parameter of the net dict, and how they are rearranged."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rnnframe.engine.model_folder.description import LazyWeights
from rnnframe.errors import DataError
from rnnframe.pretrained.tensors import Tensors

Shape = tuple[int, ...]


class Source(NamedTuple):
    names: Sequence[str]
    arranged: Callable[..., np.ndarray]


class WeightNames:
    """`ours` is always the path of a layer, and `theirs` a published module. `shapes` are those of our parameters."""

    def __init__(self, tensors: Tensors, shapes: Mapping[str, Shape]) -> None:
        self._tensors, self._shapes = tensors, shapes
        self._sources: dict[str, Source] = {}

    def param(self, name: str, *theirs: str, arranged: Callable[..., np.ndarray] = np.asarray) -> None:
        """One parameter, if the network has it, as a function of published weights."""
        if name in self._shapes:
            self._sources[name] = Source(theirs, arranged)

    def table(self, ours: str, theirs: str) -> None:
        self.param(f"{ours}/W", f"{theirs}.weight")

    def norm(self, ours: str, theirs: str) -> None:
        self.param(f"{ours}/scale", f"{theirs}.weight")
        self.param(f"{ours}/bias", f"{theirs}.bias")

    def linear(self, ours: str, theirs: str) -> None:
        """A matrix that is published as [outputs, inputs]."""
        self.param(f"{ours}/W", f"{theirs}.weight", arranged=np.transpose)
        self.param(f"{ours}/b", f"{theirs}.bias")

    def convolution(self, ours: str, theirs: str) -> None:
        """Filters that are published as [outputs, inputs, window]."""
        self.param(f"{ours}/W", f"{theirs}.weight", arranged=np.transpose)
        self.param(f"{ours}/bias", f"{theirs}.bias")

    def zeros(self, name: str) -> None:
        self.param(name, arranged=lambda: np.zeros(self._shapes[name], np.float32))

    def self_attention(self, ours: str, theirs: Sequence[str], key_heads: int) -> None:
        """`theirs` are the projections to queries, keys and values, and the one after the attention."""
        self.linear(f"{ours}_out", theirs[3])
        ours = f"{ours}_heads"
        matrices, biases = ([f"{name}.{kind}" for name in theirs[:3]] for kind in ("weight", "bias"))
        self.param(f"{ours}/QKV", *matrices, arranged=lambda *each: by_key_head([x.T for x in each], key_heads))
        if biases[1] in self._tensors.names:
            self.param(f"{ours}/b", *biases, arranged=lambda *each: by_key_head(each, key_heads))
        else:  # Whisper's keys have no bias.
            self.param(f"{ours}/b", *biases[::2], arranged=lambda q, v: by_key_head([q, 0 * v, v], key_heads))

    def cross_attention(self, index: int, theirs: Sequence[str]) -> None:
        """That of the decoder's layer `index`. `theirs` are as for `self_attention`."""
        inside, outside = f"output/rec/{index}_attention", f"decoder_{index}"
        layers = (f"{inside}_query", f"{outside}_keys", f"{outside}_values", f"{inside}_out")
        for ours, module in zip(layers, theirs, strict=True):
            self.linear(ours, module)
        if f"{theirs[1]}.bias" not in self._tensors.names:
            self.zeros(f"{outside}_keys/b")

    def checked(self, unused: Iterable[str]) -> LazyWeights:
        """All parameters. Every published weight must give one, or match a pattern of `unused`."""
        assert self._sources.keys() == self._shapes.keys(), self._shapes.keys() - self._sources.keys()
        used = {name: self._tensors.shape(name) for source in self._sources.values() for name in source.names}
        for name in self._tensors.names - used.keys():
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in unused):
                raise DataError(f"it has the weight {name!r:.120}, for which its config.json leaves no place")
        return LazyWeights(self._sources, self._read)

    def _read(self, name: str) -> np.ndarray:
        source = self._sources[name]
        published = [self._tensors[each] for each in source.names]
        try:
            value: np.ndarray | None = source.arranged(*published)
        except ValueError:  # The published shapes do not even fit each other.
            value = None
        if value is None or value.shape != self._shapes[name]:
            found = ", ".join(f"{each!r} is {list(self._tensors.shape(each))}" for each in source.names)
            raise DataError(f"its config.json asks for {list(self._shapes[name])} in {name!r}, but {found}")
        return value


def by_key_head(projections: Sequence[np.ndarray], key_heads: int) -> np.ndarray:
    """Queries, keys and values, with the heads along their last axes, as the columns of `self_attention`."""
    joined = np.concatenate([x.reshape(*x.shape[:-1], key_heads, -1) for x in projections], -1)
    return joined.reshape(*joined.shape[:-2], -1)
