"""Tiny models from text to text, with the probability of every possible result in NumPy."""

import itertools

import numpy as np

from rnnframe import Model, Scorer
from rnnframe.lazy import tf
from tests.support.plain_search import log_softmax

LABELS = ["</s>", "a", "b", "c"]
INPUTS = ["x y z x", "z y", "y y x"]
STEPS = 4
RANDOM = np.random.default_rng(5)
FRAMES, BIGRAMS, BONUS = (RANDOM.normal(size=shape).astype("float32") for shape in [(3, 4), (4, 4), (5, 4)])


def extern_data(labels):
    return {
        key: {"sparse": True, "dim": len(names), "vocab": {"labels": names, "unknown_label": None}}
        for key, names in {"data": list("xyz"), "classes": labels}.items()
    }


def attention_network(**choice):
    step = {
        "bigram": {"class": "linear", "from": "prev:output", "n_out": 4, "with_bias": False},
        "logits": {"class": "combine", "from": ["bigram", "base:summary"], "kind": "add"},
        "probs": {"class": "activation", "from": "logits", "activation": "softmax"},
        "output": {"class": "choice", "from": "probs", "target": "classes", "length_normalization": False, **choice},
        "end": {"class": "compare", "from": "output", "value": 0},
    }
    return {
        "frames": {"class": "linear", "from": "data", "n_out": 4, "with_bias": False},
        "summary": {"class": "reduce", "from": "frames", "mode": "mean", "axes": "T"},
        "decoder": {"class": "rec", "from": [], "unit": step, "target": "classes", "max_seq_len": STEPS},
        "output": {"class": "decide", "from": "decoder"},
    }


def attention_model(network=None, params=(), **settings):
    params = {"frames/W": FRAMES, "decoder/rec/bigram/W": BIGRAMS, **dict(params)}
    return Model(network or attention_network(), extern_data(LABELS), params, **settings)


def ctc_model(params=(), **settings):
    """Its labels are a, b and c. The blank is the last class."""
    output = {"class": "softmax", "from": "data", "with_bias": False, "target": "classes", "loss": "ctc"}
    return Model({"output": output}, extern_data(LABELS[1:]), {"output/W": FRAMES, **dict(params)}, **settings)


def frames_of(text, weights=FRAMES):
    return weights[["xyz".index(word) for word in text.split()]]


def next_log_probs(text, previous):
    return log_softmax(BIGRAMS[previous] + frames_of(text).mean(0))


def attention_log_prob(text, labels, start=0):
    return sum(next_log_probs(text, before)[label] for before, label in itertools.pairwise((start, *labels)))


def attention_results(text, steps=STEPS, start=0):
    """The log-probability of each label sequence that ends with 0, or that the limit cuts off."""
    ended = [(*labels, 0) for length in range(steps) for labels in itertools.product((1, 2, 3), repeat=length)]
    return {x: attention_log_prob(text, x, start) for x in (*ended, *itertools.product((1, 2, 3), repeat=steps))}


def ctc_results(text, blank=3, weights=FRAMES):
    """The log-probability of each label sequence, summed over its alignments."""
    log_probs, totals = np.array([log_softmax(frame) for frame in frames_of(text, weights)]), {}
    for path in itertools.product(range(weights.shape[1]), repeat=len(log_probs)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        totals[labels] = np.logaddexp(totals.get(labels, -np.inf), log_probs[range(len(path)), path].sum())
    return totals


def assert_ranked(hypotheses, expected, end=()):
    """`expected` holds each label sequence's score and log-probability. `end` follows a finished hypothesis."""
    found = {(*x.labels, *end * x.finished): (x.score, x.log_prob) for x in hypotheses}
    assert sorted(found) == sorted(expected) and len(found) == len(hypotheses)
    assert [x.score for x in hypotheses] == sorted((x.score for x in hypotheses), reverse=True)
    np.testing.assert_allclose(list(found.values()), [expected[labels] for labels in found], atol=1e-4)


class PairBonus(Scorer):
    """A bonus for each label after each other one, and for ending after each."""

    name = key = "pairs"

    def __init__(self, scale):
        self.scale = scale

    def tables(self, labels):
        return {"bonus": BONUS}

    def numbers(self, labels):
        return {"scale": self.scale}

    def states(self, labels):
        return {"last": ((), "int32")}

    def first_state(self, inputs):
        return {"last": 4}

    def advance(self, inputs, state, label):
        return {"last": label}

    def label_scores(self, inputs, state):
        return inputs["scale"] * tf.gather(inputs["bonus"], state["last"])

    def end_score(self, inputs, state):
        return inputs["scale"] * tf.cast(state["last"], tf.float32)

    def total(self, labels, ends=True):
        pairs = sum(BONUS[pair] for pair in itertools.pairwise((4, *labels)))
        return self.scale * (pairs + ends * (4, *labels)[-1])
