import numpy as np
import pytest

from rnnframe.compat import load_config
from rnnframe.core.params import Param
from rnnframe.engine.checkpoints.weights import carried_over
from rnnframe.engine.config.pretrain import Pretraining
from rnnframe.engine.experiment import Experiment
from rnnframe.errors import ConfigError
from rnnframe.network import Mode
from tests.support.runs import assert_same_weights

GROWING = """
def grow(idx, net_dict):
    if idx == 0:
        net_dict["hidden"]["n_out"] = 2
        return net_dict | {"#config": {"max_seqs": 13, "learning_rate": 0.25}, "#repetition": 2}

pretrain = {"construction_algo": grow, "copy_param_mode": "subset"}
learning_rate, num_epochs = 0, 3
"""


def test_a_network_grows_and_keeps_what_it_has_learnt(frames):
    project = frames(GROWING)
    project.run(num_epochs=2)
    project.run()
    small, large, history = project.weights(2), project.weights(3), project.history()
    np.testing.assert_array_equal(large["hidden/W"][:, :2], small["hidden/W"])
    np.testing.assert_array_equal(large["output/W"][:2], small["output/W"])
    assert large["hidden/W"][:, 2:].all()
    assert [(each.rate, each.entries[":meta:epoch_num_train_steps"]) for each in history.values()] == [
        (0.25, 1),
        (0.25, 1),
        (0, 5),
    ]
    assert f"dev_score {history[1].scores['dev_score']:.4f}" in project.run(task="eval", load_epoch=1).out


def test_a_new_network_with_the_same_parameters_keeps_its_optimizer(frames):
    fixed, renewed = (
        frames(name="fixed"),
        frames("get_network = lambda epoch: network | {f'unused{epoch}': network['hidden']}"),
    )
    fixed.run()
    assert "epoch 2 has a new network" in renewed.run().out
    assert_same_weights(renewed.weights(2), fixed.weights(2))


def test_get_network_and_values_by_epoch(frames):
    project = frames(
        """
from rnnframe.engine.config.pretrain import WrapEpochValue
network["hidden"]["n_out"] = WrapEpochValue(lambda epoch: epoch + 1)
def get_network(epoch, **kwargs):
    return network if epoch < 3 else None
num_epochs = 4
"""
    )
    experiment = Experiment(load_config(project.config))
    assert [experiment.stage(n).network.plan(Mode.TRAIN).params["hidden/b"].shape for n in (1, 2)] == [(2,), (3,)]
    assert experiment.final_plan().params["hidden/b"].shape == (5,)


def test_default_pretraining_adds_one_level_at_a_time():
    network = {"a": {"from": "data"}, "b": {"from": "a"}, "c": {"from": "b"}, "output": {"from": "c"}}
    epochs = Pretraining({"repetitions": [2, 1]}).epochs(network)
    assert [(list(each), each["output"]["from"]) for each in epochs] == [
        (["a", "output"], ["a"]),
        (["a", "output"], ["a"]),
        (["a", "b", "output"], ["b"]),
        (["a", "b", "c", "output"], "c"),
    ]


def test_a_construction_that_never_ends_is_refused():
    with pytest.raises(ConfigError, match="must return None after the last"):
        Pretraining({"construction_algo": lambda idx, net_dict: net_dict}).epochs({"output": {}})


@pytest.mark.parametrize(
    ("mode", "wanted"),
    [("subset", {"gates": [1, 2, 0, 3, 4, 0], "same": [5]}), ("ifpossible", {"same": [5]}), ("reset", {})],
)
def test_copy_modes_respect_blocks_such_as_gates(mode, wanted):
    def params(width):
        gates = Param("gates", (2 * width,), lambda shape, _: np.zeros(shape), parts=((width, width),))
        return {"gates": gates, "same": Param("same", (1,), gates.initializer)}

    kept = carried_over({"gates": np.arange(1, 5), "same": np.array([5])}, params(2), params(3), mode, 0)
    assert {name: value.tolist() for name, value in kept.items()} == wanted
