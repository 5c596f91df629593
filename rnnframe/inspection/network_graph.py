"""A `Summary` as a picture: loops and subnetworks are boxes, and what is read through `prev:` is a dashed edge."""

from __future__ import annotations

import html
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rnnframe.core.layer import Layer
from rnnframe.datasets.io.optional_packages import needed
from rnnframe.errors import ConfigError, printable
from rnnframe.inspection.summary import LayerSummary, Summary
from rnnframe.network.scopes import Input
from rnnframe.rec import RecLayer
from rnnframe.rec.nodes import Stacked
from rnnframe.storage import write_whole

GRAPH_FORMATS = ("dot", "gv", "svg", "pdf", "png")
FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": "11", "fontcolor": "#0f172a"}
MUTED = "#52606d"
PREVIOUS_STEP = {"label": " prev: ", "style": "dashed", "color": "#dc2626", "fontcolor": "#dc2626", "penwidth": "1.4"}
STYLES = {
    "inside": {"fillcolor": "#ffedd5", "color": "#ea9a4e"},
    "parameters": {"fillcolor": "#dbeafe", "color": "#6b9be0"},
    "input": {"fillcolor": "#e5e7eb", "color": "#9ca3af"},
    "plain": {"fillcolor": "#ffffff", "color": "#9ca3af"},
    "idle": {"fillcolor": "#ffffff", "color": "#9ca3af", "style": "rounded,dotted"},
}


def write_graph(summary: Summary, path: str, graph_format: str) -> None:
    graphviz = needed("graphviz", "pictures")
    graph = _Drawing(summary, graphviz).graph
    try:
        content = graph.source.encode() if graph_format in ("dot", "gv") else graph.pipe(graph_format, quiet=True)
    except graphviz.ExecutableNotFound as error:
        raise ConfigError(
            f"a .{graph_format} needs Graphviz's program `dot` (https://graphviz.org/download); a .dot file does not"
        ) from error
    except graphviz.CalledProcessError as error:
        raise ConfigError(f"Graphviz could not draw {path}: {error.stderr.decode(errors='replace').strip()}") from error
    write_whole(Path(path), content)


class _Drawing:
    def __init__(self, summary: Summary, graphviz: Any) -> None:
        self.summary = summary
        # Nodes are numbered, since a colon in a name would be read as a port.
        self.ids = {row.layer: f"n{index}" for index, row in enumerate(summary.rows)}
        self.graph = graphviz.Digraph(
            "network",
            graph_attr={**FONT, "ranksep": "0.25", "nodesep": "0.3", "newrank": "true", "pad": "0.15"},
            node_attr={**FONT, "shape": "box", "style": "rounded,filled", "height": "0.3", "margin": "0.14,0.05"},
            edge_attr={**FONT, "arrowsize": "0.6", "color": MUTED},
        )
        edges = [
            (source, row.layer, is_previous)
            for row in summary.rows
            if not row.held
            for source, is_previous in dict.fromkeys(self._sources(row.layer))
        ]
        self.read = {source for source, _, _ in edges}
        self._add_rows(self.graph, summary.top_rows)
        turns = {layer: turn for turn, layer in enumerate(self.ids)}
        for source, reader, is_previous in edges:
            ends, style = [self.ids[source], self.ids[reader]], PREVIOUS_STEP if is_previous else {}
            # The edge is reversed to keep the layout in running order, and its arrowhead is put back.
            if is_previous and turns[source] > turns[reader]:
                self.graph.edge(*reversed(ends), dir="back", **style)
            else:
                self.graph.edge(*ends, **style)

    def _add_rows(self, graph: Any, rows: list[LayerSummary]) -> None:
        for row in rows:
            layer = row.layer
            if not row.held:
                if row.runs or layer in self.read or not isinstance(layer, Input):
                    graph.node(self.ids[layer], _caption(row), **STYLES[_kind(row)])
                continue
            loop = self.summary.loops.get(layer)
            title = _title(layer.name, f"loop, {loop.steps} steps" if loop else layer.layer_class)
            with graph.subgraph(name=f"cluster_{self.ids[layer]}") as box:
                box.attr(label=f"<{title}>", labeljust="l", style="rounded,filled", fillcolor="#f8fafc", color=MUTED)
                box.attr(penwidth="1.6" if loop else "0.8", margin="12")
                self._add_rows(box, row.held)

    def _sources(self, layer: Layer) -> Iterator[tuple[Layer, bool]]:
        """The drawn layers that `layer` reads, each with whether it is read through `prev:`.

        Helper layers that the planner inserted are not drawn, so their inputs are followed.
        """
        pending = [(other, False) for other in reversed(layer.inputs)]
        seen = set()
        while pending:
            other, is_previous = entry = pending.pop()
            if entry in seen:
                continue
            seen.add(entry)
            row = self.summary.by_layer.get(other)
            if row and not row.held:
                yield other, is_previous
            else:
                pending += [(x, is_previous or x is _delayed(other)) for x in reversed(_behind(other))]


def _behind(layer: Layer) -> list[Layer]:
    if isinstance(layer, Stacked):
        return [layer.inner]
    return [layer.template_links["output"]] if isinstance(layer, RecLayer) else layer.inputs


def _delayed(layer: Layer) -> Layer | None:
    return layer.links.get("current") if layer.closes_cycle else None


def _escaped(text: str) -> str:
    """Escape text for Graphviz's HTML-like labels, in which a backslash is special too."""
    return html.escape(printable(text)).replace("\\", "\\\\")


def _title(name: str, kind: str) -> str:
    return f"<b>{_escaped(name)}</b>" + (f'<font color="{MUTED}">&#160;&#160;{_escaped(kind)}</font>' if kind else "")


def _caption(row: LayerSummary) -> str:
    layer = row.layer
    beam, loss = layer.output.beam, layer.common.loss
    facts = str(row.shape) + (f", beam {beam}" if beam else "") + (f", loss {loss}" if loss else "")
    title = _title(layer.name or '""', "" if isinstance(layer, Input) else layer.layer_class)
    cells = "".join(f"<tr><td>{text}</td></tr>" for text in (title, _escaped(facts)))
    return f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'


def _kind(row: LayerSummary) -> str:
    if not row.runs:
        return "idle"
    if row.place == "inside":
        return "inside"
    return "input" if isinstance(row.layer, Input) else "parameters" if row.layer.params else "plain"
