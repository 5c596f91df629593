"""Running a net dict on one small batch with seeded weights, and comparing the results."""

import zlib

import numpy as np

from rnnframe import Dim
from rnnframe.compat import Config
from rnnframe.engine.devices.tracing import to_numpy, traced
from rnnframe.network import Mode, Network, NetworkSettings, Parameters, Program
from rnnframe.rec import RecLayer  # noqa: F401  (registers the loop's layers)

_TIME = {"t": Dim.dynamic("time:var:extern_data:data", "T")}
EXTERN_DATA = {
    "data": {"dim": 6, "same_dim_tags_as": _TIME},
    "grid": {"shape": (None, 4, 3), "same_dim_tags_as": _TIME},
    "labels": {"dim": 5, "sparse": True, "same_dim_tags_as": _TIME},
    "other": {"dim": 6},
    "vector": {"shape": (6,)},
    "position": {"shape": (), "dtype": "int32"},
    "classes": {"dim": 4, "sparse": True},
    "steps": {"dim": 1},
}
PLAIN = {"eager": True, "optimize_move_layers_out": False}


def make_batch(frames=(6, 9, 4), labels=(3, 2, 1), others=(2, 3, 5), steps=(2, 1, 2), seed=0):
    """A batch for `EXTERN_DATA`. Its padding holds NaN, or a label that does not exist."""
    random, count = np.random.default_rng(seed), len(frames)

    def padded(lengths, *shape, classes=None):
        lengths = np.resize(np.array(lengths, np.int32), count)
        size = (count, lengths.max() + 1, *shape)
        values = random.integers(classes, size=size, dtype=np.int32) if classes else random.normal(size=size)
        values[np.arange(size[1]) >= lengths[:, None]] = 99 if classes else np.nan
        return values, lengths

    return {
        "data": padded(frames, 6),
        "grid": padded(frames, 4, 3),
        "labels": padded(frames, classes=5),
        "other": padded(others, 6),
        "vector": (random.normal(size=(count, 6)), None),
        "position": (random.integers(np.maximum(frames, 1), dtype=np.int32), None),
        "classes": padded(labels, classes=4),
        "steps": padded(steps, 1),
    }


def rows_of(batch, rows):
    return {key: (values[rows], None if lengths is None else lengths[rows]) for key, (values, lengths) in batch.items()}


def each_alone(batch):
    return [rows_of(batch, [row]) for row in range(len(batch["data"][0]))]


def plan_of(network, mode=Mode.TRAIN, layers=("output",), extern_data=EXTERN_DATA, **settings):
    return Network(network, extern_data, NetworkSettings(settings), Config("<test>", {})).plan(mode, layers)


def seeded_params(plan, spread=0.5):
    """No weight is 0 or 1. Each depends on its shape and its own name alone, wherever its layer is nested."""

    def drawn(param):
        if not (param.trainable and param.dtype == "float32"):
            return param.initial_value(0)
        name = "/".join(part for part in param.name.split("/") if part != "rec" and not part.startswith(".95."))
        return np.random.default_rng(zlib.crc32(name.encode())).normal(0, spread, param.shape).astype(np.float32)

    return {name: drawn(param) for name, param in plan.params.items()}


class Runner:
    """Calling it on a batch gives the outcome and the gradients. Unlike `Model`, it takes them in any mode."""

    def __init__(
        self,
        network,
        mode=Mode.TRAIN,
        layers=("output",),
        params=None,
        extern_data=EXTERN_DATA,
        device=None,
        **settings,
    ):
        self.plan = plan_of(network, mode, layers, extern_data, **settings)
        self.params = seeded_params(self.plan) | (params or {})
        parameters = Parameters(0)
        parameters.ensure(self.plan.params, self.params)
        self.program = Program(self.plan, parameters, NetworkSettings(settings), device)
        self._run = None

    def step(self, tensors, global_step):
        if self.plan.losses:
            return self.program.gradients(tensors, global_step)
        return self.program.run(tensors, global_step), {}

    def __call__(self, batch, global_step=0):
        import tensorflow as tf

        signature = [self.program.signature, tf.TensorSpec((), "int64")]
        self._run = self._run or traced(self.step, signature, self.program.settings.eager)
        return to_numpy(self._run(self.program.feed(batch), global_step))

    def outputs(self, batch, global_step=0):
        return self(batch, global_step)[0].outputs


def assert_close(found, expected, what="", tolerance=2e-4):
    """Arrays that may differ in how much padding, which is zero, they have. NaN equals nothing."""
    if expected is None or found is None:
        assert found is expected, what
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.ndim == expected.ndim, f"{what}: the shapes are {found.shape} and {expected.shape}"
    if found.shape != expected.shape:
        shape = np.maximum(found.shape, expected.shape)
        found, expected = (np.pad(x, [(0, missing) for missing in shape - x.shape]) for x in (found, expected))
    if expected.dtype.kind in "fc":
        scale = np.abs(expected[np.abs(expected) < 1e9]).max(initial=1)
        np.testing.assert_allclose(found, expected, tolerance, tolerance * scale / 10, equal_nan=False, err_msg=what)
    else:
        np.testing.assert_array_equal(found, expected, what)


def assert_same(found, expected, what="", tolerance=2e-4):
    """Dicts and tuples of arrays, such as outcomes, results and gradients."""
    if isinstance(expected, tuple):
        names = getattr(expected, "_fields", range(len(expected)))
        found, expected = dict(zip(names, found, strict=True)), dict(zip(names, expected, strict=True))
    if not isinstance(expected, dict):
        assert_close(found, expected, what, tolerance)
        return
    assert found.keys() == expected.keys(), what
    for key in expected:
        assert_same(found[key], expected[key], f"{what} {key}", tolerance)


def result_rows(result, rows):
    return type(result)(*(None if field is None else field[rows] for field in result))


def assert_independent_of_batch(runner, batch, whole=None):
    """Each sequence gives alone what it gives in the batch, and their losses, errors and gradients add up."""
    outcome, grads = whole or runner(batch)
    alone = [runner(one) for one in each_alone(batch)]
    for row, (own, _) in enumerate(alone):
        found = {name: result_rows(result, [row]) for name, result in outcome.outputs.items()}
        assert_same(found, own.outputs, f"sequence {row}")
    for field in ("losses", "errors", "counts"):
        sums = {name: sum(getattr(own, field)[name] for own, _ in alone) for name in getattr(outcome, field)}
        assert_same(getattr(outcome, field), sums, field)
    if not any(loss.normalized for loss in runner.plan.losses.values()):
        assert_same(grads, {name: sum(own[name] for _, own in alone) for name in grads}, "gradient")
