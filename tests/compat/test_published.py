"""What published configs rely on. The expected names are those that RETURNN writes."""

import pytest

from rnnframe.network import Mode
from tests.support.runs import Project

CLASSIC = """
use_tensorflow = multiprocessing = update_on_device = True
device, cache_size, window, truncation = "gpu", "0", 1, -1
num_inputs, num_outputs = 3, 4
train = dev = {"class": "ExternSprintDataset", "sprintTrainerExecPath": "nn-trainer", "sprintConfigStr": ""}
network = {
    "hidden": {"class": "hidden", "activation": "relu", "n_out": 2},
    "output": {"class": "softmax", "from": ["hidden"], "loss": "ce"},
    "unused": {"class": "fast_bw", "from": "output", "align_target": "sprint"},
}
adam = True
"""


@pytest.mark.parametrize(
    ("name", "folder"), [("a-b", "a__b"), ("a:b c", "a__b__c"), ("a(b)", "a__b__"), ("a.b", "a.b"), ("_a", ".95.a")]
)
def test_checkpoints_spell_a_layers_name_as_a_scope(configured, name, folder):
    run = configured(f"network = {{{name!r}: {{'class': 'variable', 'shape': [2]}}}}")
    assert list(run.program(layers=[name]).plan.params) == [f"{folder}/{name}"]


def test_layers_of_an_extra_search_share_the_parameters_however_they_are_referred_to(configured):
    run = configured("""
        layer = {"class": "linear", "n_out": 2, "activation": None, "with_bias": False}
        network = {
            "output": layer,
            "extra.search:output": layer,
            "extra.search:score": {"class": "copy", "from": "extra.search:output", "loss": "as_is"},
        }
    """)
    assert list(run.program(Mode.TRAIN).plan.params) == ["output/W"]


def test_a_classic_config_is_checked_on_the_cpu_though_it_mentions_rasr(tmp_path):
    import tensorflow as tf

    output = Project(tmp_path, CLASSIC).run(task="check")
    assert "the network works, but the task 'train' will refuse 'train' and 'dev'" in output.out
    assert ("using the CPU" in output.err) == (not tf.config.list_physical_devices("GPU"))
    assert len([line for line in output.err.splitlines() if "RASR" not in line]) <= 1


@pytest.mark.parametrize(
    ("line", "task", "message"),
    [
        ("", "train", "it needs the RASR toolkit; dump it to HDF where it does run, then pass ++train"),
        ("network['output']['loss'] = 'sprint'", "check", "loss 'sprint' is not supported: it needs the external RASR"),
        ("network['unused']['loss'] = 'as_is'", "check", "the loss 'ctc' gives a full sum without it"),
        ("window = 5", "check", "setting 'window' is not supported: use a `window` layer"),
    ],
)
def test_what_cannot_work_says_so_when_it_is_used(tmp_path, line, task, message):
    assert message in Project(tmp_path, CLASSIC, line).error(task=task)


def test_a_masked_unit_that_reads_the_loop_does_without_its_shortcut(configured):
    lines = """
        flags = {"class": "eval", "from": "data:source", "eval": "source(0)[:, 0] > 0"}
        unit = {"class": "linear", "from": ["data", "doubled"], "n_out": 2, "activation": None}
        step = {
            "flags": flags | {"out_type": {"shape": (), "dtype": "bool"}},
            "doubled": {"class": "eval", "from": "data:source", "eval": "2 * source(0)"},
            "output": {"class": "masked_computation", "from": "data:source", "mask": "flags", "unit": unit},
        }
        network = {"output": {"class": "rec", "unit": step}}
    """
    shortcut = configured(lines, "step['output']['masked_from'] = 'base:data'")
    assert (shortcut.output() == configured(lines).output()).all()


def test_a_masked_unit_needs_no_embedding_for_the_label_that_it_skips(configured):
    run = configured("""
        unit = {"class": "linear", "n_out": 2, "activation": None, "with_bias": False}
        step = {
            "emits": {"class": "compare", "from": "data:source", "value": 3, "kind": "not_equal"},
            "label": {"class": "reinterpret_data", "from": "data:source", "set_sparse_dim": 3},
            "output": {"class": "masked_computation", "from": "label", "mask": "emits", "unit": unit},
        }
        network = {"output": {"class": "rec", "from": "data:classes", "unit": step}}
    """)
    run.batch = {"classes": ([[1, 3, 2]], [3])}
    assert (run.output()[0] == run.params["output/rec/output/W"][[1, 1, 2]]).all()
