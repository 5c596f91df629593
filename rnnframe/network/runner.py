"""Running layers one after another, each on the rows of its finest input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer, SubOutput
from rnnframe.core.state import select
from rnnframe.core.tf_proxy import drawing_from
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor
from rnnframe.network.extreme_padding import as_input
from rnnframe.network.templates import blame_layer
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import INNER_BATCH
from rnnframe.tensor.packed_sequences import PackedSequences
from rnnframe.tensor.rows import GridRows, finest, per_row

Values = dict[Layer, Data]


def run_layers(layers: Iterable[Layer], environment: Environment, values: Values) -> Values:
    """Add the value of each layer, and of its sub-outputs, to `values`."""
    for layer in layers:
        if layer not in values and not isinstance(layer, SubOutput):
            with blame_layer(layer):
                detour = environment.detours.get(layer)
                values.update(detour(environment, values) if detour else evaluate(layer, environment, values))
        if environment.watch:
            environment.watch(layer, values[layer])
    return values


def evaluate(layer: Layer, environment: Environment, values: Mapping[Layer, Data]) -> Values:
    """The values of `layer` and its sub-outputs."""
    inputs = {other: as_input(values[other], other, layer) for other in layer.inputs}
    own_rows = [environment.rows] if layer.runs_in_each_step else []
    rows = finest([*(value.rows for value in inputs.values()), *own_rows], environment.rows)
    broadcasts = layer.broadcasts and layer.keeps("broadcasts")
    unfolded = _unfolded(inputs, rows) if broadcasts and isinstance(rows, GridRows) else None
    inputs = unfolded or {other: rows.lift(value) for other, value in inputs.items()}
    sources = [inputs[other] for other in layer.source_layers]
    run = Call(layer, environment, rows, sources, {key: inputs[other] for key, other in layer.links.items()})
    with drawing_from(run.seed):
        result = _called(layer, run, inputs)
    found: dict[Layer, Any] = {layer: result}
    found.update((part, run.emitted[key]) for key, part in layer.sub_outputs.items() if key in run.emitted)
    return {owner: _checked(owner, run, value, layer.selects_rows) for owner, value in found.items()}


def _called(layer: Layer, run: Call, inputs: Values) -> Any:
    if isinstance(run.rows, PackedSequences) and (layer.states or layer.needs_whole_sequences):
        return layer.call_sequence(run)
    if not layer.states:
        return layer.call(run)
    for state in run.state_vars.values():
        current = run.rows.lift(state.current)
        if layer.common.state is not None:
            given = per_row(run["state"], run.rows)
            if (given.shape, given.dtype) != (current.shape, current.dtype):
                raise ConfigError(f"expected a 'state' like {current}, found {given}")
            current = current.with_placeholder(given.placeholder)
        state.begin_step(current)
    result = layer.call(run)
    for state in run.state_vars.values():
        state.final = (
            state.end_step()
            if layer.selects_rows
            else state.end_step().replace(rows=run.rows if state.template.batch_dim else None)
        )
        if layer.scope.gate:
            state.final = select(inputs[layer.scope.gate].placeholder, state.final, state.current)
    return result


def _unfolded(inputs: Values, rows: GridRows) -> Values | None:
    """The inputs as [sequences, rows of each, ...], if that spares repeating a sequence's large value for each row."""
    shared = {x: value for x, value in inputs.items() if not value.rows or value.rows.depth <= rows.sequences.depth}
    if not any(value.rows and value.dynamic_dims for value in shared.values()):
        return None
    shared = {other: rows.sequences.lift(value) for other, value in shared.items()}
    lengths = {dim: length for value in shared.values() for dim, length in value.lengths.items()}
    if any(dim not in lengths for x, value in inputs.items() if x not in shared for dim in value.lengths):
        return None

    def unfold(value: Data) -> Data:
        return rows.unfold(rows.lift(value)).replace(lengths={dim: lengths[dim] for dim in value.lengths})

    return {other: shared.get(other) or unfold(value) for other, value in inputs.items()}


def _checked(layer: Layer, run: Call, result: Data | Tensor, selects_rows: bool) -> Data:
    """A layer's result as a batch-major `Data` with its lengths and rows. It must fit the planned template."""
    template = layer.output.with_first()
    value = result if isinstance(result, Data) else run.result(result, template)
    if INNER_BATCH in value.dims:
        assert isinstance(run.rows, GridRows)
        value = run.rows.fold(value)
    if (named := layer.common.out_dim) and len(own := set(value.dims) - set(template.dims)) == 1:
        renaming = {own.pop(): named.among(template.dims) or named}
        value = value.with_replaced(renaming, placeholder=value.placeholder)
    tensor = value.placeholder
    if set(value.dims) == set(template.dims) and tensor.shape.rank in (None, len(value.dims)):
        tensor = value.transposed(template.dims).placeholder
    elif value.batch_shape != template.batch_shape:
        raise ConfigError(f"expected its output to be {template}, as planned, but it is {value}")
    if not tensor.shape.is_compatible_with(template.batch_shape) or tensor.dtype.name != template.dtype:
        found = f"{tensor.shape} {tensor.dtype.name}"
        raise ConfigError(f"expected its output to be {template}, but it is {found}; 'out_type' can state another")
    tensor.set_shape(template.batch_shape)
    moved = isinstance(result, Data) and result.rows is not None and selects_rows
    lacks_lengths = not selects_rows and any(dim not in value.lengths for dim in value.dynamic_dims)
    lengths = {**run.result(tensor, template).lengths, **value.lengths} if lacks_lengths else value.lengths
    return template.replace(
        placeholder=tensor,
        lengths={dim: length for dim, length in lengths.items() if dim in template.dims},
        rows=(value.rows if moved else run.rows) if template.batch_dim else None,
    )
