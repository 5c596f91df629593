"""A `Summary` as a table, and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from rnnframe.errors import printable
from rnnframe.inspection.formula import Formula
from rnnframe.inspection.summary import PLACES, LayerSummary, LoopSummary, Summary
from rnnframe.tensor.data import Data

HEADINGS = ("layer", "class", "dtype", "shape", "beam", "runs", "params", "multiply-adds", "activation bytes", "notes")
NUMERIC = ("beam", "params", "multiply-adds", "activation bytes")


def summary_lines(summary: Summary) -> Iterator[str]:
    yield from _table([HEADINGS, *map(_cells, summary.rows)])
    for loop in summary.loops.values():
        yield ""
        yield from _loop_lines(summary, loop)
    frozen = summary.params - summary.trainable_params
    yield ""
    yield f"total params:           {summary.params:,}" + (f" ({frozen:,} not trained)" if frozen else "")
    yield f"total multiply-adds:    {_cost(summary.multiply_adds) or 0}"
    yield f"total activation bytes: {_cost(summary.activation_bytes) or 0}"
    if summary.bindings and summary.unbound:
        yield printable(f"not bound:              {', '.join(summary.unbound)}")


def summary_object(summary: Summary) -> dict[str, Any]:
    """A size or a cost is an integer or, while something in it is unknown, a formula."""
    return {
        "mode": summary.plan.mode.value,
        "layers": {row.layer.path: _row_object(summary, row) for row in summary.rows},
        "loops": {loop.layer.path: _loop_object(summary, loop) for loop in summary.loops.values()},
        "params": {name: [int(size) for size in param.shape] for name, param in summary.plan.params.items()},
        "totals": {
            "params": int(summary.params),
            "multiply_adds": summary.multiply_adds.value,
            "activation_bytes": summary.activation_bytes.value,
        },
    }


def _cells(row: LayerSummary) -> list[str]:
    layer, output = row.layer, row.layer.output
    notes = [
        f"{output.sparse_dim} labels" if output.sparse_dim and output.dtype != "bool" else "",
        f"loss {layer.common.loss}" if layer.common.loss else "",
        f"shares {', '.join(row.shares)}" if row.shares else "",
        "" if row.runs else "not run",
    ]
    return [
        layer.path,
        layer.layer_class,
        output.dtype,
        str(row.shape),
        str(output.beam or ""),
        row.place or "",
        f"{row.params:,}" if row.params else "",
        _cost(row.multiply_adds),
        _cost(row.activation_bytes),
        "; ".join(filter(None, notes)),
    ]


def _cost(formula: Formula) -> str:
    value = formula.value
    return value if isinstance(value, str) else f"{value:,}" if value else ""


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The lines of a table, without its empty columns. Nothing is cut or wrapped, so that lines can be searched."""
    columns = [[printable(cell) for cell in column] for column in zip(*rows, strict=True) if any(column[1:])]
    for column in columns:
        widths = [cell_len(cell) for cell in column]
        widest, to_right = max(widths), column[0] in NUMERIC
        gaps = (" " * (widest - width) for width in widths)
        column[:] = [gap + cell if to_right else cell + gap for cell, gap in zip(column, gaps, strict=True)]
    return ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def _loop_lines(summary: Summary, loop: LoopSummary) -> Iterator[str]:
    beam = loop.layer.output.beam
    yield printable(f"loop {loop.layer.path}: {loop.steps} steps" + (f", beam {beam}" if beam else ""))
    for place, paths in _by_place(loop).items():
        names = ", ".join(path.removeprefix(f"{loop.layer.path}/") for path in paths)
        yield printable(f"  {place + ':':9}{names}")
    states = [(name, template.dtype, str(summary.shape(template))) for name, template in loop.states.items()]
    if states:
        yield from (f"  {line}" for line in _table([("StateVar", "dtype", "shape"), *states]))


def _by_place(loop: LoopSummary) -> dict[str, list[str]]:
    found = {place: [row.layer.path for row in loop.rows if row.place == place] for place in PLACES}
    return {place: paths for place, paths in found.items() if paths}


def _template_object(summary: Summary, template: Data) -> dict[str, Any]:
    shape = [size if isinstance(size, int) else str(size) for size in summary.shape(template).sizes]
    return {"dtype": template.dtype, "shape": shape, "labels": template.sparse_dim}


def _row_object(summary: Summary, row: LayerSummary) -> dict[str, Any]:
    return {
        "class": row.layer.layer_class,
        **_template_object(summary, row.layer.output),
        "beam": row.layer.output.beam,
        "runs": row.runs,
        "place": row.place,
        "loss": row.layer.common.loss,
        "params": int(row.params),
        "shares": row.shares,
        "multiply_adds": row.multiply_adds.value,
        "activation_bytes": row.activation_bytes.value,
    }


def _loop_object(summary: Summary, loop: LoopSummary) -> dict[str, Any]:
    return {
        "steps": loop.steps if isinstance(loop.steps, int) else str(loop.steps),
        **_by_place(loop),
        "state_vars": {name: _template_object(summary, template) for name, template in loop.states.items()},
    }
