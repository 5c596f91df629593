"""Spelling to pronunciation: a BLSTM encoder and an LSTM decoder with attention. `make demo` runs this config."""

directory = config.value("directory", "work/demo")  # noqa: F821  (rnnframe provides `config`)

train = {"class": "TextPairsDataset", "file": f"{directory}/train.tsv", "seq_ordering": "laplace:.2000"}
dev = {"class": "TextPairsDataset", "file": f"{directory}/dev.tsv"}
search_data = {"class": "TextPairsDataset", "file": f"{directory}/test.tsv", "alternatives": True}


def lstm(sources, **options):
    return {"class": "rec", "unit": "lstm", "from": sources, "n_out": 128, **options}


def linear(sources, n_out, **options):
    return {"class": "linear", "from": sources, "n_out": n_out, **options}


embedding = {"n_out": 64, "with_bias": False, "forward_weights_init": "random_normal(stddev=0.5)"}
step = {
    "state": lstm("prev:embedded"),
    "query": linear("state", 256, with_bias=False),
    "context": {"class": "dot_attention", "from": "query", "base": "base:encoder", "base_ctx": "base:encoder"},
    "readout": linear(["state", "context"], 256, activation="tanh"),
    "probs": {"class": "softmax", "from": "readout", "target": "classes", "loss": "ce"},
    "output": {"class": "choice", "from": "probs", "target": "classes", "beam_size": 4},
    "embedded": linear("output", **embedding),
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "embedded": linear("data", **embedding),
    "forward": lstm("embedded"),
    "backward": lstm("embedded", direction=-1),
    "encoder": {"class": "copy", "from": ["forward", "backward"]},
    "output": {"class": "rec", "from": [], "unit": step, "max_seq_len": "max_len_from('base:encoder') * 2 + 5"},
    "best": {"class": "decide", "from": "output", "target": "classes"},
}

behavior_version = 21
model = f"{directory}/model"
batch_size = 2000
max_seqs = 128
optimizer = {"class": "adam"}
gradient_clip_global_norm = 5.0
learning_rates = [0.004, 0.002, 0.0005]
num_epochs = 3
search_output_layer = "best"
search_do_eval = False
