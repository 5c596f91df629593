"""A made-up language for the n-gram benchmark: its words, sentences, ARPA models and the output of a CTC model."""

import itertools
import math
import string
from collections import Counter, defaultdict

import numpy as np

LETTERS = string.ascii_lowercase
DISCOUNT = 0.75


def zipf(count, exponent=1.0):
    weights = np.arange(1, count + 1) ** -exponent
    return weights / weights.sum()


def made_up_words(count, random):
    """Distinct words, of which the first ones are the shortest."""
    words = {}
    while len(words) < count:
        lengths = 1 + random.poisson(0.55 * math.log(len(words) + 3), 50)
        letters = iter(random.choice(list(LETTERS), lengths.sum(), p=zipf(len(LETTERS), 0.7)))
        words |= {"".join(itertools.islice(letters, length)): None for length in lengths}
    return list(words)[:count]


def made_up_sentences(words, count, random):
    """Word frequencies follow Zipf's law, and most words are one of a few that usually follow the word before."""
    followers = random.choice(len(words), (len(words), 8), p=zipf(len(words)))
    ids = random.choice(len(words), (count, 24), p=zipf(len(words)))
    for place in range(1, ids.shape[1]):
        usual = followers[ids[:, place - 1], random.choice(8, count, p=zipf(8))]
        ids[:, place] = np.where(random.random(count) < 0.6, usual, ids[:, place])
    return [[words[i] for i in row[:length]] for row, length in zip(ids, random.integers(8, 25, count), strict=True)]


def write_trigram_model(path, sentences):
    """Estimate it by interpolated absolute discounting. As with KenLM's `lmplz`, <unk> is as likely as a rare word."""
    counts = [Counter() for _ in range(3)]
    for sentence in sentences:
        words = ["<s>", *sentence, "</s>"]
        for order, counter in enumerate(counts, 1):
            counter.update(zip(*(words[start:] for start in range(order)), strict=False))
    counts[0]["<unk>",] = 1
    total = counts[0].total()
    probs, backoffs = {ngram: count / total for ngram, count in counts[0].items()}, {}
    for counter in counts[1:]:
        totals, kinds = defaultdict(int), Counter(ngram[:-1] for ngram in counter)
        for ngram, count in counter.items():
            totals[ngram[:-1]] += count
        backoffs |= {context: DISCOUNT * kinds[context] / count for context, count in totals.items()}
        for ngram, count in counter.items():
            probs[ngram] = (count - DISCOUNT) / totals[ngram[:-1]] + backoffs[ngram[:-1]] * probs[ngram[1:]]

    def line(ngram):
        backoff = f"\t{math.log10(backoffs[ngram]):.6f}" if ngram in backoffs else ""
        return f"{math.log10(probs[ngram]):.6f}\t{' '.join(ngram)}{backoff}\n"

    _write_arpa(path, [(len(counter), map(line, counter)) for counter in counts])


def write_large_model(path, count, random):
    """A 4-gram model with `count` n-grams and arbitrary numbers, for measuring how it loads."""
    words = ["<unk>", "<s>", "</s>", *made_up_words(count // 25 - 3, random)]
    sections, ngrams = [words], words
    for _ in range(3):
        pairs = random.choice(len(ngrams) * (len(words) - 2), (count - len(words)) // 3, replace=False)
        contexts, lasts = np.divmod(pairs, len(words) - 2)
        ngrams = [f"{ngrams[i]} {words[j + 2]}" for i, j in zip(contexts.tolist(), lasts.tolist(), strict=True)]
        sections.append(ngrams)
    numbers = [f"{number:.6f}" for number in random.uniform(-6, 0, 9973)]

    def lines(ngrams):
        ends = ["\n"] if ngrams is sections[-1] else [f"\t{number}\n" for number in numbers[7:]]
        return map("{}\t{}{}".format, itertools.cycle(numbers), ngrams, itertools.cycle(ends))

    _write_arpa(path, [(len(ngrams), lines(ngrams)) for ngrams in sections])


def _write_arpa(path, sections):
    with open(path, "w", encoding="utf-8") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {order}={count}\n" for order, (count, _) in enumerate(sections, 1))
        for order, (_, lines) in enumerate(sections, 1):
            file.write(f"\n\\{order}-grams:\n")
            file.writelines(lines)
        file.write("\n\\end\\\n")


def ctc_log_probs(labels, classes, random, floor=-6.5):
    """Peaky frames that spell `labels`, with the blank last. Some labels have a rival, which may be the blank.

    `floor` is about the log-probability that all other classes have together.
    """
    path, rivals = [], []
    for label, following in zip(labels, [*labels[1:], None], strict=True):
        held, blanks = random.integers(1, 3), max(random.integers(0, 3), label == following)
        rival = classes - 1 if random.random() < 0.25 else random.integers(classes - 1)
        strength = random.normal(0, 2.5) if random.random() < 0.2 else random.normal(-6, 1)
        path += [label] * held + [classes - 1] * blanks
        rivals += [(rival, strength)] * held
        rivals += [(random.integers(classes - 1), random.normal(-7, 3)) for _ in range(blanks)]
    frames = np.arange(len(path))
    logits = random.normal(floor - math.log(classes), 1.2, (len(path), classes))
    logits[frames, [rival for rival, _ in rivals]] = [strength for _, strength in rivals]
    logits[frames, path] = 0
    return (logits - np.log(np.exp(logits).sum(1, keepdims=True))).astype(np.float32)
