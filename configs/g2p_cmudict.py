"""English spelling to pronunciation on CMUdict: a BLSTM encoder and an LSTM decoder with attention.

    python rnn.py configs/g2p_cmudict.py ++corpus DIR
    python rnn.py configs/g2p_cmudict.py ++corpus DIR ++task search ++search_output_file test.txt

The corpus is the usual split of CMUdict 0.7b without stress marks, from the examples of github.com/microsoft/CNTK.
Its training file also holds the dev words: take them out. `++train_file` and the like name files one by one.
"""

from rnnframe import blocks

model = "work/cmudict/model"
corpus = "data/cmudict"
train_file, dev_file, search_file = (f"{corpus}/{part}.tsv.gz" for part in ("train", "dev", "test"))

train = {"class": "TextPairsDataset", "file": train_file, "seq_ordering": "laplace:.1000"}
dev = {"class": "TextPairsDataset", "file": dev_file}
search_data = {"class": "TextPairsDataset", "file": search_file, "alternatives": True}

letters = blocks.Linear(64, with_bias=False, forward_weights_init="random_normal(stddev=0.5)", name="letters")
encoder = blocks.BlstmEncoder(layers=3, width=160, dropout=0.2)
decoder = blocks.AttentionDecoder(width=256, embedding_width=96, attention_width=64, coverage=False, dropout=0.1)
memory = encoder(letters(blocks.Placeholder()))
network = blocks.net_dict(output=decoder(memory, blocks.Placeholder(name="data:classes")))

behavior_version = 21
max_seqs = 256
optimizer = {"class": "adamw", "beta2": 0.98, "weight_decay": 0.1}
gradient_clip_global_norm = 5.0
learning_rate = 0.005
learning_rate_warmup_steps = 200
learning_rate_step_decay = "linear"
num_epochs = 15
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
