"""Spelling to pronunciation in the 15 languages of SIGMORPHON 2020, with one model: a tag tells it the language.

    python rnn.py configs/g2p_multilingual.py ++corpus DIR
    python rnn.py configs/g2p_multilingual.py ++corpus DIR ++task search ++search_output_file dev.txt

DIR has the lexicons of task 1 in github.com/sigmorphon/2020, such as dut_train.tsv and dut_dev.tsv, in any subfolders.
The search writes a file for each language, and `++searched test` gives it the test words.
"""

from pathlib import Path

from rnnframe import blocks

model = "work/multilingual/model"
corpus = "data/sigmorphon2020"
searched = "dev"
languages = "ady arm bul dut fre geo gre hin hun ice jpn kor lit rum vie"

tags = {code: f"<{code}>" for code in languages.split()}
spelling = {"units": "characters", "decompose": True, "protected_symbols": list(tags.values())}


def lexicon(code, part):
    name = f"{code}_{part}.tsv"
    file = min(Path(corpus).rglob(name), default=Path(corpus, name))
    return {"class": "TextPairsDataset", "file": str(file), "source": spelling, "source_prefix": tags[code]}


def mix(part):
    return {"class": "CombinedDataset", "datasets": {code: lexicon(code, part) for code in tags}}


train, dev = mix("train") | {"seq_ordering": "laplace:.4000"}, mix("dev")
search_data = {code: lexicon(code, searched) for code in tags}

# The tag comes first in each word. Its embedding goes with every letter, so that no LSTM has to remember the language.
word, spread = blocks.Placeholder(), {"with_bias": False, "forward_weights_init": "random_normal(stddev=0.5)"}
language = blocks.Linear(32, **spread, name="language")(blocks.Gather(position=0, axis="T")(word))
letters = blocks.Linear(96, **spread, name="embedding")(word)
encoder = blocks.BlstmEncoder(layers=2, width=128, dropout=0.2)
decoder = blocks.AttentionDecoder(
    width=192, embedding_width=96, attention_width=64, dropout=0.2, beam_size=4, length_ratio=4
)
memory = encoder(blocks.Copy()(encoder.dropped(letters, 0.1), language))
memory = blocks.Copy()(encoder.dropped(memory), language)
network = blocks.net_dict(output=decoder(memory, blocks.Placeholder(name="data:classes")))

behavior_version = 21
max_seqs, shuffle_batches = 192, True
optimizer = {"class": "adamw", "beta2": 0.98, "weight_decay": 0.1}
gradient_clip_global_norm = 5.0
learning_rate, learning_rate_warmup_steps, learning_rate_step_decay = 0.007, 200, "linear"
num_epochs = 20
learning_rate_control_error_measure, dev_metrics_interval = "dev_ser", 5
cleanup_old_models = {"keep_last_n": 4, "keep_best_n": 1, "keep": []}
averaged_epochs = 4
