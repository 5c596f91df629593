"""Values as flat mappings from names to arrays, which is all that a caller or a SavedModel gets to see."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rnnframe.core.layer import Layer
from rnnframe.errors import DataError
from rnnframe.lazy import Tensor, tf
from rnnframe.network import Plan, Result
from rnnframe.network.input_validation import ROWS
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.rows import Rows

Tensors = dict[str, Tensor]
State = dict[str, np.ndarray]

COUNTER = Data.of([BATCH], "int32")


class Layout:
    """Says how named values are stored as arrays: one for the value, batch first, and lengths for each dynamic axis."""

    def __init__(self, templates: Mapping[str, Data]) -> None:
        self.templates = {name: template.with_first() for name, template in templates.items()}

    def lengths_names(self, name: str) -> dict[Dim, str]:
        dims = self.templates[name].dynamic_dims
        return {dim: f"{name}:lengths{number or ''}" for number, dim in enumerate(dims)}

    @functools.cached_property
    def specs(self) -> dict[str, Any]:
        specs = {}
        for name, template in self.templates.items():
            specs[name] = tf.TensorSpec(template.batch_shape, template.dtype)
            specs |= dict.fromkeys(self.lengths_names(name).values(), tf.TensorSpec([None], tf.int32))
        return specs

    def flat(self, values: Mapping[str, Data]) -> Tensors:
        tensors = {}
        for name in self.templates:
            value = values[name]
            lengths = map(value.lengths_of, value.dynamic_dims)
            tensors[name] = value.placeholder
            tensors |= dict(zip(self.lengths_names(name).values(), lengths, strict=True))
        return {name: tf.ensure_shape(tensor, self.specs[name].shape) for name, tensor in tensors.items()}

    def values(self, tensors: Mapping[str, Tensor], rows: Rows) -> dict[str, Data]:
        values = {name: template.replace(placeholder=tensors[name]) for name, template in self.templates.items()}
        for name, value in values.items():
            if value.batch_dim:
                lengths = {dim: tensors[key] for dim, key in self.lengths_names(name).items()}
                values[name] = value.replace(lengths=lengths, rows=rows)
        return values

    def grouped(self, tensors: Mapping[str, Tensor]) -> dict[str, tuple[Tensor, ...]]:
        """Each value's array together with its lengths, which is how a `Program` takes its inputs."""
        return {name: tuple(tensors[key] for key in self._keys(name)) for name in self.templates}

    def ungrouped(self, arrays: Mapping[str, tuple[Any, ...]]) -> Tensors:
        return {key: x for name in self.templates for key, x in zip(self._keys(name), arrays[name], strict=True)}

    def checked(self, state: Any) -> State:
        """A caller's state as arrays of the right types. A mistake gets a message which names the entry."""
        if missing := self.specs.keys() - as_mapping(state, "the state").keys():
            raise DataError(f"the state lacks {min(missing)!r}")
        arrays = {
            name: np.atleast_1d(np.asarray(state[name], x.dtype.as_numpy_dtype)) for name, x in self.specs.items()
        }
        for name, spec in self.specs.items():
            expected, found = [count_rows(arrays), *spec.shape[1:]], list(arrays[name].shape)
            if not tf.TensorShape(expected).is_compatible_with(found):
                raise DataError(f"expected the shape {expected} for {name!r} in the state, found {found}")
        return arrays

    def _keys(self, name: str) -> list[str]:
        return [name, *self.lengths_names(name).values()]


def as_mapping(given: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        hint = "; unpack the pair that the last call gave" if isinstance(given, tuple) else ""
        raise DataError(f"expected {what} as a dict, found a {type(given).__name__}{hint}")
    return given


def count_rows(state: State) -> int:
    return len(next(iter(state.values())))


def inputs_of(plan: Plan) -> Layout:
    counts_rows = not any(template.batch_dim for template in plan.inputs.values())
    return Layout(plan.inputs | ({ROWS: COUNTER} if counts_rows else {}))


def states_of(layers: Iterable[Layer]) -> dict[str, Data]:
    """The templates of the layers' `StateVar`s, by name."""
    return {f"{layer.path}/{name}": template for layer in layers for name, template in layer.states.items()}


def flat_results(results: Mapping[str, Result]) -> Tensors:
    pairs = (pair for name, result in results.items() for pair in zip(result_names(name), result, strict=True))
    return {name: tensor for name, tensor in pairs if tensor is not None}


def result_names(layer: str) -> list[str]:
    return [layer, *(f"{layer}:{field}" for field in Result._fields[1:])]
