"""The counter of a loop's costs on a GPU, on loops whose costs can be read off."""

import pytest
import tensorflow as tf

from tests.support.gpu_costs import costs_outside_loops, lists_kernels, loop_costs

pytestmark = lists_kernels
VECTOR = tf.TensorSpec([None])


def traced(function):
    return tf.function(function, autograph=False).get_concrete_function(VECTOR)


def looped(step, x, condition=lambda index, x: index < 5):
    invariants = tf.TensorShape([]), VECTOR.shape
    return tf.while_loop(condition, lambda index, x: (index + 1, step(index, x)), (0, x), invariants)[1]


def counts(costs):
    return tuple(map(len, (costs.to_host, costs.uploads, costs.without_kernel, costs.waiting, costs.launched)))


def largest(x):
    return tf.argmax(x, output_type=tf.int32)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda index, x: tf.tanh(x) * 2.0, (0, 0, 0, 0, 2)),
        (lambda index, x: x[: index + 1], (0, 0, 0, 0, 1)),
        (lambda index, x: x * tf.cast(index, tf.float32) + tf.cast(index, tf.float32), (0, 1, 0, 0, 4)),
        (lambda index, x: x[: largest(x) + 1], (1, 0, 0, 0, 2)),
        (lambda index, x: tf.gather(x, tf.where(x > 0)[:, 0]), (0, 0, 0, 1, 4)),
        (lambda index, x: tf.strings.to_number(tf.as_string(x)), (1, 1, 2, 0, 0)),
        (lambda index, x: [x[: largest(x)], tf.tanh(x) + tf.exp(tf.ones([]))][1], (0, 0, 0, 0, 2)),
        (lambda index, x: tf.cond(index > 2, lambda: -x, lambda: x), (0, 0, 0, 0, 1)),
        (lambda index, x: tf.cond(x[0] > 2, lambda: -x, lambda: x), (1, 0, 0, 0, 3)),
        (lambda index, x: tf.function(lambda y: y[: largest(y)], autograph=False)(x), (1, 0, 0, 0, 2)),
    ],
)
def test_copies_to_the_host_uploads_missing_kernels_waits_and_launches(step, expected):
    (costs,) = loop_costs(traced(lambda x: looped(step, x)))
    assert counts(costs) == expected


def test_a_condition_on_the_device_is_copied_to_the_host():
    (costs,) = loop_costs(traced(lambda x: looped(lambda _, x: x, x, lambda _, x: x[0] > 0)))
    assert [copy.split()[-1] for copy in costs.to_host] == ["condition"]


def test_an_inner_loop_and_what_lies_outside_are_counted_apart():
    function = traced(lambda x: tf.exp(looped(lambda _, x: tf.tanh(looped(lambda _, y: -y, x)), x)))
    assert [costs.launched for costs in loop_costs(function)] == [["Tanh"], ["Neg"]]
    assert costs_outside_loops(function).launched == ["Exp"]


def test_the_shapes_that_a_forward_loop_saves_travel_to_the_device_and_back():
    forward, backward = loop_costs(traced(lambda x: tf.gradients(looped(lambda _, x: tf.reshape(x, [1, -1])[0], x), x)))
    assert (len(forward.uploads), len(forward.to_host), len(backward.to_host)) == (1, 0, 1)
