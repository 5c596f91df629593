"""Broadcasting and concatenating by dim. Each is worked out once from templates, then applied to values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import INNER_BATCH, Dim, distinct
from rnnframe.tensor.masking import fit, sequence_mask, where_else
from rnnframe.tensor.matching import Pair, match_dims, pairs_in


def aligned(data: Data, dims: Sequence[Dim], renaming: Mapping[Dim, Dim] | None = None) -> Tensor:
    """The tensor with its axes in the order of `dims`, and size 1 along those that it lacks."""
    position = {dim: dims.index((renaming or {}).get(dim, dim)) for dim in data.dims}
    tensor = data.transposed(sorted(data.dims, key=position.__getitem__)).placeholder
    for axis in sorted(set(range(len(dims))) - set(position.values())):
        tensor = tf.expand_dims(tensor, axis)
    return tensor


def run_time_dims(template: Data, values: Sequence[Data]) -> tuple[Dim, ...]:
    """The template's dims in their run-time order: the batch first, then `INNER_BATCH` if any of `values` has it."""
    dims = template.with_first().dims
    return (dims[0], INNER_BATCH, *dims[1:]) if any(INNER_BATCH in value.dims for value in values) else dims


class Broadcast:
    """The common shape of several templates, and how each one's axes fit into it.

    With `outer`, two different dynamic dims both appear in the result, as in an outer product. Without it, they are
    treated as one axis, and their lengths must be equal.
    """

    def __init__(self, sources: Sequence[Data], outer: bool = False) -> None:
        self.template = max(sources, key=lambda source: len(source.dims)).copy_template()
        for source in sources:
            self._include(source, outer)
        self.renamings = [self._renaming(source, outer) for source in sources]
        self.pairs: list[Pair] = [pair for renaming in self.renamings for pair in pairs_in(renaming)]

    def tensors(self, values: Sequence[Data]) -> list[Tensor]:
        """The values' tensors, ready for an elementwise operation."""
        dims = run_time_dims(self.template, values)
        tensors = [aligned(value, dims, renaming) for value, renaming in zip(values, self.renamings, strict=True)]
        for index, renaming in enumerate(self.renamings):
            for _, kept in pairs_in(renaming):  # Two tensors with equal lengths may be padded to different sizes.
                tensors[index] = fit(tensors[index], dims.index(kept), self.size(values, kept))
        return tensors

    def tensors_with_fill(self, values: Sequence[Data], fill: float) -> list[Tensor]:
        """Like `tensors`, with `fill` wherever the result is padding, also in a value that lacks the padded axis."""
        tensors = self.tensors(values)
        padded = [dim for dim in self.template.dims if any(dim in value.lengths for value in values)]
        dims = run_time_dims(self.template, values)
        frame = tf.zeros([self.size(values, dim) if dim in padded else 1 for dim in dims], tf.bool)
        lengths = {dim: length for value in values for dim, length in value.lengths.items() if dim in padded}
        mask = sequence_mask(self.template.replace(dims=dims, lengths=lengths, placeholder=frame))
        return tensors if mask is None else [where_else(mask, tensor, fill) for tensor in tensors]

    def expanded(self, values: Sequence[Data], trailing: int = 0) -> list[Tensor]:
        """Like `tensors`, but repeated to the full common shape. The last `trailing` axes stay as they are."""
        dims = run_time_dims(self.template, values)
        leading = dims[: len(dims) - trailing]
        result = []
        for tensor, renaming in zip(self.tensors(values), self.renamings, strict=True):
            full = {new for old, new in renaming.items() if old.size == new.size or not old.is_static}
            multiples = [1 if dim in full else self.size(values, dim) for dim in leading]
            result.append(tensor if full >= set(leading) else tf.tile(tensor, multiples + [1] * trailing))
        return result

    def wrap(self, tensor: Tensor, values: Sequence[Data], **changes: Any) -> Data:
        """The result of an elementwise operation on `tensors(values)`."""
        lengths = {dim: lengths for value in values for dim, lengths in value.lengths.items()}
        lengths = {dim: lengths[dim] for dim in self.template.dims if dim in lengths}
        dims = run_time_dims(self.template, values)
        return self.template.replace(dims=dims, lengths=lengths, **changes).with_placeholder(tensor)

    def size(self, values: Sequence[Data], dim: Dim) -> Tensor:
        return dim.dimension if dim.is_static else next(value.size(dim) for value in values if dim in value.dims)

    def _renaming(self, source: Data, outer: bool) -> dict[Dim, Dim]:
        common = self.template
        renaming = match_dims(source, common, pair_lengths=not outer)
        for dim in source.dims:
            free = [other for other in common.dims if not other.is_batch and other not in renaming.values()]
            if dim not in renaming and dim.size == 1 and not (outer and dim.named):
                is_feature = dim == source.feature_dim
                free.sort(key=lambda other: (other == common.feature_dim) != is_feature)
                free = [other for other in free if other.is_static or not is_feature]
                renaming.update({dim: free[0]} if free else {})
        return renaming

    def _include(self, source: Data, outer: bool) -> None:
        """Add to the common shape those dims of `source` that match none of its dims."""
        renaming = self._renaming(source, outer)
        for dim in source.dims:
            if dim in renaming:
                continue
            common = self.template
            free = [other for other in common.dims if not other.is_batch and other not in renaming.values()]
            is_feature = dim == source.feature_dim
            units = [other for other in free if other.size == 1 and (other == common.feature_dim) == is_feature]
            units = [other for other in units if not (outer and other.named)]
            if units and not dim.is_batch:
                self.template = common.with_replaced({units[0]: dim})
            elif is_feature and common.feature_dim in free and not outer:
                raise ConfigError(f"the shapes {common} and {source} do not fit together")
            elif dim.named and any(other.named for other in free) and not outer:
                raise ConfigError(
                    f"the shapes {common} and {source} have unrelated axes. "
                    "Set 'allow_broadcast_all_sources' to combine each position of one with each of the other"
                )
            else:
                dims = _inserted(common, dim, is_feature)
                self.template = common.with_dims(dims).with_feature_dim(dim if is_feature and dim.is_static else None)
            renaming[dim] = dim


