"""The benchmarks' config: plain net dicts that RETURNN runs too. The environment chooses the model and its data."""

import os


def dense(sources, width, activation=None, **options):
    return {"class": "linear", "from": sources, "n_out": width, "activation": activation, **options}


def blstm(net, name, sources, width):
    for suffix, direction in (("left", 1), ("right", -1)):
        net[f"{name}_{suffix}"] = {"class": "rec", "unit": "nativelstm2", "from": sources, "n_out": width}
        net[f"{name}_{suffix}"]["direction"] = direction
    net[name] = {"class": "copy", "from": [f"{name}_left", f"{name}_right"]}
    return name


def with_decoder(net, step, readout, width, beam_size):
    step["probs"] = {"class": "softmax", "from": readout, "target": "classes", "loss": "ce"}
    step["output"] = {"class": "choice", "from": "probs", "target": "classes", "beam_size": beam_size}
    step["label"] = dense("output", width, with_bias=False, initial_output=0)
    step["end"] = {"class": "compare", "from": "output", "value": 0}
    net["output"] = {"class": "rec", "from": [], "unit": step, "target": "classes", "max_seq_len": 30}
    net["best"] = {"class": "decide", "from": "output", "target": "classes", "is_output_layer": True}
    net["best"]["only_on_search"] = True
    return net


def attention(width, beam_size):
    net = {"embedding": dense("data", width // 2), "keys": dense("encoder", width)}
    blstm(net, "encoder", "embedding", width)
    step = {
        "state": {"class": "rec", "unit": "nativelstm2", "from": ["prev:label", "prev:context"], "n_out": width},
        "query": dense("state", width, with_bias=False),
        "sum": {"class": "combine", "kind": "add", "from": ["base:keys", "query"]},
        "squashed": {"class": "activation", "activation": "tanh", "from": "sum"},
        "energy": dense("squashed", 1, with_bias=False),
        "weights": {"class": "softmax_over_spatial", "from": "energy"},
        "context": {"class": "generic_attention", "weights": "weights", "base": "base:encoder"},
        "readout": dense(["state", "context"], width, "tanh"),
    }
    return with_decoder(net, step, "readout", width // 2, beam_size)


def transformer(width, heads, depth, beam_size):
    def add(net, name, stream, *layers):
        """`stream` plus a chain of layers on its normalised value. A function is given the name of the one before."""
        chain = [{"class": "layer_norm"}, *layers, dense(None, width)]
        for index, layer in enumerate(chain):
            before = f"{name}{index - 1}" if index else stream
            net[f"{name}{index}"] = layer(before) if callable(layer) else {**layer, "from": before}
        net[name] = {"class": "combine", "kind": "add", "from": [stream, f"{name}{len(chain) - 1}"]}
        return name

    mixing = {"class": "self_attention", "n_out": width, "num_heads": heads, "total_key_dim": width}
    reading = [
        dense(None, width),
        lambda query: {"class": "dot", "from": ["base:encoder", query], "red1": "F", "red2": "F"},
        {"class": "softmax_over_spatial", "energy_factor": width**-0.5},
        lambda weights: {"class": "generic_attention", "weights": weights, "base": "base:encoder"},
    ]
    wide = dense(None, 4 * width, "relu")
    placed = {"class": "positional_encoding", "add_to_input": True}
    net = {"embedding": dense("data", width), "placed": {**placed, "from": "embedding"}}
    step = {"placed": {**placed, "from": "prev:label"}}
    source = target = "placed"
    for n in range(depth):
        source = add(net, f"wide{n}_", add(net, f"self{n}_", source, mixing), wide)
        target = add(step, f"self{n}_", target, {**mixing, "attention_left_only": True})
        target = add(step, f"wide{n}_", add(step, f"read{n}_", target, *reading), wide)
    net["encoder"], step["readout"] = ({"class": "layer_norm", "from": stream} for stream in (source, target))
    return with_decoder(net, step, "readout", width, beam_size)


def ctc(width, depth):
    net, source = {}, "data"
    for n in range(depth):
        source = blstm(net, f"blstm{n}", source, width)
    net["output"] = {"class": "softmax", "from": source, "target": "classes", "loss": "ctc"}
    net["output"]["loss_opts"] = {"beam_width": 1}
    return net


def labels(count):
    return {"dim": count, "sparse": True}


# The net dict; the input and the target; their mean lengths; the sequences in a batch.
MODELS = {
    "small_attention": (attention(160, 8), labels(30), labels(50), 9, 8, 100),
    "large_attention": (attention(320, 8), labels(4000), labels(4000), 16, 16, 48),
    "transformer": (transformer(256, 8, 3, 8), labels(4000), labels(4000), 16, 16, 48),
    "blstm_ctc": (ctc(320, 2), {"dim": 80}, labels(30), 150, 12, 16),
}

network, source_kind, target_kind, source_length, target_length, max_seqs = MODELS[os.environ["BENCHMARK_MODEL"]]
extern_data = {"data": source_kind, "classes": target_kind}
folder = os.environ.get("BENCHMARK_DATA", ".")
train = {"class": "HDFDataset", "files": [f"{folder}/train.hdf"], "seq_ordering": "laplace:.500"}
dev = {"class": "HDFDataset", "files": [f"{folder}/dev.hdf"], "seq_ordering": "sorted"}
search_data = {"class": "HDFDataset", "files": [f"{folder}/test.hdf"]}

use_tensorflow = True
behavior_version = 12
cache_size = "0"
batch_size = 100_000
optimizer = {"class": "adam"}
learning_rate = 0.001
gradient_clip_global_norm = 5.0
num_epochs = 3
search_output_layer = "best"
search_output_file_format = "py"
search_do_eval = False
