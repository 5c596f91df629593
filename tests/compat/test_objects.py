"""The objects that config code touches."""

import numpy as np
import pytest

from rnnframe.errors import ConfigError
from rnnframe.network import Mode
from tests.support.running import assert_close


def test_the_config_object_reads_the_command_line(configured):
    lines = "found = config.int('n', 1), config.float('x', 0), config.bool('on', False), config.value('s', '')"
    variables = configured(lines, "has = config.has('n'), config.has('m')", n="3", x="2", on="yes", s="07").variables
    assert (variables["found"], variables["has"]) == ((3, 2.0, True, "07"), (True, False))
    with pytest.raises(ConfigError, match="'n' must be an integer, not 'many'"):
        configured(lines, n="many")


def test_data_has_its_classic_attributes_in_the_order_of_a_recurrent_layer(configured):
    run = configured("""
        seen = {}
        def look(source, **_):
            data = source(0, as_data=True)
            seen.update(
                axes=(data.batch_dim_axis, data.time_dim_axis, data.feature_dim_axis, data.get_dynamic_axes()),
                sizes=(data.shape, data.dim, data.batch_ndim, data.is_batch_major, data.copy_as_batch_major().is_batch_major),
                counts=(int(data.get_batch_dim()), int(data.time_dimension())),
                shapes=(data.placeholder.shape, data.get_placeholder_as_batch_major().shape, data.get_sequence_mask().shape),
                lengths=[list(x) for x in (data.get_sequence_lengths(), data.get_dynamic_size(0), data.size_placeholder[0])],
            )
            return data.placeholder
        network = {"lstm": {"class": "rec", "unit": "lstm", "n_out": 2}, "output": {"class": "eval", "from": "lstm", "eval": look}}
    """)  # noqa: E501
    outputs = run.outputs(layers=["lstm", "output"])
    assert_close(outputs["output"].values, outputs["lstm"].values)
    assert run.variables["seen"] == {
        "axes": (1, 0, 2, [0]),
        "sizes": ((None, 2), 2, 3, False, True),
        "counts": (3, 9),
        "shapes": ((9, 3, 2), (3, 9, 2), (9, 3)),
        "lengths": [[6, 9, 4]] * 3,
    }


def test_the_network_knows_the_step_and_the_config(configured):
    expression = "source(0) * tf.to_float(self.network.global_train_step) * self.network._config.typed_dict['gain']"
    run = configured("gain = 2.0", f"network = {{'output': {{'class': 'eval', 'eval': {expression!r}}}}}")
    assert_close(run.output(Mode.TRAIN, step=5), run.data * 10)


def test_asking_for_more_of_the_network_names_the_layer_and_what_there_is(configured):
    run = configured("network = {'output': {'class': 'eval', 'eval': 'self.network.get_confg()'}}")
    with pytest.raises(ConfigError, match=r"(?s)layer 'output'.*Did you mean 'get_config'"):
        run.output()


def test_a_function_gives_the_out_type(configured):
    run = configured("""
        from TFUtil import Data
        def per_sequence(sources, **_):
            return Data(name="sum", shape=(sources[0].output.dim,), time_dim_axis=None)
        network = {"output": {"class": "eval", "eval": "tf.reduce_sum(source(0), 1)", "out_type": per_sequence}}
    """)
    assert_close(run.output(), run.data.sum(1))


def test_a_dimension_tag_needs_no_dimension_and_ties_two_inputs(configured):
    run = configured("""
        from TFUtil import DimensionTag
        time = DimensionTag(kind=DimensionTag.Types.Spatial, description="frames")
        extern_data = {key: {"dim": 6, "same_dim_tags_as": {"t": time}} for key in ("data", "other")}
        network = {"output": {"class": "reduce", "from": "data:other", "mode": "sum", "axis": "stag:frames"}}
    """)
    assert run.program().plan.inputs["other"].time == run.variables["time"]
    assert_close(run.output(), np.nansum(run.batch["other"][0], 1))


def test_a_value_by_epoch_in_the_net_dict(configured):
    lines = """
        from Pretrain import WrapEpochValue
        network = {"output": {"class": "linear", "activation": None, "n_out": WrapEpochValue(lambda epoch: epoch + 1)}}
    """
    assert configured(lines, num_epochs=4).output().shape[-1] == 5


