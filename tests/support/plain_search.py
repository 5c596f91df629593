"""A small decoder twice: as a net dict, and in NumPy with a beam search in plain Python, for one sequence."""

from typing import NamedTuple

import numpy as np

from tests.support.families import linear, loop
from tests.support.sequences import log_softmax

CLASSES = 4


def toy_network(unit=None, classes=CLASSES, choice=None, **options):
    """Its state follows the previous label, the previous state and "vector". Label 0 ends a sequence."""
    steps = {
        "embedding": linear("prev:output", 3),
        "state": linear(["embedding", "prev:state", "base:data:vector"], 5, "tanh"),
        "prob": {"class": "softmax", "from": "state", "n_out": classes},
        "output": {"class": "choice", "from": "prob", "beam_size": 3, **(choice or {})},
        "end": {"class": "compare", "from": "output", "value": 0},
    }
    return {"output": loop(steps | (unit or {}), [], **{"max_seq_len": 5, **options})}


class Toy:
    def __init__(self, params, vector, prefix="output/rec/"):
        self.params, self.vector, self.prefix = params, vector, prefix

    def dense(self, name, inputs):
        weights, bias = (self.params[f"{self.prefix}{name}/{key}"].astype(float) for key in "Wb")
        return (weights[inputs] if isinstance(inputs, int | np.integer) else inputs @ weights) + bias

    def states(self, labels):
        """The state before each label, and the one after the last."""
        states = [np.zeros(5)]
        for label in (0, *labels):
            inputs = np.concatenate([self.dense("embedding", label), states[-1], self.vector])
            states.append(np.tanh(self.dense("state", inputs)))
        return states[1:]

    def log_probs(self, labels):
        """Of the label after `labels`."""
        return log_softmax(self.dense("prob", self.states(labels)[-1]))

    def log_prob(self, labels):
        return sum(self.log_probs(labels[:step])[label] for step, label in enumerate(labels))


class Hypothesis(NamedTuple):
    labels: tuple = ()
    """With the end label, if it has one."""
    score: float = 0.0
    log_prob: float = 0.0
    finished: bool = False


def best(hypotheses, size):
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)[:size]


def beam_search(log_probs, size, steps, exponent=1.0, combine=lambda base, own, labels: base + own, end=0):
    """`exponent` is that of the length normalisation, or None. The scores lack the final division."""
    beam = [Hypothesis()]
    for step in range(steps):
        candidates = []
        for old in beam:
            if old.finished:
                candidates.append(old._replace(score=old.score * ((step + 1) / step) ** (exponent or 0)))
                continue
            for label, own in enumerate(log_probs(old.labels)):
                labels = (*old.labels, label)
                candidates.append(Hypothesis(labels, combine(old.score, own, labels), old.log_prob + own, label == end))
        beam = best(candidates, size)
        if all(hypothesis.finished for hypothesis in beam):
            break
    return beam


def hypotheses_in(result, row, ends=True):
    """One sequence's beam. With `ends`, a finished hypothesis gets back the end label that its length leaves out."""
    fields = zip(*(field[row] for field in result), strict=True)
    return [
        Hypothesis((*values[:length].tolist(), *[0] * int(finished and ends)), score, log_prob, bool(finished))
        for values, length, score, log_prob, finished in fields
    ]


def assert_beam(found, expected, divisor=1):
    assert [(x.labels, x.finished) for x in found] == [(x.labels, x.finished) for x in expected]
    np.testing.assert_allclose([x.score for x in found], [x.score / divisor for x in expected], atol=1e-4)
    np.testing.assert_allclose([x.log_prob for x in found], [x.log_prob for x in expected], atol=1e-4)
