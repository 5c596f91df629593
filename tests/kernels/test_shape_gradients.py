import numpy as np
import tensorflow as tf

from rnnframe.kernels.shape_gradients import gradients_from_shapes
from tests.support.running import assert_close


def step(state):
    rows = tf.shape(state)[0]
    tiled = tf.slice(tf.tile(state, [rows, 2]), [rows - 2, 1], [rows, 2])
    spread = tf.broadcast_to(state[:, :1], [rows - 1, rows, 2])
    summed = tf.tensordot(tf.reshape(spread, [-1, rows, 2]), tf.ones([rows - 1]), [[0], [0]])
    kernel = tf.reshape(tf.range(6.0) / 10, [1, 3, 2, 1])
    dilated = tf.nn.depthwise_conv2d(state[None, None], kernel, [1, 1, 1, 1], "SAME", dilations=[1, 2])[0, 0]
    return tf.sin(tf.reshape(tiled * summed + dilated, [-1, 2]))


def test_a_compiled_backward_loop_gives_the_gradients_of_tensorflow():
    def body(index, state):
        with gradients_from_shapes():
            return index + 1, step(state)

    def gradient(start):
        with tf.GradientTape() as tape:
            tape.watch(start)
            end = tf.while_loop(lambda index, _: index < 2, body, (0, start), maximum_iterations=2)[1]
        return tape.gradient(end, start)

    start = tf.constant(np.random.default_rng(0).normal(size=(3, 2)), tf.float32)
    compiled = tf.function(gradient, [tf.TensorSpec([None, 2])], autograph=False, jit_compile=True)
    assert_close(compiled(start), gradient(start))
