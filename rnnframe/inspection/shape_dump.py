"""The command line of the shape dump. It opens no checkpoint and does not import TensorFlow."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping, Sequence
from typing import Any

from rnnframe.engine.experiment import Experiment
from rnnframe.inspection.command_line import (
    OVERRIDES_HELP,
    add_bind_option,
    opened_config,
    parse_bindings,
    parse_with_overrides,
    picture_format,
)
from rnnframe.inspection.network_graph import GRAPH_FORMATS, write_graph
from rnnframe.inspection.summary import Summary
from rnnframe.inspection.summary_text import summary_lines, summary_object
from rnnframe.network import Plan


def dump_layer_shapes(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="rnnframe shapes",
        description="Show each layer's shape, parameters and costs, for the config's task.",
        epilog=f"{OVERRIDES_HELP} `++task search` shows the beams.",
    )
    parser.add_argument("config", help="the config file")
    add_bind_option(parser, "give sizes values")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    parser.add_argument("--graph", metavar="FILE", help="draw the network: .dot, or with Graphviz .svg, .pdf or .png")
    arguments, overrides = parse_with_overrides(parser, words)
    bindings = parse_bindings(arguments.bind)
    graph_format = arguments.graph and picture_format(arguments.graph, GRAPH_FORMATS)
    with opened_config(arguments.config, overrides) as experiment:
        plan, settings = _plan(experiment), experiment.final_stage().settings
    summary = Summary(plan, bindings, settings.optimize_move_layers_out)
    if graph_format:
        write_graph(summary, arguments.graph, graph_format)
    print(json.dumps(summary_object(summary)) if arguments.json else "\n".join(summary_lines(summary)))


def _plan(experiment: Experiment) -> Plan:
    """The plan to show. A network without a loss would run nothing in training, so its output is planned instead."""
    stage, mode = experiment.final_stage(), experiment.mode
    if mode.has_losses and "output" in stage.net_dict and not _has_loss(stage.net_dict):
        return stage.network.plan(mode, ["output"])
    return experiment.final_plan()


def _has_loss(entry: Any) -> bool:
    return isinstance(entry, Mapping) and (bool(entry.get("loss")) or any(map(_has_loss, entry.values())))
