"""Spelling to pronunciation for a lexicon of your own, in any script: a word, a tab and its phones in each line.

    python rnn.py configs/g2p_lexicon.py ++train_file TRAIN.tsv ++dev_file DEV.tsv ++model DIR/model
    python rnn.py configs/g2p_lexicon.py ++model DIR/model ++task search ++search_file WORDS ++search_output_file OUT

WORDS has a word in each line, with or without its phones. github.com/sigmorphon/2020 (task 1) has 15 lexicons to try.
"""

from rnnframe import blocks, open_dataset

task = "train"
model = "work/lexicon/model"
train_file, dev_file, search_file = "train.tsv", "dev.tsv", ""

# Accents and the letters within a Hangul syllable are labels of their own, so that rare characters are no strangers.
lexicon = {"class": "TextPairsDataset", "source": {"units": "characters", "decompose": True}}
train = {**lexicon, "file": train_file, "seq_ordering": "laplace:.256"}
dev = {**lexicon, "file": dev_file}
search_data = {**lexicon, "file": search_file} if search_file else "-"

letters = blocks.Linear(64, with_bias=False, forward_weights_init="random_normal(stddev=0.5)", name="letters")
encoder = blocks.BlstmEncoder(layers=2, width=96, dropout=0.3)
decoder = blocks.AttentionDecoder(
    width=128, embedding_width=64, attention_width=64, dropout=0.3, beam_size=4, length_ratio=4
)
memory = encoder(encoder.dropped(letters(blocks.Placeholder()), 0.2))
network = blocks.net_dict(output=decoder(encoder.dropped(memory), blocks.Placeholder(name="data:classes")))

behavior_version = 21
optimizer = {"class": "adamw", "beta2": 0.98, "weight_decay": 0.1}
gradient_clip_global_norm = 5.0
learning_rate = 0.01
learning_rate_warmup_steps = 50
learning_rate_step_decay = "linear"
max_seqs = 64
if task == "train":  # a small lexicon needs more passes and smaller batches than a large one
    words = len(open_dataset(train))
    max_seqs = min(max(round(words**0.5), 8), 256)
    num_epochs = min(max(round(1800 / words**0.5), 10), 150)

load_epoch = "best"
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
