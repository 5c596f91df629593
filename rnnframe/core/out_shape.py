"""`out_shape`: the set of dims that a config states for a layer's output."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.errors import ConfigError
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.marked_dims import ImplicitSparseDim, MarkedDim, OptionalDim


def check_out_shape(stated: Sequence[Dim | MarkedDim], template: Data, in_loop: bool) -> None:
    """Refuse a statement that the planned template contradicts.

    It may leave out the batch where a value has one only to carry lengths, or to be a step of a loop.
    """
    left, missing = list(template.dims), []
    optional = [x.tag for x in stated if isinstance(x, OptionalDim)]
    required = [x for x in stated if isinstance(x, Dim)]
    for dim in sorted((*required, *optional), key=lambda dim: dim not in template.dims):
        if found := dim.among(left) or next((other for other in left if dim.among([other])), None):
            left = [other for other in left if other.original != found.original]
        elif dim not in optional and not (template.sparse and dim.dimension == template.sparse_dim):
            missing.append(dim)
    classes = [x.tag for x in stated if isinstance(x, ImplicitSparseDim)]
    missing += [dim for dim in classes if not template.sparse or template.sparse_dim not in (None, dim.dimension)]
    surplus = [dim for dim in left if not (dim.is_batch and (in_loop or template.dynamic_dims))]
    if missing or surplus:
        problem = f"lacks {missing[0]!r}" if missing else f"also has {surplus[0]!r}"
        raise ConfigError(f"expected the dims of its 'out_shape', but the output {template} {problem}")


def template_like(stated: Sequence[Dim | MarkedDim]) -> Data:
    """A first guess at a template with these dims, in the usual order: batch, varying, spatial, features."""
    dims = [dim for dim in stated if isinstance(dim, Dim)]
    dims.sort(key=lambda dim: (not dim.is_batch, dim.is_static, dim.kind == "feature", dim.name))
    classes = [x.tag for x in stated if isinstance(x, ImplicitSparseDim)]
    return Data.of(dims, **(labels(classes[0].dimension) if classes else {}))
