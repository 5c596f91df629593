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
BLANK = len(LABELS)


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


def layer(kind, sources, /, **options):
    return {"class": kind, "from": sources, **options}


width = 64
label_model = {"class": "rec", "unit": "lstm", "n_out": width}

# A step of the search gives a letter, which the label model reads, or a blank, which moves on to the next frame.
step = {
    "frame": layer("gather", "base:encoder", position="prev:time", axis="T"),
    "embedded": layer("linear", "prev:label", n_out=width, reuse_params="base:embedded"),
    "history": layer(
        "masked_computation", "embedded", mask="prev:is_label", unit=label_model | {"reuse_params": "base:history"}
    ),
    "joint": layer("combine", ["frame", "history"], kind="add", activation="tanh"),
    "probs": layer("softmax", "joint", n_out=BLANK + 1, reuse_params="base:probs"),
    "output": layer("choice", "probs", n_out=BLANK + 1, beam_size=8, length_normalization=False),
    "is_label": layer("compare", "output", kind="less", value=BLANK, initial_output=True),
    "label": layer("eval", "output", eval=f"source(0) % {BLANK}", out_type={"dim": BLANK}),
    "time": layer(
        "eval",
        ["prev:time", "is_label"],
        eval="source(0) + 1 - tf.cast(source(1), tf.int32)",
        out_type={"shape": (), "dtype": "int32", "sparse": False},
    ),
    "end": layer("compare", ["time", "base:frames"], kind="greater_equal"),
}
conformer = blocks.ConformerEncoder(layers=2, width=96, hidden=192, kernel_size=7, max_distance=8)
network = blocks.net_dict(
    encoder=blocks.Linear(width)(conformer(blocks.SpecAugment()(blocks.Placeholder()))),
    started=layer("prefix_in_time", "data:classes", prefix=0),
    embedded=layer("linear", "started", n_out=width),
    history=label_model | {"from": "embedded"},
    joint=layer("combine", ["encoder", "history"], kind="add", activation="tanh", allow_broadcast_all_sources=True),
    probs=layer("softmax", "joint", target="classes", loss="transducer"),
    frames=layer("length", "encoder"),
    alignment=layer("rec", [], unit=step, include_eos=True, max_seq_len="max_len_from('base:encoder') * 2 + 10"),
    output=layer("drop_blanks", "alignment", target="classes", only_on_search=True),
)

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
