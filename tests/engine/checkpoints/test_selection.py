import numpy as np
import pytest

from rnnframe import Model
from rnnframe.engine.checkpoints.files import write_checkpoint
from rnnframe.engine.checkpoints.history import EpochRecord, write_history
from tests.support.runs import Project

ONE_WEIGHT = """
extern_data = {"data": {"dim": 1}}
network = {"output": {"class": "linear", "from": "data", "n_out": 1, "activation": None, "with_bias": False}}
"""
DEV_SCORES = {1: 0.9, 2: 0.2, 3: 0.5, 4: 0.1, 5: 0.3}


@pytest.mark.parametrize(
    ("line", "overrides", "epochs"),
    [
        ("", {}, [5]),
        ('load_epoch = "best"', {}, [4]),
        ('load_epoch = "best"', {"load": "model.001"}, [1]),
        ('load = "model.001"', {"load_epoch": 3}, [3]),
        ('load_epoch = "best"', {"averaged_epochs": 3}, [2, 4, 5]),
        ("averaged_epochs = 2", {}, [4, 5]),
        ("averaged_epochs = 9", {"load_epoch": 3}, [1, 2, 3]),
        ("averaged_epochs = 9; pretrain = {'repetitions': 3}", {}, [4, 5]),
    ],
)
def test_the_settings_choose_and_average_checkpoints(tmp_path, monkeypatch, line, overrides, epochs):
    monkeypatch.chdir(tmp_path)
    for epoch in (0, *DEV_SCORES):
        write_checkpoint(f"model.{epoch:03d}", {"output/W": np.float32([[2**epoch]])}, epoch)
    write_history("model.scores", {epoch: EpochRecord(1, {"dev_score": each}) for epoch, each in DEV_SCORES.items()})
    model = Model.from_config(Project(tmp_path, ONE_WEIGHT, line).config, **overrides)
    assert model.params["output/W"].item() == pytest.approx(np.mean([2**epoch for epoch in epochs]))
