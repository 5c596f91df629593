"""Spoken digits to letters: a BLSTM with the CTC loss.

    python rnn.py configs/speech_ctc.py ++corpus PATH
    python rnn.py configs/speech_ctc.py ++corpus PATH ++task search ++search_output_file test.txt

PATH is a folder or zip file with the recordings of github.com/Jakobovski/free-spoken-digit-dataset. Each speaker's
takes 0 to 4 are its test set, and takes 5 to 9 serve as dev data.
"""

import re

from rnnframe import blocks

model = "work/ctc/model"
corpus = "data/fsdd.zip"
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def recordings(takes, **options):
    def transcript(name):  # such as 7_jackson_32.wav
        found = re.search(r"(\d)_[a-z]+_(\d+)\.wav$", name)
        return DIGITS[int(found[1])] if found and int(found[2]) in takes else None

    # One word is too short to be normalised by its own mean: that would take its vowel away.
    audio = {"features": "log_mel_filterbank", "feature_options": {"min_amp": 1e-7}, "norm_mean": -8, "norm_std_dev": 4}
    options |= {"audio": audio, "targets": {"units": "characters", "end_label": False}}
    return {"class": "AudioTableDataset", "path": corpus, "transcripts": transcript, **options}


train = recordings(range(10, 50), seq_ordering="laplace:.200")
dev, search_data = recordings(range(5, 10)), recordings(range(5))

features = blocks.SpecAugment()(blocks.Placeholder())
frames = blocks.Conv([5], "same", 96, strides=2, activation="relu")(features)
network = blocks.net_dict(
    encoder=blocks.BlstmEncoder(layers=2, width=96, dropout=0.2)(frames),
    letters={"class": "softmax", "from": "encoder", "target": "classes", "loss": "ctc", "loss_opts": {"beam_width": 1}},
    output={"class": "ctc_decode", "from": "letters", "target": "classes", "beam_size": 8, "only_on_search": True},
)

behavior_version = 21
max_seqs = 32
optimizer = {"class": "adamw", "beta2": 0.98, "weight_decay": 0.05}
gradient_clip_global_norm = 5.0
learning_rate = 0.005
learning_rate_warmup_steps = 100
learning_rate_step_decay = "linear"
num_epochs = 30
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
search_merge_subwords = True
pause_margin_seconds = 0  # These recordings are trimmed to the word, so the model has never heard a pause.
