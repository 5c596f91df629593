"""What `tools/benchmark.py` does without a peer: its models, its corpora as a peer reads them, and its table."""

import importlib
from pathlib import Path

import numpy as np
import pytest

from rnnframe import Model
from rnnframe.datasets import open_dataset


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "tools")
    for variable in ("BENCHMARK_MODEL", "BENCHMARK_DATA"):  # The tool sets them, and this has them restored.
        monkeypatch.setenv(variable, "")
    return lambda name: importlib.import_module(f"benchmarks.{name}")


@pytest.mark.parametrize("name", ["small_attention", "large_attention", "transformer", "blstm_ctc"])
def test_a_peer_reads_the_corpus_that_our_model_reads(name, tool, tmp_path):
    corpora = tool("corpora")
    corpora.write_corpora(tmp_path, corpora.config_of(name), 1, 1)
    config = corpora.config_of(name)
    theirs, ours = tool("peer_basics").read_corpus(config["train"]), open_dataset(tmp_path / "train.hdf")
    assert len(theirs) == len(ours) == config["max_seqs"]
    for number, pair in enumerate(theirs.values()):
        np.testing.assert_equal(pair, [ours.sequence(number)[key] for key in ("data", "classes")])
    model = Model(config["network"], config["extern_data"], behavior_version=config["behavior_version"])
    assert len(model._stage.plans()) == 3


def test_the_table_has_medians_of_each_runs_ratios_to_the_nearest_rnnframe(tool):
    def run(*seconds):
        texts = (["a b", "c"], ["a b", "d"], ["e", "e"], ["e", "e"])
        programs = zip(("rnnframe", "peer", "rnnframe reduced", "peer int8"), seconds, texts, strict=True)
        return {program: {"search, s": time, "hypotheses": found} for program, time, found in programs}

    table = tool("report").table_of("model", [run(1, 4, 1, 3), run(2, 2, 1, 5), run(10, 30, 4, 4)])
    assert list(zip(*(column.cells for column in table.columns), strict=True)) == [
        ("search, s", "2.0", "4.0 (3.00)", "1.0 (0.50)", "4.0 (3.00)"),
        ("words in a hypothesis", "1.5", "1.5", "1.0", "1.0"),
        ("distinct hypotheses, %", "100.0", "100.0", "50.0", "50.0"),
        ("same hypotheses, %", "", "50.0", "0.0", "100.0"),
    ]
