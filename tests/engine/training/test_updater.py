import numpy as np
import pytest
import tensorflow as tf

from rnnframe.engine.config.settings import Settings
from rnnframe.engine.training.updater import Changes, Updater, squared_norms
from rnnframe.errors import ConfigError
from rnnframe.kernels.embedding import LookupStatistics

RATE = 0.1
RANDOM = np.random.default_rng(0)
START = RANDOM.normal(size=5).astype("float32")
GRADS = RANDOM.normal(size=(4, 2, 5)).astype("float32")
EMA = {"use_ema": True, "ema_momentum": 0.5}


def updated(grads=GRADS, **settings):
    """Two parameters after a step for each pair of gradients."""
    return weights_of(trained(grads, **settings))


def trained(grads=GRADS, **settings):
    variables = {name: tf.Variable(np.resize(START, grads.shape[-1])) for name in "ab"}
    return step_through(Updater(Settings(settings), variables, ["a", "b"], "CPU:0"), grads)


def step_through(updater, grads):
    for step, pair in enumerate(grads):
        tensors = dict(zip("ab", map(tf.constant, pair), strict=True))
        updater(Changes(tensors, squared_norms(tensors), {}), RATE, step)
    return updater


def weights_of(updater):
    return np.stack([updater.variables["a"], updater.variables["b"]])


def adam(grads=GRADS, beta1=0.9, beta2=0.999, epsilon=1e-16, nesterov=False, decay=0.0):
    weights, mean, square = START, 0, 0
    for count, grad in enumerate(grads, 1):
        mean, square = beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad**2
        direction = beta1 * mean + (1 - beta1) * grad if nesterov else mean
        size = RATE * np.sqrt(1 - beta2**count) / (1 - beta1**count)
        weights = weights * (1 - RATE * decay) - size * direction / (np.sqrt(square) + epsilon)
    return weights


def sgd(grads=GRADS, momentum=0.0):
    weights, velocity = START, 0
    for grad in grads:
        velocity = momentum * velocity + grad
        weights = weights - RATE * velocity
    return weights


def rmsprop(decay=0.9, momentum=0.0):
    weights, square, velocity = START, 1, 0
    for grad in GRADS:
        square = decay * square + (1 - decay) * grad**2
        velocity = momentum * velocity + RATE * grad / np.sqrt(square + 1e-16)
        weights = weights - velocity
    return weights


