"""Values that lack an option's type but whose meaning is clear. The accepted ones were tried on RETURNN."""

from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from rnnframe import ConfigError
from rnnframe.core.common_options import CommonOptions
from rnnframe.engine.config.settings import Settings
from rnnframe.options import Configurable, option
from tests.support.families import linear, loop
from tests.support.running import Runner, make_batch

DATASET = {"class": "DummyDataset"}


class Options(Configurable):
    flag: bool = option(True)
    scale: float | None = option(None)
    count: int | None = option(3, minimum=1)
    size: int = option(2)
    name: str | None = option("tanh")
    direction: Literal[1, -1] = option(1)


@pytest.mark.parametrize(
    ("kind", "name", "given", "meant"),
    [
        *((Options, "flag", value, True) for value in (DATASET, ["train.hdf"], 2, np.int64(1), 1.0, "True")),
        *((Options, "flag", value, False) for value in ({}, [], None, "", 0.0)),
        (Options, "scale", False, 0.0),
        (Options, "scale", "", None),
        (Options, "count", False, None),
        (Options, "size", np.array(4), 4),
        (Options, "name", False, None),
        (Options, "name", Path("words.txt"), "words.txt"),
        (Options, "direction", np.int64(-1), -1),
        (Options, "direction", -1.0, -1),
        (CommonOptions, "batch_norm", None, False),
        (CommonOptions, "reuse_params", False, None),
        (Settings, "learning_rate", "1e-3", 0.001),
        (Settings, "num_epochs", (7,), 7),
        (Settings, "adam", [False], False),
        (Settings, "pretrain", False, None),
        (Settings, "batch_size", 1000 / 8 / 2, 62.5),
    ],
)
def test_a_value_with_a_clear_meaning_is_accepted(kind, name, given, meant):
    found = getattr(kind({name: given}), name)
    assert (found, type(found)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("flag", "False"),
        ("flag", "ture"),
        ("flag", 0.5),
        ("scale", True),
        ("scale", "0.1"),
        ("size", None),
        ("name", 0),
    ],
)
def test_a_doubtful_value_is_refused(name, given):
    with pytest.raises(ConfigError, match=f"option '{name}' must be .*, not {given!r}"):
        Options({name: given})


def test_a_layer_takes_the_result_of_and():
    def gradients(train):
        unit = {"output": linear("data:source", 2, activation=train and "tanh", dropout=False, with_bias=None)}
        network = {"steps": loop(unit, "data", back_prop=train), "output": linear("steps", 1, loss="as_is")}
        grads = Runner(network, eager=True)(make_batch())[1]
        return {name.partition("/")[0]: grad.any() for name, grad in grads.items() if name.endswith("W")}

    assert gradients(DATASET) == {"steps": True, "output": True}
    assert not gradients({}).get("steps")
