"""`<model>.state`: all that training needs to go on exactly where it was, in one file that appears atomically.

Random numbers need no entry: each is a function of the seed and the global step.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.engine.checkpoints.files import Weights
from rnnframe.engine.checkpoints.history import History, format_history, parse_history
from rnnframe.engine.checkpoints.labels import Labelling
from rnnframe.engine.scores import ScoreTotals
from rnnframe.errors import DataError
from rnnframe.storage import replacing

FORMAT_VERSION = 1
FIRST_LOSS_SCALE = 2.0**15
_TOTALS_KEY = "tally"
"""The name under which the file format stores `Progress.totals`."""


class DamagedState(DataError):
    """A state file cannot be read."""


@dataclasses.dataclass
class Progress:
    """How far training has come."""

    epoch: int = 1
    global_step: int = 0
    rows: int = 0
    """The number of sequences trained on in this epoch. `steps`, `seconds` and `totals` are also per epoch."""
    steps: int = 0
    seconds: float = 0.0
    totals: ScoreTotals = dataclasses.field(default_factory=ScoreTotals)
    is_trained: bool = False
    """Whether all batches of the epoch are done."""
    loss_scale: float = FIRST_LOSS_SCALE
    steps_at_loss_scale: int = 0
    start_epoch: int | str = "auto"
    """The setting `start_epoch` when the run began. A resumed run ignores that setting unless it has changed."""
    newest_checkpoint: int = 0
    """The last epoch with a checkpoint that this run knows of. A later one means that another program trained on."""
    learning_rate: float | None = None
    """The setting `learning_rate` when the state was saved."""

    @property
    def last_trained_epoch(self) -> int:
        return self.epoch if self.is_trained else self.epoch - 1

    def next_epoch(self) -> Progress:
        return dataclasses.replace(
            self, epoch=self.epoch + 1, rows=0, steps=0, seconds=0.0, totals=ScoreTotals(), is_trained=False
        )


@dataclasses.dataclass
class TrainingState:
    progress: Progress
    history: History
    weights: Weights
    optimizer: Weights
    labelling: Labelling | None = None
    setup: dict[str, Any] | None = None
    """The datasets, layers and settings of the run. Like `labelling`, an older state lacks it."""


def state_path(model: str) -> str:
    return f"{model}.state"


def previous_state_path(model: str) -> str:
    return f"{model}.state.previous"


def write_state(
    model: str,
    progress: Progress,
    history: History,
    weights: Mapping[str, Any],
    optimizer: Mapping[str, Any],
    labelling: Labelling,
    setup: Mapping[str, Any],
) -> None:
    """Save the training state, and keep the previous one as a fallback.

    The arrays may be variables. They are copied one at a time, to save memory.
    """
    fields = {_TOTALS_KEY if name == "totals" else name: x for name, x in dataclasses.asdict(progress).items()}
    header = {"version": FORMAT_VERSION, "progress": fields, "history": format_history(history)}
    header |= {"labelling": labelling.as_json(), "setup": setup}
    with replacing(state_path(model)) as scratch:
        with zipfile.ZipFile(scratch, "w") as archive:
            archive.writestr("header.json", json.dumps(header))
            for group, arrays in (("weights", weights), ("optimizer", optimizer)):
                for name, array in arrays.items():
                    with archive.open(f"{group}/{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, np.asarray(array), allow_pickle=False)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(previous_state_path(model))
        with contextlib.suppress(OSError):  # There is no state yet, or the file system has no hard links.
            os.link(state_path(model), previous_state_path(model))


def read_state(path: str) -> TrainingState:
    groups: dict[str, Weights] = {"weights": {}, "optimizer": {}}
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("header.json"))
            is_newer = header["version"] > FORMAT_VERSION
            for member in () if is_newer else set(archive.namelist()) - {"header.json"}:
                group, _, name = member.removesuffix(".npy").partition("/")
                with archive.open(member) as file:
                    groups[group][name] = np.lib.format.read_array(file, allow_pickle=False)
        if not is_newer:
            totals = ScoreTotals(**header["progress"].pop(_TOTALS_KEY))
            progress = Progress(**header["progress"], totals=totals)
            history = parse_history(header["history"], path)
            labelling = Labelling.from_json(header["labelling"]) if "labelling" in header else None
            return TrainingState(
                progress, history, groups["weights"], groups["optimizer"], labelling, header.get("setup")
            )
    except PermissionError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    except (
        OSError,
        zipfile.BadZipFile,
        EOFError,
        KeyError,
        TypeError,
        AttributeError,
        ValueError,
        NotImplementedError,
    ) as error:
        raise DamagedState(f"the training state {path} is damaged or cut short") from error
    raise DataError(f"{path} was written by a newer rnnframe. Update, or delete it to go on from the last checkpoint")
