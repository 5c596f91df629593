import json
import sys

import numpy as np
import pytest

from rnnframe import open_dataset
from rnnframe.engine.checkpoints.files import write_checkpoint
from tests.support.runs import Project

ONE_BAD_SEQUENCE = """
import numpy as np
from rnnframe.datasets import Dataset, open_dataset
from rnnframe.errors import DataError

class Corpus(Dataset):
    def open(self):
        self.templates = open_dataset({"class": "ArrayDataset", "data": {"data": [np.eye(3)]}}).templates
    def __len__(self):
        return 4
    def lengths(self, key):
        return np.ones(4, int)
    def sequence(self, index):
        if index == 1:
            raise DataError(f"{self.place(index)} is damaged")
        return {"data": np.eye(3, dtype="float32")[[index % 3]] * (np.nan if index == 3 else 1)}

eval, eager = {"class": Corpus}, True
network = {"output": {"class": "softmax", "from": "data", "n_out": 3, "with_bias": False}}
"""


@pytest.mark.parametrize("file_format", ["txt", "jsonl"])
def test_a_bad_line_costs_only_its_own_answer(speller, tmp_path, monkeypatch, file_format):
    (tmp_path / "lines").write_bytes(b"cat\ncaf\xe9\nat\n")
    settings = {"search_output_file": tmp_path / "out", "search_output_file_format": file_format, "eager": True}
    with open(tmp_path / "lines") as lines:
        monkeypatch.setattr(sys, "stdin", lines)
        error = speller.error(task="search", search_data="-", **settings)
    assert "no answer for 1 of 3 inputs. The first: standard input, line 2: the text is not UTF-8" in error
    written = (tmp_path / "out").read_text().splitlines()
    if file_format == "txt":
        assert written == ["K AE T", "", "AE T"]
    else:
        assert [json.loads(line)["tag"] for line in written] == ["line-0", "line-2"]


def test_a_bad_sequence_costs_only_its_own_answer(tmp_path):
    project = Project(tmp_path, ONE_BAD_SEQUENCE)
    write_checkpoint(f"{tmp_path}/model.001", {"output/W": np.eye(3, dtype="float32")}, 0)
    search, forward = project.run(1, task="search"), project.run(1, task="forward", output_file=tmp_path / "out.hdf")
    assert search.out.splitlines()[:3] == ["0", "", "2"]
    assert list(open_dataset(str(tmp_path / "out.hdf")).tags()) == ["seq-0", "seq-2", "seq-3"]
    for output in (search, forward):
        assert "'seq-1' is damaged" in output.err
        assert "gives NaN for 'seq-3'" in output.err