def within(grads, limit, axes):
    return grads * np.minimum(1, limit / np.sqrt((grads**2).sum(axes, keepdims=True)))


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, sgd()),
        ({"momentum": 0.9}, sgd(momentum=0.9)),
        ({"optimizer": {"class": "MomentumOptimizer", "momentum": 0.5}}, sgd(momentum=0.5)),
        ({"adam": True, "nadam": True, "optimizer_epsilon": 0.1}, adam(epsilon=0.1)),
        ({"optimizer": {"class": "Adam", "beta1": 0.8, "beta_2": 0.9}}, adam(beta1=0.8, beta2=0.9)),
        ({"nadam": True}, adam(nesterov=True)),
        ({"optimizer": {"class": "adamw", "weight_decay": 0.5}}, adam(decay=0.5)),
        ({"optimizer": {"class": "adam", "amsgrad": False, "beta1": 0.8}}, adam(beta1=0.8)),
        ({"optimizer": tf.keras.optimizers.SGD}, sgd()),
        ({"rmsprop": True}, rmsprop()),
        ({"optimizer": {"class": "RMSProp", "decay": 0.5, "momentum": 0.3}}, rmsprop(0.5, 0.3)),
        ({"gradient_clip": 0.5}, sgd(GRADS.clip(-0.5, 0.5))),
        ({"gradient_clip_norm": 2}, sgd(within(GRADS, 2, 2))),
        ({"gradient_clip_global_norm": 2.7}, sgd(within(GRADS, 2.7, (1, 2)))),
        ({"gradient_clip": 1, "gradient_clip_global_norm": 2}, sgd(within(GRADS.clip(-1, 1), 2, (1, 2)))),
        (
            {"adam": True, "accum_grad_multiple_step": 2, "gradient_clip_global_norm": 3},
            adam(within(GRADS[::2] + GRADS[1::2], 3, (1, 2))),
        ),
    ],
)
def test_updates_follow_their_formulas(settings, wanted):
    np.testing.assert_allclose(updated(**settings), wanted, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "options", "reference"),
    [
        ("momentum", {"momentum": 0.5}, tf.compat.v1.train.MomentumOptimizer),
        ("rmsprop", {"momentum": 0.5, "centered": True, "epsilon": 1e-3}, tf.compat.v1.train.RMSPropOptimizer),
        ("adadelta", {"epsilon": 1e-3}, tf.compat.v1.train.AdadeltaOptimizer),
        ("ftrl", {}, tf.compat.v1.train.FtrlOptimizer),
        ("adagrad", {}, tf.compat.v1.train.AdagradOptimizer),
    ],
)
def test_an_embedding_is_updated_as_by_tensorflow_1(name, options, reference):
    ours, theirs, optimizer = tf.Variable(GRADS[0]), tf.Variable(GRADS[0]), reference(RATE, **options)
    updater = Updater(Settings({"optimizer": {"class": name, **options}, "eager": True}), {"W": ours}, ["W"], "CPU:0")
    for step, row in enumerate([0, 1, 1, 0]):
        counts = tf.one_hot(row, 2)
        grads = {"W": counts[:, None] * GRADS[step]}
        lookups = {"W": LookupStatistics(counts=counts, squared_norm=tf.constant(1.0), unclipped=tf.zeros([0]))}
        updater(Changes(grads, squared_norms(grads), {}, lookups), RATE, step)
        optimizer.apply_gradients([(tf.IndexedSlices(tf.constant(GRADS[step, [row]]), tf.constant([row])), theirs)])
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_other_names_are_those_of_keras():
    variable, optimizer = tf.Variable(START), tf.keras.optimizers.Adamax(RATE, beta_1=0.5)
    for pair in GRADS:
        optimizer.apply([tf.constant(pair[0])], [variable])
    np.testing.assert_allclose(updated(optimizer={"class": "AdaMax", "beta1": 0.5})[0], variable, atol=1e-6)


@pytest.mark.parametrize("name", ["nadam", "lion"])
def test_the_moving_average_follows_the_weights_and_leaves_them_alone(name):
    steps = [updated(GRADS[:count], optimizer=name) for count in (1, 2, 3)]
    updater = trained(GRADS[:3], optimizer={"class": name, "use_ema": True, "ema_momentum": 0.8}, eager=True)
    np.testing.assert_allclose(weights_of(updater), steps[2], atol=1e-6)
    updater.average.swap()
    np.testing.assert_allclose(weights_of(updater), 0.64 * steps[0] + 0.16 * steps[1] + 0.2 * steps[2], atol=1e-6)


def test_the_average_replaces_the_weights_at_its_frequency():
    found = updated(GRADS[:3], optimizer={"class": "sgd", **EMA, "ema_overwrite_frequency": 2})
    np.testing.assert_allclose(found, (sgd(GRADS[:1]) + sgd(GRADS[:2])) / 2 - RATE * GRADS[2], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"), [("Adam", {"epsilon": 1e-8}), ("SGD", {"momentum": 0.9}), ("Lion", {})], ids=str
)
def test_a_state_in_which_keras_kept_the_average_goes_on(name, options):
    variables, keras = [tf.Variable(START), tf.Variable(START)], getattr(tf.keras.optimizers, name)
    optimizer = keras(RATE, **options, **EMA)
    for pair in GRADS[:2]:
        optimizer.apply(list(map(tf.constant, pair)), variables)
    settings = {"optimizer": {"class": name, **options, **EMA}, "eager": True}
    updater = trained(GRADS[:0], **settings)
    assert updater.restore({f"{name}/{number}": each.numpy() for number, each in enumerate(optimizer.variables)})
    for own, given in zip(updater.variables.values(), variables, strict=True):
        own.assign(given)
    step_through(updater, GRADS[2:]).average.swap()
    (unbroken := trained(**settings)).average.swap()
    np.testing.assert_allclose(weights_of(updater), weights_of(unbroken), atol=1e-5)


