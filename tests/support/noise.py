"""An ordinary module that draws random numbers, for an `eval` layer in another module to call."""

import tensorflow as tf


def uniform_like(x):
    return tf.random.uniform(tf.shape(x))
