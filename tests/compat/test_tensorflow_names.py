import numpy as np
import pytest

from rnnframe.errors import ConfigError
from rnnframe.network import Mode
from tests.support.running import assert_close, assert_same

AUGMENTED = """
    import tensorflow as tf

    def blank_frames(x):
        def blank_one(count, x):
            place = tf.random_uniform([tf.shape(x)[0], 1], maxval=4, dtype=tf.int32)
            return count + 1, x * tf.to_float(tf.not_equal(tf.range(tf.shape(x)[1]), place))[..., None]

        return tf.while_loop(lambda count, _: count < 2, blank_one, (0, x))[1]

    def augment(data, network):
        return network.cond_on_train(lambda: blank_frames(data.placeholder), lambda: data.placeholder)

    call = "self.network.get_config().typed_value('augment')(source(0, as_data=True), network=self.network)"
    network = {
        "augmented": {"class": "eval", "eval": call},
        "output": {"class": "linear", "from": "augmented", "n_out": 2, "activation": "tanh", "loss": "as_is"},
    }
"""


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("tf.log(tf.abs(x) + 1)", lambda x: np.log1p(abs(x))),
        ("tf.log_sigmoid(x) + tf_compat.v1.log_sigmoid(-x)", lambda x: -np.logaddexp(0, -x) - np.logaddexp(0, x)),
        ("tf.floordiv(x, 0.5) + tf.floormod(x, 0.5)", lambda x: x // 0.5 + x % 0.5),
        ("tf.to_float(tf.is_finite(x))", np.ones_like),
        ("x - tf.reduce_max(x, reduction_indices=2, keep_dims=True)", lambda x: x - x.max(2, keepdims=True)),
        ("tf.nn.dropout(x, keep_prob=1.0)", lambda x: x),
        ("where_bc(x > 0, x, 0.5)", lambda x: np.where(x > 0, x, 0.5)),
    ],
)
def test_old_names_in_an_expression(configured, expression, reference):
    run = configured(f"network = {{'output': {{'class': 'eval', 'eval': '(lambda x: {expression})(source(0))'}}}}")
    assert_close(run.output()[1], reference(run.data)[1])


@pytest.mark.parametrize(
    ("lines", "chosen"),
    [
        ("import tensorflow as tf", [[1, 0], [1, 0]]),
        ("import tensorflow as tf\nold = lambda: tf.random_uniform([1])", [[1, 1], [0, 0]]),
        ("from returnn.tf.compat import v1 as tf", [[1, 1], [0, 0]]),
        ("import tensorflow.compat.v1 as tf", [[1, 1], [0, 0]]),
    ],
)
def test_where_means_what_it_did_in_the_configs_version(configured, lines, chosen):
    found = configured(lines, "x = tf.where([True, False], tf.ones([2, 2]), tf.zeros([2, 2]))").variables["x"]
    assert found.numpy().tolist() == chosen


def test_a_name_of_neither_version_is_an_error_with_its_line(configured):
    with pytest.raises(ConfigError, match=r"(?s)line 3.*no attribute 'lgo'"):
        configured("import tensorflow as tf", "tf.lgo(1.0)")


def test_augmentation_acts_only_in_training_and_follows_from_the_step(configured):
    def augmented(mode, step, **overrides):
        return configured(AUGMENTED, **overrides).outputs(mode, ["augmented"], step)["augmented"].values

    first, data = augmented(Mode.TRAIN, 0), configured(AUGMENTED).data
    assert_close(augmented(Mode.EVAL, 0), data)
    blanked = (first != data).any(2)
    assert not first[blanked].any()
    assert set(blanked.sum(1)) <= {1, 2}
    assert blanked.sum(1).max() == 2, "each turn of the loop draws anew"
    assert (augmented(Mode.TRAIN, 1) != first).any()
    assert (augmented(Mode.TRAIN, 0, eager=False) == first).all()


def test_xla_compiles_what_follows_the_configs_own_code(configured):
    compiled = configured(AUGMENTED, eager=False, jit_compile=True)
    assert compiled.program(Mode.TRAIN).compiled
    assert_same(compiled.gradients(), configured(AUGMENTED).gradients())


@pytest.mark.parametrize("expression", ["tf.py_function(abs, [source(0)], tf.float32)", "outside(source(0))"])
def test_code_between_weights_runs_without_xla(configured, expression):
    run = configured(
        "import tensorflow as tf",
        "outside = lambda x: tf.py_function(abs, [x], tf.float32)",
        "network = {'hidden': {'class': 'linear', 'n_out': 2, 'activation': None}}",
        f"network['output'] = {{'class': 'eval', 'from': 'hidden', 'eval': {expression!r}}}",
        eager=False,
        jit_compile=True,
    )
    assert_close(run.output()[1], abs(run.data @ run.params["hidden/W"] + run.params["hidden/b"])[1])


def test_a_routed_function_takes_a_name(configured):
    expression = "source(0) + tf.random_uniform([], 2, 3, tf.float32, name='noise') // 1"
    run = configured(f"network = {{'output': {{'class': 'eval', 'eval': {expression!r}}}}}")
    assert_close(run.output()[1], run.data[1] + 2)
