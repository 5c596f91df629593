"""`++task check` on configs that build another network for each task."""

import pytest

from tests.support.runs import Project

BY_TASK = """
task = "train"
assert task in ("train", "search")
eager = True
num_outputs = {"data": (3, 2), "classes": (4, 1)}

def get_network(epoch):
    step = {
        "probs": {"class": "softmax", "from": "data:source", "n_out": 4},
        "output": {"class": "choice", "from": "probs", "beam_size": 2, **(searching if task == "search" else {})},
    }
    if task == "train":
        step["probs"].update(loss="ce", target="classes")
        step["output"]["target"] = "classes"
    return {"output": {"class": "rec", "from": "data", "unit": step}}

searching = {}
"""


def test_each_part_sees_its_own_task(tmp_path):
    output = Project(tmp_path, BY_TASK).run(task="check").out
    assert "one training step" in output
    assert "one search" in output


def test_a_mistake_in_the_network_for_search_is_found(tmp_path):
    assert "Did you mean 'beam_size'" in Project(tmp_path, BY_TASK, "searching = {'beam_sise': 2}").error(task="check")


@pytest.mark.parametrize(
    ("call", "reason"), [("OpCodeCompiler()", "would compile C++"), ("Vocabulary('missing.vocab')", "missing.vocab")]
)
def test_a_search_that_lacks_something_fails_only_a_config_for_search(tmp_path, call, reason):
    lines = f"from TFUtil import OpCodeCompiler, Vocabulary\nsearching = {{'custom_score_combine': lambda **_: {call}}}"
    output = Project(tmp_path, BY_TASK, lines).run(task="check")
    assert "the config works, apart from the search" in output.out
    assert reason in output.err
    assert reason in Project(tmp_path, BY_TASK, lines, "task = 'search'").run(1, task="check").err


def test_code_that_fails_only_on_real_sizes_gets_one_message(tmp_path):
    lines = """
num_outputs = {"data": (3, 2)}
network = {"output": {"class": "eval", "eval": "tf.squeeze(source(0), 1)", "out_type": {"shape": (3,)}}}
"""
    assert "layer 'output': its 'eval' raised InvalidArgumentError" in Project(tmp_path, lines).run(1, task="check").err
