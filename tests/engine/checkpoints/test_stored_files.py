import shutil
from pathlib import Path

import pytest

from rnnframe.cli import main
from rnnframe.engine.checkpoints import training_state
from rnnframe.engine.checkpoints.files import read_checkpoint
from rnnframe.engine.checkpoints.history import read_history
from tests.support.runs import assert_same_weights


@pytest.fixture
def interrupted(tmp_path):
    return Path(shutil.copytree(Path(__file__).parents[2] / "fixtures" / "interrupted", tmp_path / "run"))


def test_a_run_of_the_first_release_resumes_to_the_weights_it_would_have_had(interrupted, capsys):
    assert main([f"{interrupted}/speller.config"]) == 0
    output = capsys.readouterr()
    assert "model.state, at step 2 of epoch 2" in output.out
    assert not output.err
    assert_same_weights(*(read_checkpoint(f"{interrupted}/{name}.002") for name in ("model", "unbroken")), 1e-5)
    assert read_history(f"{interrupted}/model.scores")[2].scores["train_score"] == pytest.approx(1.66046, abs=1e-4)


def test_a_state_of_a_later_format_is_refused_and_kept(interrupted, monkeypatch, capsys):
    before = (interrupted / "model.state").read_bytes()
    monkeypatch.setattr(training_state, "FORMAT_VERSION", 0)
    assert main([f"{interrupted}/speller.config"]) == 1
    assert "written by a newer rnnframe" in capsys.readouterr().err
    assert (interrupted / "model.state").read_bytes() == before