def test_keras_sees_the_names_of_the_parameters():
    variables = {name: tf.Variable(GRADS[0]) for name in ("hidden/W", "output/W")}
    optimizer = {"class": "muon", "exclude_layers": ["output"], "weight_decay": 0, "adam_weight_decay": 0}
    grads = dict.fromkeys(variables, tf.constant(GRADS[1]))
    updater = Updater(Settings({"optimizer": optimizer}), variables, list(variables), "CPU:0")
    updater(Changes(grads, squared_norms(grads), {}), RATE, 0)
    first_adam_step = GRADS[0] - RATE * np.sign(GRADS[1])
    assert [np.allclose(each, first_adam_step, atol=1e-3) for each in variables.values()] == [False, True]


def test_the_filter_drops_only_what_is_not_finite():
    grads = GRADS.copy()
    grads[0, 0, 0], grads[1, 1, 2] = np.nan, np.inf
    wanted = sgd(within(np.nan_to_num(grads, posinf=0), 2, (1, 2)))
    np.testing.assert_allclose(updated(grads, gradient_nan_inf_filter=True, gradient_clip_global_norm=2), wanted, 1e-5)


def test_noise_differs_by_parameter_and_step_and_is_repeatable():
    zeros = np.zeros((2, 2, 4000), "float32")
    noise = (updated(zeros, gradient_noise=1.0) - np.resize(START, 4000)) / RATE
    truncated_deviation = 0.88
    assert noise.std() == pytest.approx(truncated_deviation * 2**0.5, rel=0.05)
    assert abs(np.corrcoef(noise)[0, 1]) < 0.05
    np.testing.assert_array_equal(updated(zeros, gradient_noise=1.0), updated(zeros, gradient_noise=1.0))


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ("addam", "Did you mean 'adam'"),
        ({"class": "adam", "epsilom": 1}, "Did you mean 'epsilon'"),
        ({"class": "nadam", "beta3": 1}, "unknown option 'beta3'"),
        ({"beta1": 0.9}, 'a dict with a "class"'),
        ({"class": "adam", "learning_rate": 0.1}, "a setting of its own"),
        ({"class": "lion", "beta1": 7}, "beta_1"),
        ({"class": "adam", "loss_scale_factor": 128}, "'loss_scale_factor' is not supported"),
        ({"class": "sgd", "use_ema": True, "ema_momentum": 2}, "'ema_momentum' must be at most 1"),
    ],
)
def test_mistakes_are_named(optimizer, message):
    with pytest.raises(ConfigError, match=message):
        updated(optimizer=optimizer)


def test_a_layer_has_its_own_update_rule():
    own = {"accum_grad_multiple_step": 2, "gradient_clip_global_norm": 0.1, "optimizer": {"class": "adam"}}
    variables = {name: tf.Variable(np.resize(START, GRADS.shape[-1])) for name in "ab"}
    options = {"b": {**own, "global_norm_tag": "late", "tags": ("late",)}}
    found = step_through(Updater(Settings({"eager": True}), variables, ["a", "b"], "CPU:0", options), GRADS).variables
    only_b = GRADS * np.array([0, 1], GRADS.dtype)[:, None]
    np.testing.assert_allclose(found["a"], trained(eager=True).variables["a"])
    np.testing.assert_allclose(found["b"], trained(only_b, eager=True, **own).variables["b"], rtol=1e-6)
