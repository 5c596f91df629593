"""Tiny models of recordings."""

import numpy as np
import soundfile

from rnnframe import Model

RATE = 1000
LETTERS = [" ", "a", "b"]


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
