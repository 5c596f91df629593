"""A `Summary` as a picture: loops and subnetworks are boxes, and what is read through `prev:` is a dashed edge."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rnnframe.datasets.files import write_whole
from rnnframe.datasets.packages import needed
from rnnframe.errors import ConfigError
from rnnframe.inspection.summary import Row, Summary
from rnnframe.inspection.summary_text import printable
from rnnframe.layers.base import Layer
from rnnframe.network.scopes import Input
from rnnframe.rec import RecLayer
from rnnframe.rec.nodes import Stacked

GRAPH_FORMATS = ("dot", "gv", "svg", "pdf", "png")
FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": "11"}
PREVIOUS_STEP = {"label": " prev:", "style": "dashed", "color": "#c0392b", "fontcolor": "#c0392b"}
FILLS = {"inside": "#ffe3b3", "input": "#e6e6e6", "parameters": "#dbeafe", "plain": "#ffffff"}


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
        self.summary, self.graphviz = summary, graphviz
        # Nodes are numbered, since a colon in a name would be read as a port.
        self.ids = {row.layer: f"n{index}" for index, row in enumerate(summary.rows)}
        self.graph = graphviz.Digraph(
            "network",
            graph_attr={**FONT, "ranksep": "0.3", "newrank": "true"},
            node_attr={**FONT, "shape": "box", "style": "rounded,filled", "height": "0.3"},
            edge_attr={**FONT, "arrowsize": "0.7"},
        )
        self._add_rows(self.graph, summary.top_rows)
        for row in summary.rows:
            for source, is_previous in dict.fromkeys(self._sources(row.layer)) if not row.held else ():
                self.graph.edge(self.ids[source], self.ids[row.layer], **(PREVIOUS_STEP if is_previous else {}))

    def _add_rows(self, graph: Any, rows: list[Row]) -> None:
        for row in rows:
            layer = row.layer
            if not row.held:
                style = {} if row.runs else {"color": "gray", "fontcolor": "gray"}
                graph.node(self.ids[layer], self._label(*_caption(row)), fillcolor=FILLS[_kind(row)], **style)
                continue
            loop = self.summary.loops.get(layer)  # type: ignore[call-overload]
            title = f"{layer.name}: loop, {loop.steps} steps" if loop else f"{layer.name}: {layer.layer_class}"
            with graph.subgraph(name=f"cluster_{self.ids[layer]}") as box:
                box.attr(label=self._label(title), labeljust="l", style="rounded,bold" if loop else "rounded")
                self._add_rows(box, row.held)

    def _label(self, *lines: str) -> str:
        escaped = (self.graphviz.escape(printable(line).replace("&", "&amp;")) for line in lines if line)
        return self.graphviz.nohtml("\\n".join(escaped))

    def _sources(self, layer: Layer) -> Iterator[tuple[Layer, bool]]:
        """The nodes that `layer` reads, found through the planner's own, and whether it reads them a step late."""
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


def _caption(row: Row) -> tuple[str, ...]:
    layer = row.layer
    facts = [str(row.shape), f"beam {layer.output.beam}" if layer.output.beam else ""]
    facts.append(f"loss {layer.common.loss}" if layer.common.loss else "")
    return layer.name if isinstance(layer, Input) else f"{layer.name}: {layer.layer_class}", ", ".join(
        filter(None, facts)
    )


def _kind(row: Row) -> str:
    if row.place == "inside":
        return "inside"
    return "input" if isinstance(row.layer, Input) else "parameters" if row.layer.params else "plain"
