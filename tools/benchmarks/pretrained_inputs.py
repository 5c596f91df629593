"""Made-up inputs for published models: English sentences, and sound with the rhythm and the pitch of speech."""

import random

import numpy as np

SAMPLE_RATE = 16000
GRAMMAR = {
    "SENTENCE": ["SOMEONE ACTS PLACE", "SOMEONE ACTS PLACE TIME", "SOMEONE ACTS PLACE while SOMEONE ACTS"],
    "SOMEONE": ["a PERSON", "the QUALITY PERSON", "a QUALITY PERSON with THING"],
    "PERSON": ["woman", "man", "child", "teacher", "doctor", "farmer", "student", "musician", "cook", "tourist"],
    "QUALITY": ["young", "tired", "friendly", "tall", "quiet", "famous", "happy"],
    "ACTS": ["sleeps", "is waiting", "sings a song", "buys THING", "looks for THING", "is carrying THING"],
    "THING": ["a red bicycle", "an old book", "two heavy bags", "a small dog", "fresh bread", "a blue umbrella"],
    "PLACE": ["in the park", "at the station", "near the river", "in front of the church", "on a busy street"],
    "TIME": ["in the morning", "every Sunday", "after work", "during the storm"],
}


def sentences(count):
    chooser = random.Random(0)

    def expanded(word):
        return " ".join(map(expanded, chooser.choice(GRAMMAR[word]).split())) if word in GRAMMAR else word

    texts = (expanded("SENTENCE") for _ in range(count))
    return [f"{text[0].upper()}{text[1:]}." for text in texts]


def babble(count):
    """Recordings of 3 to 10 seconds. They hold no words."""
    chooser = np.random.default_rng(0)
    times = np.arange(SAMPLE_RATE // 4) / SAMPLE_RATE

    def syllable():
        harmonics = chooser.uniform(100, 160) * np.arange(1, 25)
        formants = chooser.uniform([300, 900, 2300], [800, 2200, 3000])
        gains = np.exp(-(((harmonics[:, None] - formants) / 150) ** 2)).sum(1)
        return np.hanning(len(times)) * (np.sin(2 * np.pi * np.outer(times, harmonics)) @ gains) / 16

    return [np.concatenate([syllable() for _ in range(chooser.integers(12, 41))]) for _ in range(count)]
