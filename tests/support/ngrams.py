"""A small back-off model, as an ARPA file and as the textbook's recursion."""

import itertools
import math

import numpy as np


class BackOff:
    """It has a random half of all longer n-grams, so some lack their shorter forms, as in a pruned model."""

    def __init__(self, words, order=3, seed=0):
        random, self.order = np.random.default_rng(seed), order
        self.words = ["<s>", *words, "<unk>", "</s>"]
        ngrams = last = [(word,) for word in self.words]
        for _ in range(order - 1):
            pairs = itertools.product(last, self.words[1:])
            last = [(*x, word) for x, word in pairs if x[-1] != "</s>" and random.random() < 0.5]
            ngrams = ngrams + last
        self.probs = {x: round(random.uniform(-2, 0), 4) for x in ngrams}
        self.backoffs = {
            x: round(random.uniform(-1, 0.3), 4) for x in ngrams if len(x) < order and random.random() < 0.8
        }

    def text(self):
        sections = [[x for x in self.probs if len(x) == n] for n in range(1, self.order + 1)]
        lines = ["\\data\\", *(f"ngram {n}={len(section)}" for n, section in enumerate(sections, 1))]
        for n, section in enumerate(sections, 1):
            lines += ["", f"\\{n}-grams:"]
            lines += [f"{self.probs[x]}\t{' '.join(x)}\t{self.backoffs.get(x, '')}".strip() for x in section]
        return "\n".join([*lines, "", "\\end\\", ""])

    def write(self, path):
        path.write_text(self.text(), encoding="utf-8")
        return path

    def log_prob(self, words, end=True):
        words = ["<s>", *(word if word in self.words else "<unk>" for word in words), *["</s>"] * end]
        ngrams = (tuple(words[max(stop - self.order, 0) : stop]) for stop in range(2, len(words) + 1))
        return math.log(10) * sum(map(self._log10, ngrams))

    def _log10(self, ngram):
        return self.probs[ngram] if ngram in self.probs else self.backoffs.get(ngram[:-1], 0) + self._log10(ngram[1:])
