import numpy as np
import pytest
import tensorflow as tf

from rnnframe import ConfigError, Data, Dim
from rnnframe.core.state import StateStore
from rnnframe.tensor import BATCH
from rnnframe.tensor.rows import Rows

TIME, FEATURES = Dim.spatial("time"), Dim.feature("features", 2)


@pytest.fixture
def store():
    rows = Rows(3)
    encoder = Data.of([BATCH, TIME], placeholder=tf.zeros([3, 5]), lengths={TIME: tf.constant([5, 1, 2])}, rows=rows)
    return StateStore(rows, [encoder])


def test_without_a_shape_a_scalar_has_no_batch_axis_and_anything_else_is_batch_major(store):
    assert store.create_state_var("step", 7).numpy() == 7
    assert store.create_state_var("vector", tf.ones([3, 4])).shape == (3, 4)
    step, vector = (state.template for state in store.state_vars.values())
    assert (step.batch_shape, step.batch_dim_axis, step.dtype) == ((), None, "int32")
    assert (vector.batch_shape, vector.batch_dim_axis, vector.dtype) == ((None, 4), 0, "float32")


def test_an_initial_value_of_size_one_is_broadcast_along_a_dynamic_axis(store):
    template = Data.of([BATCH, TIME, FEATURES])
    value = store.create_state_var("weights", tf.constant([[[1.0, 2.0]]]), data_shape=template)
    np.testing.assert_array_equal(value, np.broadcast_to([1, 2], (3, 5, 2)))
    assert store.state_vars["weights"].initial.get_sequence_lengths().numpy().tolist() == [5, 1, 2]


def test_a_shape_alone_gives_zeros_with_derived_lengths(store):
    halved = TIME.resized((TIME.size + 1) // 2, "pool")
    np.testing.assert_array_equal(store.create_state_var("x", data_shape=Data.of([BATCH, halved])), np.zeros((3, 3)))
    assert store.state_vars["x"].initial.get_sequence_lengths().numpy().tolist() == [3, 1, 1]


def test_reading_gives_the_current_value_until_the_next_step(store):
    store.create_state_var("x", 1.0)
    state = store.state_vars["x"]
    state.set_final_value(state.read() + 1)
    assert state.read().numpy() == 1
    state.begin_step(state.end_step())
    assert state.read().numpy() == 2
    with pytest.raises(ConfigError, match="'x' was not set"):
        state.end_step()
    with pytest.raises(ConfigError, match=r"'x' is \[\], but was set to \(2,\)"):
        state.set_final_value(tf.zeros([2]))
