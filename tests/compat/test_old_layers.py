import numpy as np
import pytest

from rnnframe.errors import ConfigError
from rnnframe.network import Mode
from tests.support.running import assert_close

CLASSES = """
import tensorflow as tf
from TFNetworkLayer import CopyLayer, _ConcatInputLayer, register_layer_class

class Projection(_ConcatInputLayer):
    layer_class = "old_projection"

    def __init__(self, n_out, gain=1.0, **kwargs):
        super().__init__(**kwargs)
        with self.var_creation_scope():
            weights = self.add_param(tf.get_variable("W", (self.input_data.dim, n_out)))
        self.output.placeholder = gain * tf.tensordot(self.input_data.placeholder, weights, 1)

class LeadingOnes(CopyLayer):
    layer_class = "old_leading_ones"

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.output.placeholder = tf.pad(self.output.placeholder, [(0, 0), (1, 0), (0, 0)], constant_values=1)
        self.output.size_placeholder[0] += 1
"""
REGISTERED = CLASSES + "register_layer_class(Projection); register_layer_class(LeadingOnes)"


def test_a_class_reads_its_joined_sources_and_learns_its_weights(configured):
    layer = {"class": "old_projection", "from": ["data", "data"], "n_out": 2, "gain": 3.0, "loss": "as_is"}
    run = configured(REGISTERED, f"network = {{'output': {layer}}}")
    outcome, grads = run.gradients()
    joined = np.concatenate([run.data, run.data], 2)
    assert_close(outcome.outputs["output"].values, 3 * joined @ run.params["output/W"])
    assert_close(grads["output/W"], 3 * joined.sum((0, 1))[:, None].repeat(2, 1))


def test_a_class_from_a_file_may_change_the_lengths(configured, tmp_path):
    (tmp_path / "extra.py").write_text(CLASSES)
    run = configured(
        "from TFNetworkLayer import auto_register_layer_classes",
        f"auto_register_layer_classes({str(tmp_path / 'extra.py')!r})",
        "network = {'output': {'class': 'old_leading_ones'}}",
    )
    output = run.outputs()["output"]
    assert output.lengths.tolist() == [7, 10, 5]
    assert_close(output.values, np.pad(run.data, [(0, 0), (1, 0), (0, 0)], constant_values=1))


def test_a_class_runs_in_the_steps_of_a_loop(configured):
    unit = {"output": {"class": "old_projection", "from": ["data:source", "prev:output"], "n_out": 2}}
    run = configured(REGISTERED, f"network = {{'output': {{'class': 'rec', 'unit': {unit}}}}}", eager=False)
    found, state = run.output(), np.zeros(2)
    for frame, values in zip(run.data[1], found[1], strict=True):
        state = np.concatenate([frame, state]) @ run.params["output/rec/output/W"]
        assert_close(values, state)


def test_an_option_that_the_class_lacks_is_named(configured):
    run = configured(REGISTERED, "network = {'output': {'class': 'old_projection', 'n_out': 2, 'gian': 2}}")
    with pytest.raises(ConfigError, match=r"(?s)layer 'output'.*Projection has no option 'gian'"):
        run.program(Mode.FORWARD)


def test_a_class_stays_with_the_config_that_registers_it(configured):
    configured(REGISTERED)
    with pytest.raises(ConfigError, match="unknown layer class 'old_projection'"):
        configured("network = {'output': {'class': 'old_projection', 'n_out': 2}}").program()
