"""Every alignment of a few frames, one by one."""

import collections
import itertools

import numpy as np


def ctc_paths(log_probs, merge_repeats=True):
    """(labels, path, log-probability) for each path. The blank is the last class."""
    frames, classes = log_probs.shape
    for path in itertools.product(range(classes), repeat=frames):
        merged = [label for label, _ in itertools.groupby(path)] if merge_repeats else path
        yield tuple(x for x in merged if x != classes - 1), path, sum(log_probs[t, x] for t, x in enumerate(path))


def ctc_totals(log_probs, merge_repeats=True):
    totals = collections.defaultdict(lambda: -np.inf)
    for labels, _, score in ctc_paths(log_probs, merge_repeats):
        totals[labels] = np.logaddexp(totals[labels], score)
    return totals


def transducer_total(log_probs, labels, blank=-1):
    """`log_probs` is [frames, labels + 1, classes]. Each label picks the frame that emits it."""
    scores = []
    for times in itertools.combinations_with_replacement(range(len(log_probs)), len(labels)):
        emitted = sum(log_probs[t, place, labels[place]] for place, t in enumerate(times))
        scores.append(emitted + sum(frame[sum(x <= t for x in times), blank] for t, frame in enumerate(log_probs)))
    return np.logaddexp.reduce(scores)
