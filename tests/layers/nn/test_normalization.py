import numpy as np
import pytest

from rnnframe.errors import ConfigError
from tests.support.examples.shapes import layer, net
from tests.support.running import Runner, assert_close, make_batch
from tests.support.sequences import assert_each, model_for, normal, numeric_gradient, outputs_of, padded

SEQUENCES = normal([3, 30], 4)


def standardized(values, axis, epsilon=1e-6):
    return (values - values.mean(axis, keepdims=True)) / np.sqrt(values.var(axis, keepdims=True) + epsilon)


def test_layer_norm_has_the_gradient_of_its_formula():
    params = {"in/W": normal([4], 5)[0], "in/b": np.ones(5), "norm/scale": np.arange(5.0), "norm/bias": -np.ones(5)}
    below = {"in": layer("linear", n_out=5), "norm": layer("layer_norm", "in")}
    model = model_for(net("activation", "norm", below, activation="sin", loss="as_is"), SEQUENCES, params)

    def loss(p):
        normal_form = standardized(np.concatenate(SEQUENCES) @ p["in/W"] + p["in/b"], -1)
        return np.sin(normal_form * p["norm/scale"] + p["norm/bias"]).sum()

    step = model.gradients({"data": padded(SEQUENCES)})
    assert step.objective == pytest.approx(loss(params), 1e-4)
    for name, value in params.items():
        assert_each([step.grads[name]], [numeric_gradient(lambda x, name=name: loss(params | {name: x}), value)], 1e-3)


@pytest.mark.parametrize(("axes", "numbers"), [("T", 0), ("TF", (0, 1))])
def test_norm_over_time_leaves_padding_out(axes, numbers):
    shifted = {"shifted": layer("eval", eval="tf.where(source(0) == 0, 1e6, source(0))")}
    model = model_for(net("norm", "shifted", shifted, axes=axes), SEQUENCES)
    assert_each(outputs_of(model, SEQUENCES), [standardized(x, numbers) for x in SEQUENCES], 1e-5)


def test_batch_norm_trains_on_the_batch_and_then_uses_its_averages():
    model = model_for(net("batch_norm", momentum=0.25, loss="as_is"), SEQUENCES, behavior_version=12)
    frames = np.concatenate(SEQUENCES)
    trained = model.gradients({"data": padded(SEQUENCES)}, ["output"]).outputs["output"].values
    assert_each([trained[1]], [standardized(frames, 0, 1e-3)[3:]])
    mean, variance = frames.mean(0) / 4, 0.75 + frames.var(0) / 4
    assert_each([model.params[f"output/batch_norm/v2_{name}"] for name in ("mean", "variance")], [mean, variance])
    assert_each(outputs_of(model, SEQUENCES), [(x - mean) / np.sqrt(variance + 1e-3) for x in SEQUENCES])


def test_legacy_batch_norm_mixes_the_batch_in_outside_training():
    model = model_for(net("linear", n_out=4, forward_weights_init=np.eye(4), batch_norm=True), SEQUENCES)
    frames = np.concatenate(SEQUENCES)
    expected = [(x - 0.99 * frames.mean(0)) / np.sqrt(0.01 + 0.99 * frames.var(0) + 1e-3) for x in SEQUENCES]
    assert_each(outputs_of(model, SEQUENCES), expected)
    np.testing.assert_array_equal(model.params["output/batch_norm/output_output_output_mean"], np.zeros((1, 1, 4)))


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (net("rec", unit=net("batch_norm", "prev:output", n_out=2)), "can apply stored statistics"),
        (net("batch_norm", axes="T"), "name the features"),
        (net("norm", axes="F", param_shape="T"), "fixed size"),
    ],
)
def test_mistakes(network, message):
    with pytest.raises(ConfigError, match=message):
        outputs_of(model_for(network, SEQUENCES), SEQUENCES)


def test_batch_norm_in_a_loop_takes_the_statistics_of_all_steps():
    options = {"param_version": 2, "use_shift": False, "use_std": False}
    network = {
        "output": layer("batch_norm", **options),
        "steps": layer("rec", unit=net("batch_norm", "data:source", **options)),
    }
    found = Runner(network, layers=list(network), eager=True).outputs(make_batch())
    assert_close(found["steps"].values, found["output"].values)
