"""Spelled names and numbers on AN4, by fine-tuning whisper-tiny.

    python rnn.py configs/speech_whisper.py ++corpus DIR
    python rnn.py configs/speech_whisper.py ++corpus DIR ++task search ++search_output_file test.txt

DIR is a copy of github.com/cmusphinx/an4. The 100 utterances of the first four and the last four training speakers
serve as dev data.
"""

from pathlib import Path

pretrained = "openai/whisper-tiny"
model = "work/an4-whisper/model"
corpus = "data/an4"


def transcripts(part):  # from lines such as <s> YES </s> (an251-fash-b)
    text = Path(corpus, "etc", f"an4_{part}.transcription").read_text().lower().replace("<s>", "").replace("</s>", "")
    return [(f"{name[1:-1]}.wav", " ".join(words)) for *words, name in map(str.split, text.splitlines())]


def recordings(listed, **audio):
    # Whisper pads to 30 seconds, ten times these recordings. It soon learns to do without, which saves time.
    audio |= {"padded_len": None}
    return {"class": "AudioTableDataset", "path": corpus, "transcripts": dict(listed).get, "audio": audio}


listed = transcripts("train")
speeds = {"rnd_zoom_switch": 0.7, "rnd_stretch_switch": 0, "rnd_pitch_switch": 0}
train = recordings(listed[48:-52], random_permute=speeds) | {"seq_ordering": "laplace:.200"}
dev, search_data = recordings(listed[:48] + listed[-52:]), recordings(transcripts("test"))

freeze = ["output/rec/embedding", "*positions"]
max_seqs = 12
optimizer, gradient_clip_global_norm = "adam", 1.0
learning_rate, learning_rate_warmup_steps, learning_rate_step_decay = 1e-4, 30, "linear"
num_epochs = 3
learning_rate_control_error_measure, load_epoch = "dev_wer", "best"
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
search_options = {"language": "en", "max_length": 40}
