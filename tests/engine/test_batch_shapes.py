import numpy as np
import pytest
import tensorflow as tf

from rnnframe.datasets import Batching, open_dataset, plan_batches
from rnnframe.engine.batch_shapes import MOST_SHAPES, BatchShapes, batch_sizes, frames_in
from rnnframe.engine.scores import ScoreTotals
from rnnframe.errors import ConfigError
from rnnframe.network import Program
from tests.support.runs import Project, assert_same_weights

BATCHING = Batching({"batch_size": 1800})
HALVED = """
import numpy as np
random = np.random.default_rng(0)
lengths = [19, 18, 17, 19, 18, 9, 9, 7, 9, 8, 9, 9]
data = [random.normal(size=(length, 3)).astype("float32") for length in lengths]
columns = {"data": data, "classes": [frames[::2].argmax(1) for frames in data]}
train = dev = {"class": "ArrayDataset", "data": columns, "labels": {"classes": ["x", "y", "z"]}}
network = {
    "halved": {"class": "pool", "from": "data", "mode": "max", "pool_size": (2,), "padding": "same"},
    "output": {"class": "softmax", "from": "halved", "loss": "ce", "dropout": 0.2},
}
max_seqs, learning_rate, num_epochs = 5, 0.05, 2
"""


def pairs(source, target, **options):
    data = {"data": [np.ones(n, "int32") for n in source], "classes": [np.ones(n, "int32") for n in target]}
    return open_dataset({"class": "ArrayDataset", "data": data, **options})


def test_few_shapes_hold_the_batches_of_many_epochs_with_little_padding():
    random = np.random.default_rng(0)
    source = random.lognormal(2.75, 0.3, 6000)
    source, target = (x.astype(int) + 1 for x in (source, source * random.lognormal(0.05, 0.17, len(source))))
    dataset = pairs(source, target, seq_ordering="laplace:.1000", sort_by_longest=True)
    shapes = BatchShapes.for_training(dataset, BATCHING, dataset.templates, 1)
    sizes = np.concatenate([batch_sizes(plan_batches(dataset, BATCHING, epoch=n + 1)) for n in range(20)])
    padded = np.array([shapes.holding(size) for size in sizes])
    assert (padded >= sizes).all()
    assert len(np.unique(padded, axis=0)) <= MOST_SHAPES
    assert frames_in(padded).sum() / (20 * (source.sum() + target.sum())) < 1.35


def test_an_outlier_does_not_make_a_shape_that_is_far_larger_than_any_batch():
    lengths = [*[10] * 360, 1800]
    shapes = BatchShapes.fitted([plan_batches(pairs(lengths, lengths), BATCHING)])
    assert sorted(shapes.sizes.tolist()) == [[1, 1800, 1800], [180, 10, 10]]


def test_replicas_share_the_rows_and_an_unforeseen_batch_is_rounded_up():
    shapes = BatchShapes(["data"], np.array([[5, 19], [9, 11]]))
    assert shapes.holding(np.array([3, 10]), replicas=2).tolist() == [5, 11]
    assert shapes.holding(np.array([7, 19])).tolist() == [8, 24]


def test_sorting_by_the_longest_key():
    dataset = pairs([1, 2, 3], [5, 1, 4], seq_ordering="sorted", sort_by_longest=True)
    assert plan_batches(dataset, BATCHING).order.tolist() == [1, 2, 0]
    with pytest.raises(ConfigError, match="found both"):
        plan_batches(pairs([1], [1], sort_by_longest=True, seq_order_seq_lens_file="lengths"), BATCHING)


def test_training_in_fitted_shapes_gives_the_plain_weights_and_resumes_exactly(tmp_path, monkeypatch):
    plain, whole, resumed = (Project(tmp_path / name, HALVED) for name in ("plain", "whole", "resumed"))
    plain.run()
    resumed.run(jit_compile=True, num_epochs=1, dev=None)
    resumed.run(jit_compile=True, dev=None)
    seen, compute = set(), Program._compute

    def noting_shapes(self, tensors, *arguments):
        outcome, *rest = compute(self, tensors, *arguments)
        if self.compiled:  # The shape leaves XLA as a count, which each step's figures hold.
            rows, frames = (tf.cast(tf.shape(tensors["data"][0])[axis], "float32") for axis in (0, 1))
            outcome.counts["shape"] = 100 * rows + frames
        return outcome, *rest

    def add(self, other):
        seen.add(other.counts.pop("shape"))
        adding(self, other)

    adding = ScoreTotals.add
    monkeypatch.setattr(Program, "_compute", noting_shapes)
    monkeypatch.setattr(ScoreTotals, "add", add)
    whole.run(jit_compile=True)
    assert seen == {519, 509, 209}
    assert_same_weights(whole.weights(2), plain.weights(2), 1e-6)
    assert_same_weights(resumed.weights(2), whole.weights(2))
    assert whole.history()[2].scores == pytest.approx(plain.history()[2].scores, abs=1e-5)
