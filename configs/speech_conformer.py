"""Spelled names and numbers on AN4, from nothing: a Conformer with joint CTC and attention search.

    python rnn.py configs/speech_conformer.py ++corpus DIR
    python rnn.py configs/speech_conformer.py ++corpus DIR ++task search ++search_output_file test.txt

DIR is a copy of github.com/cmusphinx/an4. The 100 utterances of the first four and the last four training speakers
serve as dev data.
"""

from pathlib import Path

from rnnframe import blocks

model = "work/an4/model"
corpus = "data/an4"


def transcripts(part):  # from lines such as <s> YES </s> (an251-fash-b)
    text = Path(corpus, "etc", f"an4_{part}.transcription").read_text().replace("<s>", "").replace("</s>", "")
    return [(f"{name[1:-1]}.wav", " ".join(words)) for *words, name in map(str.split, text.splitlines())]


def recordings(listed, **audio):
    audio |= {"features": "db_mel_filterbank", "norm_mean": "per_seq", "norm_std_dev": "per_seq"}
    options = {"path": corpus, "transcripts": dict(listed).get, "audio": audio, "targets": "words"}
    return {"class": "AudioTableDataset", **options}


listed = transcripts("train")
speeds = {"rnd_zoom_switch": 1, "rnd_zoom_lower": 0.85, "rnd_zoom_upper": 1.15}
speeds |= {"rnd_stretch_switch": 0, "rnd_pitch_switch": 0}
train = recordings(listed[48:-52], random_permute=speeds) | {"seq_ordering": "laplace:.200"}
dev, search_data = recordings(listed[:48] + listed[-52:]), recordings(transcripts("test"))

# Frames of 80 ms, a short kernel and a late SpecAugment let CTC find its alignment within a few epochs.
features, text = blocks.Placeholder(), blocks.Placeholder(name="data:classes")
spectrogram = blocks.SplitDims("F", [-1, 1])(blocks.SpecAugment(max_feature_share=0.25, start_step=500)(features))
for _ in range(2):
    spectrogram = blocks.Conv([3, 3], "same", 32, strides=2, activation="relu")(spectrogram)
size = {"layers": 4, "width": 96, "hidden": 288, "downsampling": [2], "kernel_size": 7, "max_distance": 8}
encoder = blocks.ConformerEncoder(**size, dropout=0.15, attention_dropout=0.0, hidden_dropout=0.0)
decoder = blocks.AttentionDecoder(width=96, embedding_width=64, attention_width=64, dropout=0.2, loss_scale=0.5)
frames = encoder(blocks.MergeDims("static")(spectrogram))
ctc = blocks.Softmax(target=text, loss="ctc", loss_scale=0.5, loss_opts={"beam_width": 1})
network = blocks.net_dict(ctc=ctc(frames), output=decoder(frames, text))

behavior_version = 21
batch_size, shuffle_batches = 3000, True
optimizer = {"class": "muon", "weight_decay": 0.3, "adam_beta_2": 0.98}
gradient_clip_global_norm = 5.0
learning_rate, learning_rate_warmup_steps, learning_rate_step_decay = 0.002, 100, "linear"
num_epochs = 130
learning_rate_control_error_measure, dev_metrics_interval = "dev_wer", 20
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
search_options = {"beam_size": 8, "ctc_scale": 0.9}
