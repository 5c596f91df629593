"""The classic spelling of `Data`, axis spellings, and templates from a class alone."""

import dataclasses

import numpy as np
import pytest

from rnnframe import ConfigError, Data, RecLayer, get_concat_sources_data_template
from rnnframe.core.registry import LAYERS
from rnnframe.tensor.axes import find_dims
from tests.support import families
from tests.support.registry import all_examples

FRAMES = Data(name="data", shape=(None, 6))


@pytest.mark.parametrize(
    ("keys", "batch_shape", "axes", "dim", "dtype"),
    [
        ({"dim": 3}, (None, None, 3), (0, 1, 2), 3, "float32"),
        ({"dim": 3, "sparse": True}, (None, None), (0, 1, None), 3, "int32"),
        ({"shape": (None, 4, 3), "dtype": "complex64"}, (None, None, 4, 3), (0, 1, 3), 3, "complex64"),
        ({"shape": (None, 3), "batch_dim_axis": 1, "time_dim_axis": 0}, (None, None, 3), (1, 0, 2), 3, "float32"),
        ({"shape": (3,), "dtype": np.int64}, (None, 3), (0, None, 1), 3, "int64"),
        ({"dim": 3, "time_dim_axis": None}, (None, 3), (0, None, 1), 3, "float32"),
        ({"shape": (), "batch_dim_axis": None}, (), (None, None, None), None, "float32"),
    ],
)
def test_the_classic_spelling(keys, batch_shape, axes, dim, dtype):
    data = Data(name="x", **keys)
    assert (data.batch_shape, data.dim, data.dtype) == (batch_shape, dim, dtype)
    assert (data.batch_dim_axis, data.time_dim_axis, data.feature_dim_axis) == axes
    assert data.shape == tuple(size for axis, size in enumerate(batch_shape) if axis != axes[0])


def test_time_major_data_with_a_tensor_and_lengths():
    import tensorflow as tf

    tensor, lengths = tf.reshape(tf.range(24.0), [4, 2, 3]), tf.constant([4, 1])
    keys = {"batch_dim_axis": 1, "time_dim_axis": 0, "placeholder": tensor, "size_placeholder": {0: lengths}}
    data = Data(name="x", shape=(None, 3), **keys)
    turned = data.copy_as_batch_major()
    assert (data.batch_dim_axis, turned.batch_dim_axis, turned.time_dim_axis) == (1, 0, 1)
    for each in (data, turned):
        assert each.time_dim_axis_excluding_batch == 0
        assert each.size_placeholder[0] is lengths and each.get_sequence_lengths() is lengths
        np.testing.assert_array_equal(each.get_placeholder_as_batch_major(), tensor.numpy().transpose(1, 0, 2))
    with pytest.raises(dataclasses.FrozenInstanceError):
        data.placeholder = None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "needs 'dim' or 'shape'"),
        ({"shape": (None, 3), "dim": 4}, "'dim' is 4, but the shape"),
        ({"dim": 3, "spares": True}, "Did you mean 'sparse'"),
        ({"dim": 3, "dtype": "flaot32"}, "Did you mean 'float32'"),
        ({"dim": 3, "time_dim_axis": 3}, "there is no axis 3"),
    ],
)
def test_a_template_that_contradicts_itself_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        Data(name="x", **keys)


@pytest.mark.parametrize(
    ("spelling", "axes"),
    [
        ("B", [0]),
        ("tf", [1, 3]),
        ("T?", [1]),
        ("spatial", [1, 2]),
        ("s:-1", [2]),
        ("spatial_except_time", [2]),
        ("static", [2, 3]),
        ("dyn:0", [1]),
        ("except_batch", [1, 2, 3]),
        ("except_time", [2, 3]),
        ("dim:4", [2]),
        ("stag:extern_data:grid", [1]),
        ([-1, "B"], [3, 0]),
    ],
)
def test_axis_spellings(spelling, axes):
    grid = Data(name="data:grid", shape=(None, 4, 3))
    assert [grid.axis(dim) for dim in find_dims(grid, spelling)] == axes


def test_concatenated_sources_broadcast_over_the_axes_that_one_lacks():
    joined = get_concat_sources_data_template([Data(name="vector", shape=(2,)), FRAMES])
    assert (joined.shape, joined.time) == ((None, 8), FRAMES.time)


def test_a_class_gives_its_template_without_a_network():
    linear = LAYERS["linear"].get_out_data_from_opts(name="x", sources=[FRAMES, FRAMES], n_out=4)
    assert (linear.shape, linear.time, linear.placeholder) == ((None, 4), FRAMES.time, None)
    labels = Data(name="labels", dim=5, sparse=True)
    assert LAYERS["softmax"].get_out_data_from_opts("x", [FRAMES], target=labels, loss="ctc").dim == 6
    assert RecLayer.get_out_data_from_opts("x", [FRAMES], unit="lstm", n_out=3).shape == (None, 3)
    unit = {"output": families.linear(["data:source", "prev:output"], 2)}
    assert RecLayer.get_out_data_from_opts("x", [FRAMES], unit=unit).dims[:2] == (FRAMES.time, FRAMES.batch_dim)


@pytest.mark.parametrize("example", [x for x in all_examples() if x.kind == "layer" and x.number == 0], ids=str)
def test_each_class_alone_gives_the_template_that_it_has_in_a_network(example):
    layer, options = example.plan.output_layers["output"], dict(example.network["output"])
    kind, sources = LAYERS[options.pop("class")], options.pop("from", [])

    def given(value):
        """A layer in place of its name."""
        if isinstance(value, list | tuple):
            return type(value)(map(given, value))
        is_name = isinstance(value, str) and (value.partition("/")[0] in example.network or value.startswith("data"))
        return layer.scope.resolve(value) if is_name else value

    sources = given(sources if isinstance(sources, list) else [sources])
    found = kind.get_out_data_from_opts("output", sources, **{key: given(value) for key, value in options.items()})
    assert str(found) == str(layer.output)
