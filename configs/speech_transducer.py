"""Spoken digits to letters: a transducer with a Conformer encoder. speech_ctc.py describes the corpus.

python rnn.py configs/speech_transducer.py ++corpus PATH
python rnn.py configs/speech_transducer.py ++corpus PATH ++task search ++search_output_file test.txt
"""

import re

from rnnframe import blocks

model = "work/transducer/model"
corpus = "data/fsdd.zip"
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
LABELS = ["<s>", *sorted(set("".join(DIGITS)))]


def recordings(takes, **options):
    def transcript(name):  # such as 7_jackson_32.wav
        found = re.search(r"(\d)_[a-z]+_(\d+)\.wav$", name)
        return DIGITS[int(found[1])] if found and int(found[2]) in takes else None

    # One word is too short to be normalised by its own mean: that would take its vowel away.
    audio = {"features": "log_mel_filterbank", "feature_options": {"min_amp": 1e-7}, "norm_mean": -8, "norm_std_dev": 4}
    options |= {"audio": audio, "targets": {"class": "CharacterTargets", "labels": LABELS, "unknown_label": None}}
    return {"class": "AudioTableDataset", "path": corpus, "transcripts": transcript, **options}


train = recordings(range(10, 50), seq_ordering="laplace:.200")
dev, search_data = recordings(range(5, 10)), recordings(range(5))


conformer = blocks.ConformerEncoder(layers=2, width=96, hidden=192, kernel_size=7, max_distance=8)
frames = blocks.Linear(64)(conformer(blocks.SpecAugment()(blocks.Placeholder())))
transducer = blocks.TransducerDecoder(width=64, project=False, dropout=0, name="")
network = blocks.net_dict(output=transducer(frames, blocks.Placeholder(name="data:classes")))

behavior_version = 21
max_seqs = 32
optimizer = {"class": "adamw", "beta2": 0.98, "weight_decay": 0.05}
gradient_clip_global_norm = 5.0
learning_rate = 0.003
learning_rate_warmup_steps = 150
learning_rate_step_decay = "linear"
num_epochs = 30
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
search_merge_subwords = True
pause_margin_seconds = 0  # These recordings are trimmed to the word, so the model has never heard a pause.
