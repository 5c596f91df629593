"""A tiny transducer, and the probability of every result that it can give."""

import itertools

import numpy as np

from rnnframe import blocks
from tests.support.text_models import LABELS, extern_data

INPUTS, MOST = ["x y", "z"], 2
EXTERN_DATA = extern_data(LABELS[1:])
WIDE = 3**5


def network():
    source, target = blocks.placeholders(EXTERN_DATA)
    decoder = blocks.TransducerDecoder(width=4, layers=2, max_labels_per_frame=MOST, beam_size=3, name="")
    return blocks.net_dict(output=decoder(blocks.Embedding(5)(source), target))


def enumerated(model, text, layer="probs", labels=(0, 1, 2), blank=3, others=()):
    """The log-probability of each label sequence, summed over its alignments, from the joint output of training.

    With `others`, that output is the mean of all models'.
    """
    (frames,), _ = model.batch_of([text])["data"]
    longest = list(itertools.product(labels, repeat=len(frames) * MOST))
    count = len(longest)
    batch = {"data": ([frames] * count, [len(frames)] * count), "classes": (longest, [len(longest[0])] * count)}
    probs = np.mean([each.forward(batch, [layer])[layer].values for each in (model, *others)], 0)
    joint = dict(zip(longest, np.log(probs), strict=True))
    of_frame = [x for length in range(MOST + 1) for x in itertools.product(labels, repeat=length)]
    totals = {}
    for parts in itertools.product(of_frame, repeat=len(frames)):
        whole = sum(parts, ())
        table, place, score = joint[whole + labels[:1] * (len(longest[0]) - len(whole))], 0, 0.0
        for frame, part in enumerate(parts):
            score += sum(table[frame, place + step, label] for step, label in enumerate((*part, blank)))
            place += len(part)
        totals[whole] = np.logaddexp(totals.get(whole, -np.inf), score)
    return totals
