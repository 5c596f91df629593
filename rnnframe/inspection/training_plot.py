"""Scores and learning rate by epoch, from the learning-rate files of one or more runs."""

from __future__ import annotations

import argparse
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from rnnframe.compat.config_detection import is_config_file
from rnnframe.engine.checkpoints.history import History, history_path, read_history
from rnnframe.errors import ConfigError, DataError, printable, unknown
from rnnframe.inspection.command_line import OVERRIDES_HELP, opened_config, parse_with_overrides, picture_format
from rnnframe.inspection.figures import FIGURE_FORMATS, FIGURE_HELP, figure_file
from rnnframe.metrics.error_rates import METRICS

RATE = "learning rate"
COLUMNS = 3
Curves = dict[str, dict[str, dict[int, float]]]
"""Values keyed by measure, then by run and dataset, then by epoch."""


def plot_training(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="rnnframe plot-training", description="Draw scores and learning rate by epoch.", epilog=OVERRIDES_HELP
    )
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a config, or its learning-rate file")
    parser.add_argument("--output", "-o", default="training.svg", metavar="FILE", help=FIGURE_HELP)
    parser.add_argument("--keys", nargs="+", metavar="KEY", help="only these scores, such as dev_score")
    arguments, overrides = parse_with_overrides(parser, words)
    figure_format = picture_format(arguments.output, FIGURE_FORMATS)
    curves = curves_of({run: _history(run, overrides) for run in arguments.runs}, arguments.keys)
    rows = math.ceil(len(curves) / COLUMNS)
    columns = math.ceil(len(curves) / rows)
    with figure_file(arguments.output, figure_format, 4 * columns, 3 * rows) as figure:
        names = dict.fromkeys(name for lines in curves.values() for name in lines)
        colours = {name: f"C{index % 10}" for index, name in enumerate(names)}
        for place, (measure, lines) in enumerate(curves.items(), 1):
            axes = figure.add_subplot(rows, columns, place, title=printable(measure), xlabel="epoch")
            drawn = [
                axes.plot(*zip(*points.items(), strict=True), ".-", c=colours[x])[0] for x, points in lines.items()
            ]
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
            if any(lines):
                axes.legend(drawn, list(map(printable, lines)))


def curves_of(histories: Mapping[str, History], keys: Sequence[str] | None = None) -> Curves:
    """Group the scores into curves. The training and dev values of one score go into the same plot."""
    known = {key for history in histories.values() for record in history.values() for key in record.scores}
    if stray := [key for key in keys or () if key not in known]:
        raise ConfigError(unknown("score", stray[0], known))
    curves: Curves = defaultdict(lambda: defaultdict(dict))
    for run, history in histories.items():
        run = run if len(histories) > 1 else ""
        for epoch, record in history.items():
            for key, value in record.scores.items():
                match = re.fullmatch(rf"(.+?)_((?:score|error|loss)(?:[_:].*)?|{'|'.join(METRICS)})", key)
                dataset, measure = match.groups() if match else ("", key)
                if not keys or key in keys:
                    curves[measure][f"{run} {dataset}".strip()][epoch] = value
            # The last entry may be for an epoch that has not run yet.
            if record.effective_rate is not None and record.scores:
                curves[RATE][run][epoch] = record.effective_rate
    return dict(sorted(curves.items(), key=lambda item: (item[0] == RATE, item[0].startswith("error"), item[0])))


def _history(run: str, overrides: Sequence[str]) -> History:
    try:
        with Path(run).open(encoding="utf-8-sig", errors="replace") as file:
            start = file.read(4096).lstrip()
    except OSError as error:
        raise DataError(f"cannot read {run}: {error.strerror}") from error
    path: str | None = run
    if start and not start.startswith("{") and is_config_file(run):
        with opened_config(run, overrides) as experiment:
            if (path := history_path(experiment.settings)) is None:
                raise ConfigError("it sets neither 'model' nor 'learning_rate_file', so no scores are kept")
    history = read_history(path)
    if not any(record.scores for record in history.values()):
        raise DataError(f"there are no scores in {path}: no epoch has finished yet")
    return history