def test_a_map_of_reused_parameters(configured):
    run = configured("""
        import tensorflow as tf
        transposed = {"reuse_layer": "hidden", "custom": lambda reuse_layer, **_: tf.transpose(reuse_layer.params["W"])}
        network = {
            "hidden": {"class": "linear", "n_out": 2, "activation": None, "with_bias": False},
            "output": {"class": "linear", "from": "hidden", "n_out": 6, "activation": None},
        }
        network["output"]["reuse_params"] = {"map": {"W": transposed, "b": None}}
    """)
    found, weights = run.output(), run.params["hidden/W"]
    assert run.params.keys() == {"hidden/W", "output/b"}
    assert_close(found[1], (run.data @ weights @ weights.T + run.params["output/b"])[1])


def test_code_in_a_loop_that_asks_for_the_time_axis_gets_the_whole_sequence(configured):
    run = configured("""
        import tensorflow as tf
        def backwards(source, **_):
            data = source(0, as_data=True)
            return tf.reverse_sequence(data.placeholder, data.get_sequence_lengths(), data.time_dim_axis)
        step = {
            "reversed": {"class": "eval", "from": "data:source", "eval": backwards},
            "output": {"class": "combine", "kind": "add", "from": ["reversed", "prev:output"]},
        }
        network = {"output": {"class": "rec", "unit": step}}
    """)
    found = run.output()
    for row, length in enumerate(run.batch["data"][1]):
        assert_close(found[row, :length], run.data[row, :length][::-1].cumsum(0))


def test_such_code_still_runs_step_by_step_where_it_is_fed_back(configured):
    halve = "source(0) / (2 if source(0, as_data=True).time_dim_axis is None else 0)"
    step = {
        "half": {"class": "eval", "from": "prev:output", "eval": halve},
        "output": {"class": "combine", "kind": "add", "from": ["data:source", "half"]},
    }
    run = configured(f"network = {{'output': {{'class': 'rec', 'unit': {step}}}}}")
    assert_close(run.output()[:, 1], run.data[:, 1] + run.data[:, 0] / 2)


def test_a_full_sum_loss_in_a_loop_is_that_of_the_whole_sequences(configured):
    run = configured("""
        from extern.HawkAaronWarpTransducer import rnnt_loss
        from TFUtil import Data
        def full_sum(source, **_):
            scores, labels, frames = (source(i, as_data=True, auto_convert=False) for i in range(3))
            lengths = frames.get_sequence_lengths(), labels.get_sequence_lengths()
            return rnnt_loss(scores.get_placeholder_as_batch_major(), labels.placeholder, *lengths, blank_label=4)
        step = {
            "joint": {"class": "linear", "from": ["data:source", "base:lm"], "n_out": 5, "activation": "log_softmax"},
            "loss": {"class": "eval", "from": ["joint", "base:data:classes", "base:data"], "eval": full_sum},
            "output": {"class": "copy", "from": "data:source"},
        }
        step["loss"].update(loss="as_is", out_type=lambda **_: Data(name="loss", shape=()))
        network = {
            "history": {"class": "prefix_in_time", "from": "data:classes", "prefix": 0},
            "lm": {"class": "linear", "from": "history", "n_out": 2, "activation": None, "with_bias": False},
            "output": {"class": "rec", "from": "data", "unit": step},
        }
    """)
    outcome, grads = run.gradients()
    weights, bias, expected = run.params["output/rec/joint/W"], run.params["output/rec/joint/b"], 0
    for frames, length, labels, count in zip(run.data, run.batch["data"][1], *run.batch["classes"], strict=True):
        history = run.params["lm/W"][[0, *labels[:count]]]
        logits = (frames[:length] @ weights[:6])[:, None] + history @ weights[6:] + bias
        scores = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
        reach = np.full((length + 1, count + 1), -np.inf)
        reach[0, 0] = 0
        for t, u in np.ndindex(length, count + 1):
            if u:
                reach[t, u] = np.logaddexp(reach[t, u], reach[t, u - 1] + scores[t, u - 1, labels[u - 1]])
            reach[t + 1, u] = reach[t, u] + scores[t, u, 4]
        expected -= reach[length, count]
    assert_close(outcome.losses["output/loss"], expected)
    assert grads["lm/W"].any()
