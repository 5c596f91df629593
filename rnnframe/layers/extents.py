"""The sizes and lengths of a varying dim that a layer is told about, but that none of its inputs need have."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cached_property

from rnnframe.core.call import Call
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.scope import Place
from rnnframe.core.streaming import WHOLE_SEQUENCES, Streaming
from rnnframe.errors import ConfigError, blame
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, at_least
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.size import Size


class Extent(Layer):
    """Zeros along `wanted`, with its lengths. The builder gives it the layers that know the dims it is made from."""

    layer_class = "extent"
    takes_sources = False

    def __init__(self, reader: Layer, wanted: Dim, key: str) -> None:
        super().__init__(f"{reader.name}:{key}", {}, reader.scope, Place(f"{reader.path}:{key}"))
        self.reader, self.wanted = reader, wanted
        self.is_known = False
        self.parts: list[Dim] = []
        """For each source, the dim that it knows: `wanted` itself, or one of its unknowns."""

    def guess(self) -> Guess:
        return Confidence.CERTAIN, Data.of([BATCH, self.wanted], "int32")

    def plan(self) -> Data:
        if self.wanted.is_static:
            self.is_known = True
            return Data.of([self.wanted], "int32")
        found = [part.among(source.dims) for part, source in zip(self.parts, self.sources, strict=True)]
        self.found = [dim for dim in found if dim]
        self.is_known = bool(found) and all(found)
        if self.is_known and all(dim.is_static for dim in self.found):
            size = max(self._computed([dim.size for dim in self.found]), 0)
            return Data.of([Dim(self.found[0].kind, size, self.wanted.name, self.wanted.size, named=True)], "int32")
        return self.guess()[1]

    def check_known(self) -> None:
        if not self.is_known:
            raise ConfigError(f"nothing gives the lengths of {self.wanted!r}: no input has it, and no layer makes it")

    def schedule(self, running: Collection[Layer]) -> None:
        with blame(f"layer {self.reader.path!r}"):
            self.check_known()

    def streaming(self, time: Dim) -> Streaming:
        return WHOLE_SEQUENCES

    def call(self, run: Call) -> Data | Tensor:
        if self.output.batch_dim is None:
            return tf.zeros(self.output.shape, tf.int32)
        pairs = list(zip(run.raw_sources, self.found, strict=True))
        size = at_least(self._computed([value.size(dim) for value, dim in pairs]), 0)
        lengths = tf.maximum(self._computed([value.lengths_of(dim) for value, dim in pairs]), 0)
        lengths = tf.broadcast_to(lengths, [run.rows.count])
        return run.result(tf.zeros([run.rows.count, size], tf.int32), lengths={self.wanted: lengths})

    def _computed(self, values: list[Tensor]) -> Tensor:
        if self.parts == [self.wanted]:
            return values[0]
        assert isinstance(self.wanted.size, Size)
        known = {part.size: value for part, value in zip(self.parts, values, strict=True)}
        return self.wanted.size.evaluate(lambda symbol: known[Size(symbol)])


class ReadsExtents(Layer):
    """A layer whose options may name varying dims from anywhere in the network."""

    @cached_property
    def _extents(self) -> dict[Dim, tuple[str, Extent]]:
        return {}

    def link_extents(self, dims: Iterable[object]) -> None:
        """In `link`, for those of `dims` that vary. `Call.result` then knows their lengths."""
        for dim in dims:
            if isinstance(dim, Dim) and dim.is_dynamic and dim not in self._extents:
                key = f"extent{len(self._extents)}"
                self._extents[dim] = key, Extent(self, dim, key)
                self.links[key] = self.template_links[key] = self.scope.add(self._extents[dim][1])
                for name in self.given.get("extra_deps") or ():  # One of these may be the layer that makes the dim.
                    self.scope.resolve(name)

    def knows(self, dim: Dim) -> bool:
        return dim not in self._extents or self._extents[dim][1].is_known

    def drop_extent(self, dim: object) -> None:
        """In `plan`, for a dim whose lengths turn out not to be needed."""
        if isinstance(dim, Dim) and dim in self._extents:
            self.links.pop(self._extents[dim][0], None)

    def known_dim(self, dim: Dim) -> Dim:
        """In `plan`. A dim that was declared without a size has a fixed one if the layer that makes it says so."""
        if dim not in self._extents:
            return dim
        key, extent = self._extents[dim]
        self.links[key] = extent
        if extent.output.dims[-1].is_static:
            self.drop_extent(dim)
        return extent.output.dims[-1]

    def extent(self, run: Call, dim: Dim) -> Tensor:
        """The padded size along a dim of the output."""
        if dim.is_batch or dim.is_static:
            return run.rows.count if dim.is_batch else dim.size
        return run[self._extents[dim.original][0]].size(dim.original)

    def extent_lengths(self, run: Call, dim: Dim) -> Tensor:
        return run[self._extents[dim][0]].lengths_of(dim)
