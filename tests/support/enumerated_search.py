"""Attention, CTC and transducer models over three labels, whose searches can be checked against every result."""

import itertools

import numpy as np

from rnnframe import Model
from tests.support import text_models
from tests.support.plain_search import log_softmax
from tests.support.text_models import BIGRAMS, FRAMES, INPUTS, attention_results, ctc_results, frames_of

LABELS = {
    "characters": (["a", "b", " "], lambda names: "".join(names)),
    "bpe": (["a@@", "a", "b"], lambda names: " ".join(names).replace("@@ ", "").removesuffix("@@")),
    "pieces": (["▁a", "b", "▁"], lambda names: "".join(names).replace("▁", " ")),
    "bytes": (["<0xC3>", "<0xA4>", " "], None),
}
BEAMS = {"attention": 130, "ctc": 64, "transducer": 260}
"""They hold every result."""


def transducer_results(text):
    """Each frame gives a label or the blank, whatever came before."""
    log_probs, results = np.array([log_softmax(frame) for frame in frames_of(text)]), {}
    for path in itertools.product(range(4), repeat=len(log_probs)):
        results.setdefault(tuple(x for x in path if x != 3), []).append(log_probs[range(len(path)), path].sum())
    return results


def model_of(search, kind, **settings):
    names = ["</s>"] * (search == "attention") + LABELS[kind][0]
    extern_data = text_models.extern_data(names)
    if kind in ("characters", "bytes"):
        extern_data["classes"]["vocab"]["class"] = "CharacterTargets"
    if search == "attention":
        params = {"frames/W": FRAMES, "decoder/rec/bigram/W": BIGRAMS}
        return Model(text_models.attention_network(), extern_data, params, **settings)
    frames = {"class": "softmax", "from": "data", "with_bias": False, "n_out": 4}
    if search == "ctc":
        network = {"output": frames | {"target": "classes", "loss": "ctc"}}
        return Model(network, extern_data, {"output/W": FRAMES}, **settings)
    choice = {"class": "choice", "from": "data:source", "n_out": 4, "length_normalization": False}
    network = {
        "frames": frames,
        "path": {"class": "rec", "from": "frames", "unit": {"output": choice}},
        "output": {"class": "drop_blanks", "from": "path", "target": "classes"},
    }
    return Model(network, extern_data, {"frames/W": FRAMES}, **settings)


def log_probs_of(search, text):
    """For each ended result, the log-probabilities with which it is in the beam."""
    if search == "attention":
        return {tuple(x - 1 for x in xs[:-1]): [p] for xs, p in attention_results(text).items() if xs[-1] == 0}
    return {xs: [p] for xs, p in ctc_results(text).items()} if search == "ctc" else transducer_results(text)


def check(model, search, extra, **options):
    """`extra` gives what the options add to a result's log-probability, or None if they forbid it."""
    for text, hypotheses in zip(INPUTS, model.hypotheses(INPUTS, beam_size=BEAMS[search], **options), strict=True):
        found = [(tuple(y - (search == "attention") for y in x.labels), x.score) for x in hypotheses if x.finished]
        expected = [
            (labels, log_prob + extra(labels))
            for labels, log_probs in log_probs_of(search, text).items()
            for log_prob in log_probs
            if extra(labels) is not None
        ]
        assert len(expected) > 1 and [x for x, _ in sorted(found)] == [x for x, _ in sorted(expected)]
        np.testing.assert_allclose([x for _, x in sorted(found)], [x for _, x in sorted(expected)], atol=1e-4)
