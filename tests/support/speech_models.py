"""Tiny models of recordings."""

import numpy as np
import soundfile

from rnnframe import Model

RATE = 1000
LETTERS = [" ", "a", "b"]
LEVELS = dict(zip(LETTERS, [-0.6, 0.3, 0.6], strict=True))


def speech_model(folder, network, audio, params=None, **settings):
    """Its dataset only tells the features and the labels."""
    soundfile.write(folder / "one.wav", np.zeros(RATE), RATE)
    (folder / "corpus.tsv").write_text("one.wav\ta b\n", encoding="utf-8")
    targets = {"class": "CharacterTargets", "labels": LETTERS, "unknown_label": None}
    audio = {"peak_normalization": False, "sample_rate": RATE, **audio}
    train = {"class": "AudioTableDataset", "path": str(folder / "corpus.tsv"), "audio": audio, "targets": targets}
    size = 1 if audio["features"] == "raw" else audio["num_feature_filters"] * audio.get("join_frames", 1)
    extern_data = {"data": {"dim": size}, "classes": {"dim": len(LETTERS), "sparse": True}}
    return Model(network, extern_data, params, train=train, behavior_version=21, **settings)


def level_model(folder):
    """A CTC model that hears a constant signal as the label whose level is nearest."""
    levels = np.array([*LEVELS.values(), 0.0])
    network = {
        "pool": {"class": "pool", "from": "data", "mode": "avg", "pool_size": [20], "padding": "same"},
        "output": {"class": "softmax", "from": "pool", "target": "classes", "loss": "ctc"},
    }
    params = {"output/W": 800 * levels[None], "output/b": -400 * levels**2}
    return speech_model(folder, network, {"features": "raw"}, params)


def levels_for(words, pause):
    """What that model hears as these words, with a pause after each. Also gives each word's times."""
    parts = [np.repeat([LEVELS[letter] for letter in word], RATE // 5) for word in words]
    parts = [np.pad(part, (0, round(pause * RATE))) for part in parts]
    ends = np.cumsum([len(part) / RATE for part in parts])
    return np.concatenate(parts), list(zip([0, *ends[:-1]], ends - pause, strict=True))
