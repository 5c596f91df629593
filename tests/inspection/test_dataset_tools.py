import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rnnframe.cli.vocabulary import build_vocabulary
from rnnframe.datasets import open_dataset, open_vocabulary
from rnnframe.errors import ConfigError
from rnnframe.inspection.dataset_report import Moments
from rnnframe.inspection.dataset_tools import dataset_to_hdf, inspect_dataset

TOOLS = Path(__file__).parents[2] / "tools"


def test_the_inspector_reports_on_a_configs_dataset(write, capsys):
    config = write(
        "config.py",
        f"train = {{'class': 'TextPairsDataset', 'file': {write('train.tsv', 'ab,A B')!r}}}\n"
        "dev_file = None\ndev = {**train, 'file': dev_file}\n",
    )
    inspect_dataset([config, "++dev_file", write("dev.tsv", "a\t[b] A\nb\nabz\tA [b] B B\n"), "--dataset", "dev"])
    report = capsys.readouterr().out
    for part in (
        "3 sequences",
        "skips 1 with an empty side",
        "dev.tsv, line 2",
        "33.33% (2 of 6) '[b]' x2",
        "from 2 to 4",
    ):
        assert part in report
    with pytest.raises(ConfigError, match="Did you mean 'train'"):
        inspect_dataset([config, "--dataset", "trian"])


def test_feature_statistics_are_written(tmp_path):
    spec = {"class": "ArrayDataset", "data": {"data": [[[1.0, 7.0]], [[3.0, 7.0], [5.0, 7.0]]]}}
    inspect_dataset([repr(spec), "--statistics", str(tmp_path / "stats")])
    np.testing.assert_allclose(np.loadtxt(tmp_path / "stats.mean.txt"), [3, 7])
    np.testing.assert_allclose(np.loadtxt(tmp_path / "stats.std_dev.txt"), [np.std([1, 3, 5]), 1])


def test_moments_add_up_over_batches():
    frames, moments = np.random.default_rng(0).normal(1e6, 2, (50, 3)), Moments()
    for part in (frames[:7], np.full((1, 3), np.nan), frames[7:]):
        moments.add(part)
    np.testing.assert_allclose([moments.mean, moments.deviation], [frames.mean(0), frames.std(0)])
    assert moments.not_finite == 1


def test_the_converter_keeps_order_and_labels(write, tmp_path):
    dataset_to_hdf([write("lexicon.tsv", "b\tB\nc\naab\tA B\n"), output := str(tmp_path / "out.hdf")])
    dataset = open_dataset(output)
    assert [(dataset.tag(n), dataset.text(n, "classes")) for n in range(len(dataset))] == [
        ("line-0", "B"),
        ("line-2", "A B"),
    ]
    with pytest.raises(ConfigError, match="also the input"):
        dataset_to_hdf([output, output])
    with pytest.raises(ConfigError, match="which a dataset reads"):
        dataset_to_hdf([write("config.py", f"train = {output!r}"), output])
    with pytest.raises(ConfigError, match="exists and is no HDF file"):
        dataset_to_hdf([output, write("other.tsv", "a\tA\n")])


@pytest.mark.parametrize(("units", "count"), [("words", 3), ("characters", 10), ("subwords", 3)])
def test_a_built_vocabulary_opens_as_printed(write, tmp_path, capsys, units, count):
    table = write("pairs.tsv", "x\tlow lower\ny\tlow\n")
    build_vocabulary([table, "--column", "2", "--units", units, "-o", str(tmp_path / "vocabulary")])
    vocabulary = open_vocabulary(ast.literal_eval(capsys.readouterr().out.splitlines()[-1]))
    ids = vocabulary.encode("lower low")
    assert (len(ids), vocabulary.decode(ids), vocabulary.find("x")) == (count, "lower low", None)


@pytest.mark.parametrize("command", ["inspect_dataset.py", "dataset_to_hdf.py out", "build_vocabulary.py -o out"])
def test_a_script_gives_one_message_for_a_mistake(tmp_path, command):
    script, *words = command.split()
    done = subprocess.run(
        [sys.executable, TOOLS / script, "gone.tsv", *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "error: gone.tsv does not exist\n")
