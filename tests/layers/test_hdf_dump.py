import h5py
import numpy as np
import pytest

from rnnframe import ConfigError, Model
from rnnframe.cli import main
from rnnframe.engine.checkpoints.files import write_checkpoint
from tests.support.running import plan_of

CONFIG = """
import numpy as np
frames = [np.full((length, 2), length, "float32") for length in (3, 1, 2)]
eval = {"class": "StaticDataset", "data": [{"data": x} for x in frames]}
extern_data = {"data": {"dim": 2}}
network = {
    "output": {"class": "linear", "n_out": 1, "forward_weights_init": 1.0},
    "count": {"class": "length"},
    "dump": {"class": "hdf_dump", "from": "output", "extra": {"count": "count"}, "is_output_layer": True,
             "filename": lambda dataset_name, **_: f"{dataset_name}.hdf"},
}
task, load, output_file, eager = "forward", "weights", "output.hdf", True
"""


def test_the_task_forward_writes_the_file_and_never_replaces_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.py").write_text(CONFIG)
    write_checkpoint("weights", {"output/W": np.ones((2, 1), "float32"), "output/b": np.zeros(1, "float32")}, 0)
    assert main(["config.py"]) == 0
    with h5py.File("eval.hdf") as file:
        counts = file["targets/data/count"][:]
        assert sorted(counts) == [1, 2, 3]
        assert file["inputs"][:, 0].tolist() == np.repeat(2 * counts, counts).tolist()
    assert main(["config.py", "++output_file", "again.hdf"]) != 0


def test_it_passes_its_input_on_and_training_refuses_it():
    network, values = {"output": {"class": "hdf_dump", "filename": "unused.hdf"}}, np.ones((1, 2, 6))
    assert (Model(network, {"data": {"dim": 6}}, eager=True).forward({"data": values})["output"].values == 1).all()
    with pytest.raises(ConfigError, match="only the tasks 'eval', 'forward' and 'search'"):
        plan_of(network).check_runnable()
