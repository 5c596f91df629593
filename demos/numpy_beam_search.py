"""A beam search in NumPy on `model.decoder()`. It gives the built-in search's hypotheses and scores.

Run it to see both searches side by side, on a small untrained attention model.
"""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np


@dataclasses.dataclass
class Hypothesis:
    labels: list[int]
    score: float
    row: int
    """Its place in the decoder's state."""
    ended: bool = False


def beam_search(decoder, batch) -> list[list[Hypothesis]]:
    """For each sequence of the batch its hypotheses, best first."""
    options = decoder.options
    encoded, state = decoder.start(batch)
    beams = [[Hypothesis([], 0.0, row)] for row in range(len(encoded["max_steps"]))]
    for step in itertools.count():
        limits = zip(beams, encoded["max_steps"], strict=True)
        running = [beam for beam, limit in limits if step < limit and not all(each.ended for each in beam)]
        if not running:
            break
        # Ended hypotheses stay in their beam, but cost the decoder nothing.
        growing = [each for beam in running for each in beam if not each.ended]
        log_probs, state = decoder.step(encoded, decoder.select(state, [each.row for each in growing]))
        for row, each in enumerate(growing):
            each.row = row
        for beam in running:
            candidates = [new for each in beam for new in continuations(each, log_probs, step, options)]
            beam[:] = sorted(candidates, key=lambda each: -each.score)[: options.beam_size]

        grown = [each for beam in running for each in beam if not each.ended]
        if grown:
            state = decoder.select(state, [each.row for each in grown])
            state = decoder.feed(encoded, state, [each.labels[-1] for each in grown])
        for row, each in enumerate(grown):
            each.row, each.ended = row, bool(state["ended"][row])
            if each.ended and not options.include_eos:
                each.labels.pop()
    return [normalized(beam, options) for beam in beams]


def continuations(hypothesis: Hypothesis, log_probs: np.ndarray, step: int, options) -> list[Hypothesis]:
    base = options.base_beam_score_scale * hypothesis.score
    if hypothesis.ended:  # it goes on at its mean score per label, so that it competes fairly with longer ones
        growth = ((step + 1) / step) ** options.length_normalization_exponent if options.length_normalization else 1
        return [dataclasses.replace(hypothesis, score=base * growth)]
    scores = base + options.prob_scale * log_probs[hypothesis.row]
    best = np.argsort(-scores, kind="stable")[: options.beam_size].tolist()
    return [Hypothesis([*hypothesis.labels, label], float(scores[label]), hypothesis.row) for label in best]


def normalized(beam: list[Hypothesis], options) -> list[Hypothesis]:
    if not options.length_normalization:
        return beam
    steps = max(len(each.labels) for each in beam) + (not options.include_eos)
    return [dataclasses.replace(each, score=each.score / max(steps, 1)) for each in beam]


STEP = {
    "state": {"class": "rnn_cell", "from": ["prev:embedding", "prev:context"], "unit": "lstm", "n_out": 16},
    "context": {"class": "dot_attention", "from": "state", "base": "base:encoder", "base_ctx": "base:encoder"},
    "prob": {"class": "softmax", "from": ["state", "context"], "target": "classes"},
    "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 4},
    "embedding": {"class": "linear", "from": "output", "n_out": 8, "activation": None},
    "end": {"class": "compare", "from": "output", "value": 0},
}
NETWORK = {
    "encoder": {"class": "rec", "from": "data", "unit": "lstm", "n_out": 16},
    "output": {"class": "rec", "from": [], "unit": STEP, "max_seq_len": "max_len_from('base:encoder')"},
}


def main() -> None:
    from rnnframe import Model

    model = Model(NETWORK, {"data": {"dim": 5}, "classes": {"dim": 6, "sparse": True}})
    batch = {"data": (5 * np.random.default_rng(0).normal(size=(2, 7, 5)), np.array([7, 4]))}
    built_in = model.search(batch)["output"]
    for row, beam in enumerate(beam_search(model.decoder(), batch)):
        print(f"sequence {row}")
        for each, labels, length, score in zip(beam, *(field[row] for field in built_in[:3]), strict=True):
            print(f"  NumPy {each.score:.4f} {each.labels!s:24} built-in {score:.4f} {labels[:length].tolist()}")


if __name__ == "__main__":
    main()
