import numpy as np
import pytest
import tensorflow as tf

from rnnframe.kernels.matrix import Matrix
from rnnframe.kernels.policy import DevicePolicy


@pytest.mark.parametrize(("rows", "transposed", "with_bias"), [(5, False, True), (1, True, False), (0, True, True)])
def test_a_split_product_has_the_value_and_the_gradients_of_the_whole(monkeypatch, rows, transposed, with_bias):
    monkeypatch.setattr("rnnframe.kernels.policy.WORTH_SPLITTING", 1)
    random = np.random.default_rng(0)
    x, weights, bias, upstream = (random.normal(size=s).astype("float32") for s in ((rows, 3), (3, 4), 4, (rows, 4)))
    inputs = tf.constant(x)
    matrix = Matrix(
        tf.constant(weights.T if transposed else weights), tf.constant(bias) if with_bias else None, transposed
    )
    with tf.GradientTape() as tape:
        tape.watch([inputs, *matrix.trained])
        result = matrix.with_policy(DevicePolicy(splits_products=True))(inputs)
    found = [result, *tape.gradient(result, [inputs, *matrix.trained], tf.constant(upstream))]
    of_weights = upstream.T @ x if transposed else x.T @ upstream
    expected = [x @ weights + bias * with_bias, upstream @ weights.T, of_weights, *[upstream.sum(0)] * with_bias]
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-5)
