"""Convolution, pooling, windows and upsampling against NumPy on each sequence alone."""

import numpy as np
import pytest

from rnnframe.errors import ConfigError
from tests.support.examples.shapes import layer, net
from tests.support.sequences import assert_each, model_for, normal, outputs_of

SEQUENCES = normal([9, 8, 7, 1], 4)


def windows(sequence, size, stride, padding, dilation=1, fill=0.0):
    span = (size - 1) * dilation + 1
    if padding == "same":
        total = max((-(-len(sequence) // stride) - 1) * stride + span - len(sequence), 0)
        sequence = np.pad(sequence, [(total // 2, total - total // 2), (0, 0)], constant_values=fill)
    found = [sequence[start : start + span : dilation] for start in range(0, len(sequence) - span + 1, stride)]
    return np.reshape(found, (-1, size, sequence.shape[1]))


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("size", "stride", "dilation", "groups"), [(5, 3, 1, 1), (2, 3, 1, 2), (4, 2, 1, 4), (3, 1, 2, 4), (12, 1, 1, 1)]
)
def test_conv(size, stride, dilation, groups, padding):
    options = {"filter_size": [size], "strides": stride, "dilation_rate": dilation, "groups": groups}
    model = model_for(net("conv", padding=padding, n_out=8, **options), SEQUENCES)
    kernel = model.params["output/W"].reshape(size, 4 // groups, groups, -1)
    framed = [windows(x, size, stride, padding, dilation).reshape(-1, size, groups, 4 // groups) for x in SEQUENCES]
    assert_each(outputs_of(model, SEQUENCES), [np.einsum("twgi,wigo->tgo", x, kernel).reshape(-1, 8) for x in framed])


@pytest.mark.parametrize(("mode", "reduce"), [("max", np.nanmax), ("avg", np.nanmean)])
@pytest.mark.parametrize(("size", "stride", "dilation"), [(2, 2, 1), (5, 3, 1), (3, 1, 2)])
def test_pool_counts_only_real_frames(mode, reduce, size, stride, dilation):
    network = net("pool", mode=mode, pool_size=[size], strides=stride, dilation_rate=dilation, padding="same")
    expected = [reduce(windows(x, size, stride, "same", dilation, np.nan), 1) for x in SEQUENCES]
    assert_each(outputs_of(model_for(network, SEQUENCES), SEQUENCES), expected)


@pytest.mark.parametrize("longest", [8, 9, 16])
def test_a_strided_front_end_does_not_see_how_far_it_is_padded(longest):
    conv = {"filter_size": [3], "strides": 2, "padding": "same", "n_out": 3, "with_bias": True, "bias_init": -9.0}
    below = {"first": layer("conv", **conv), "second": layer("conv", "first", **conv, forward_weights_init=0.1)}
    sequences = normal([7, longest], 4)
    model = model_for(net("pool", "second", below, mode="max", pool_size=[3], padding="same"), sequences)
    (alone,) = outputs_of(model, sequences[:1])
    assert (alone < 0).all()
    assert_each(outputs_of(model, sequences)[:1], [alone])


@pytest.mark.parametrize(("size", "stride", "padding"), [(5, 2, "same"), (3, 2, "valid"), (2, 3, "same")])
def test_transposed_conv(size, stride, padding):
    model = model_for(net("transposed_conv", filter_size=[size], strides=stride, padding=padding, n_out=2), SEQUENCES)
    kernel, overhang = model.params["output/W_native_transposed_conv"][:, 0], max(size - stride, 0)

    def spread(sequence):
        result = np.zeros((len(sequence) * stride + overhang, 2))
        for time, frame in enumerate(sequence):
            result[time * stride : time * stride + size] += kernel @ frame
        return result if padding == "valid" else result[overhang // 2 :][: len(sequence) * stride]

    assert_each(outputs_of(model, SEQUENCES), map(spread, SEQUENCES))


def test_linear_resize_stops_at_each_sequences_last_frame():
    model = model_for(net("resize", axis="T", factor=3, kind="linear"), SEQUENCES)
    expected = [[np.interp(np.arange(3 * len(x)) / 3, np.arange(len(x)), row) for row in x.T] for x in SEQUENCES]
    assert_each(outputs_of(model, SEQUENCES), map(np.transpose, expected))


@pytest.mark.parametrize("moved_out", [True, False])
def test_a_window_in_a_loop_sees_only_the_past(moved_out):
    unit = net("window", "data:source", window_size=5, window_right=0)
    values = np.arange(1, 9, dtype=np.float32)[:, None]
    changed = np.where(values == 6, -1, values)
    model = model_for(net("rec", unit=unit, optimize_move_layers_out=moved_out), [values])
    found = outputs_of(model, [values, changed, values[:2]])
    assert_each(found, [windows(np.pad(x, [(4, 0), (0, 0)]), 5, 1, "valid") for x in (values, changed, values[:2])])
    np.testing.assert_array_equal(found[0][:5], found[1][:5])


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (net("rec", unit=net("window", "data:source", window_size=3)), "sees only the past"),
        (net("window", window_size=3, window_left=2, window_right=2), "add up to 2"),
        (net("conv", filter_size=[3, 3], padding="same", n_out=2), "expected 2 axes"),
        (net("conv", filter_size=[3], padding="same", n_out=6, groups=3), "divide 4 inputs"),
        (net("conv", filter_size=[3], padding="same", n_out=2, strides=[1, 2]), "'strides' for each of 1"),
        (net("pool", mode="max", pool_size=[2], dilation_rate=2), "either 'strides' or"),
    ],
)
def test_mistakes(network, message):
    with pytest.raises(ConfigError, match=message):
        outputs_of(model_for(network, SEQUENCES), SEQUENCES)


@pytest.mark.parametrize("order", [["T", "B", "F"], ["B", "F", "T"]])
def test_conv_reads_an_input_in_any_order_of_axes(order):
    sequences, conv = normal([4, 6], 3), {"class": "conv", "filter_size": [3], "padding": "same", "n_out": 2}
    turned = {"turned": {"class": "transpose", "perm": order}, "output": conv | {"from": "turned"}}
    found, expected = (outputs_of(model_for(x, sequences), sequences) for x in (turned, {"output": conv}))
    assert_each(found, expected)


def test_transposed_conv_has_no_gradient_from_a_batch_without_frames():
    network = {"none": layer("slice", axis="T", slice_start=3)}
    network |= net("transposed_conv", "none", filter_size=[3], strides=2, padding="valid", n_out=2, loss="as_is")
    grads = model_for(network, SEQUENCES).gradients({"data": np.ones((1, 3, 4))}).grads
    assert not grads["output/W_native_transposed_conv"].any()
