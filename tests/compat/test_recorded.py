"""rnnframe gives what RETURNN gave for the small networks in `tests/fixtures/returnn`."""

import json
import runpy
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from rnnframe.cli import main
from rnnframe.engine.checkpoints.files import read_checkpoint
from rnnframe.engine.checkpoints.history import read_history
from tests.support.runs import assert_same_weights

RECORDINGS = Path(__file__).parents[1] / "fixtures" / "returnn"
TOLERANCE = 2e-5


def each_case_with(file):
    cases = sorted(path.parent.name for path in RECORDINGS.glob(f"*/{file}"))
    assert cases, f"no recording has {file}"
    return pytest.mark.parametrize("case", cases, indirect=True)


@pytest.fixture
def case(request, tmp_path, monkeypatch):
    """Moves into a copy of the case's folder, and gives the name of the checkpoint that RETURNN wrote."""
    monkeypatch.chdir(shutil.copytree(RECORDINGS, tmp_path / "cases") / request.param)
    return f"returnn.{runpy.run_path('network.config')['num_epochs']:03d}"


def run(**settings):
    """Runs eagerly, since tracing would take longer than these few steps."""
    words = [word for key, value in settings.items() for word in (f"++{key}", str(value))]
    assert main(["network.config", "++eager", "true", *words]) == 0


def recorded(task):
    return json.loads(Path(f"returnn.{task}.json").read_text(encoding="utf-8"))


@each_case_with("network.config")
def test_training_from_the_same_weights_gives_the_same_scores_and_weights(case):
    run(model="ours", import_model_train_epoch1="start.001")
    found, expected = read_history("ours.scores"), read_history("returnn.scores")
    assert found.keys() == expected.keys()
    for epoch, record in expected.items():
        assert found[epoch].rate == record.rate
        assert found[epoch].scores == pytest.approx(record.scores, abs=TOLERANCE)
    weights = read_checkpoint(case)
    assert_same_weights(read_checkpoint(case.replace("returnn", "ours")), weights, TOLERANCE)


@each_case_with("returnn.forward.json")
def test_its_checkpoint_gives_the_same_outputs(case):
    run(task="forward", load=case, eval="config:dev", output_file="outputs.hdf")
    with h5py.File("outputs.hdf") as file:
        sequences = np.split(file["inputs"][:], np.cumsum(file["seqLengths"][:-1, 0]))
        found, expected = dict(zip(file["seqTags"].asstr(), sequences, strict=True)), recorded("forward")
    assert found.keys() == expected.keys()
    for tag, values in expected.items():
        np.testing.assert_allclose(found[tag], values, rtol=0, atol=TOLERANCE, err_msg=tag)


@each_case_with("returnn.search.json")
def test_its_checkpoint_gives_the_same_beams_and_scores(case):
    run(task="search", load=case, search_data="config:dev", search_output_file="beams", search_output_file_format="py")
    found = eval(Path("beams").read_text(encoding="utf-8"))
    assert found == {
        tag: [(pytest.approx(score, abs=TOLERANCE), text) for score, text in beam]
        for tag, beam in recorded("search").items()
    }