def _inserted(common: Data, dim: Dim, is_feature: bool) -> list[Dim]:
    dims = list(common.dims)
    if dim.is_static:
        place = len(dims) if is_feature or common.feature_dim is None else common.axis(common.feature_dim)
    else:
        place = 0 if dim.is_batch else next((axis for axis, other in enumerate(dims) if other.is_static), len(dims))
    dims.insert(place, dim)
    return dims


class Concatenation:
    """Several templates joined along one dim of each (by default the feature), and broadcast along the others."""

    def __init__(
        self, sources: Sequence[Data], origin: str, along: Sequence[Dim] | None = None, into: Dim | None = None
    ) -> None:
        """`into` is the joined dim, if the caller has one."""
        if along is None:
            if any(source.sparse or source.feature_dim is None for source in sources):
                raise ConfigError(f"only features can be concatenated, found {', '.join(map(str, sources))}")
            along = [source.features for source in sources]
        if len({source.dtype for source in sources}) > 1:
            raise ConfigError(f"expected sources of one dtype, found {', '.join(map(str, sources))}")
        self.along = along
        self.dim = into or Dim.static(sum(dim.dimension or 0 for dim in along), origin)
        rests = [source.without(dim, feature_dim=None) for source, dim in zip(sources, along, strict=True)]
        self._rest = Broadcast(rests)
        self.pairs = self._rest.pairs
        common = self._rest.template
        self._joined = common.with_dims(distinct((*common.dims, self.dim)), feature_dim=self.dim)
        first = sources[0].with_replaced({along[0]: self.dim})
        self.template = first if set(first.dims) == set(self._joined.dims) else self._joined
        # From here on, each source's concatenated dim is mapped to the last axis, which is not broadcast.
        self._rest.template = self._joined
        for renaming, dim in zip(self._rest.renamings, along, strict=True):
            renaming[dim] = self.dim

    def __call__(self, values: Sequence[Data]) -> Data:
        joined = self._rest.wrap(tf.concat(self._rest.expanded(values, trailing=1), -1), values)
        return joined.replace(feature_dim=self.template.feature_dim).transposed(self.template.with_first().dims)


def get_concat_sources_data_template(sources: Sequence[Any], name: str = "concat") -> Data:
    """The template of `sources`, which are `Data` or layers, concatenated along their features."""
    templates = [getattr(source, "output", source).copy_template() for source in sources]
    return templates[0] if len(templates) == 1 else Concatenation(templates, name).template
