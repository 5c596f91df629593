import numpy as np
import tensorflow as tf

from rnnframe import Model

random, normal = tf.random, tf.random.normal  # This is what `from tensorflow import random` binds.


def test_random_functions_that_were_imported_by_name_follow_the_seed():
    def in_full(source, **_):
        return tf.random.normal(tf.shape(source(0))) + tf.random.uniform([])

    def by_name(source, **_):
        return normal(tf.shape(source(0))) + random.uniform([])

    def drawn(code):
        model = Model({"output": {"class": "eval", "from": "data", "eval": code}}, {"data": {"dim": 2}}, eager=True)
        return model.forward({"data": (np.zeros((1, 3, 2)), np.array([3]))})["output"].values

    np.testing.assert_array_equal(drawn(by_name), drawn(in_full))
