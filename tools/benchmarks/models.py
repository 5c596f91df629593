"""The benchmarks' config: plain net dicts that RETURNN runs too. The environment chooses the model and its data."""

import os

BEAM_SIZE, MAX_LENGTH, SORTED_TOGETHER = 8, 30, 500


def dense(sources, width, activation=None, **options):
    return {"class": "linear", "from": sources, "n_out": width, "activation": activation, **options}


def blstm(net, name, sources, width):
    for suffix, direction in (("left", 1), ("right", -1)):
        net[f"{name}_{suffix}"] = {"class": "rec", "unit": "nativelstm2", "from": sources, "n_out": width}
        net[f"{name}_{suffix}"]["direction"] = direction
    net[name] = {"class": "copy", "from": [f"{name}_left", f"{name}_right"]}
    return name


def with_decoder(net, step, readout, width):
    step["probs"] = {"class": "softmax", "from": readout, "target": "classes", "loss": "ce"}
    step["output"] = {"class": "choice", "from": "probs", "target": "classes", "beam_size": BEAM_SIZE}
    step["label"] = dense("output", width, with_bias=False, initial_output=0)
    step["end"] = {"class": "compare", "from": "output", "value": 0}
    net["output"] = {"class": "rec", "from": [], "unit": step, "target": "classes", "max_seq_len": MAX_LENGTH}
    net["best"] = {"class": "decide", "from": "output", "target": "classes", "is_output_layer": True}
    net["best"]["only_on_search"] = True
    return net


def attention(width):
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
    return with_decoder(net, step, "readout", width // 2)


def transformer(width, heads, depth):
    def add(net, name, stream, *layers):
        """`stream` plus a chain of layers on its normalised value. A function is given the name of the one before."""
        chain = [{"class": "layer_norm"}, *layers, dense(None, width)]
        for index, layer in enumerate(chain):
            before = f"{name}{index - 1}" if index else stream
            net[f"{name}{index}"] = layer(before) if callable(layer) else {**layer, "from": before}
        net[name] = {"class": "combine", "kind": "add", "from": [stream, f"{name}{len(chain) - 1}"]}
        return name

    def reading(n):
        """Attention to the encoder, whose keys and values are computed outside the loop."""
        for part in ("keys", "values"):
            net[f"flat_{part}{n}"] = dense("encoder", width)
            net[f"{part}{n}"] = {**by_head, "from": f"flat_{part}{n}"}
        product = {"class": "dot", "red1": "F", "red2": "F", "var1": "T", "var2": "T?"}
        return [
            dense(None, width),
            by_head,
            lambda query: {**product, "from": [f"base:keys{n}", query]},
            {"class": "softmax_over_spatial", "energy_factor": (width // heads) ** -0.5},
            lambda weights: {"class": "generic_attention", "weights": weights, "base": f"base:values{n}"},
            {"class": "merge_dims", "axes": [f"dim:{heads}", f"dim:{width // heads}"]},
        ]

    mixing = {"class": "self_attention", "n_out": width, "num_heads": heads, "total_key_dim": width}
    by_head = {"class": "split_dims", "axis": "F", "dims": (heads, width // heads)}
    wide = dense(None, 4 * width, "relu")
    placed = {"class": "positional_encoding", "add_to_input": True}
    # As large as the positions, so that a short training learns to read the input.
    embedding = dense("data", width, forward_weights_init="random_normal_initializer(stddev=0.5)")
    net = {"embedding": embedding, "placed": {**placed, "from": "embedding"}}
    step = {"placed": {**placed, "from": "prev:label"}}
    source = target = "placed"
    for n in range(depth):
        source = add(net, f"wide{n}_", add(net, f"self{n}_", source, mixing), wide)
        target = add(step, f"self{n}_", target, {**mixing, "attention_left_only": True})
        target = add(step, f"wide{n}_", add(step, f"read{n}_", target, *reading(n)), wide)
    net["encoder"], step["readout"] = ({"class": "layer_norm", "from": stream} for stream in (source, target))
    return with_decoder(net, step, "readout", width)


def ctc(width, depth):
    net, source = {}, "data"
    for n in range(depth):
        source = blstm(net, f"blstm{n}", source, width)
    net["output"] = {"class": "softmax", "from": source, "target": "classes", "loss": "ctc"}
    net["output"]["loss_opts"] = {"beam_width": 1}
    return net


def labels(count):
    return {"dim": count, "sparse": True}


# The architecture and its sizes; the input and the target; their mean lengths; the sequences in a batch.
MODELS = {
    "small_attention": (attention, {"width": 160}, labels(30), labels(50), 9, 8, 100),
    "large_attention": (attention, {"width": 320}, labels(4000), labels(4000), 16, 16, 48),
    "transformer": (transformer, {"width": 256, "heads": 8, "depth": 3}, labels(4000), labels(4000), 16, 16, 48),
    "blstm_ctc": (ctc, {"width": 320, "depth": 2}, {"dim": 80}, labels(30), 150, 12, 16),
}

chosen = MODELS[os.environ["BENCHMARK_MODEL"]]
architecture, sizes, source_kind, target_kind, source_length, target_length, max_seqs = chosen
network = architecture(**sizes)
extern_data = {"data": source_kind, "classes": target_kind}
folder = os.environ.get("BENCHMARK_DATA", ".")
train = {"class": "HDFDataset", "files": [f"{folder}/train.hdf"], "seq_ordering": f"laplace:.{SORTED_TOGETHER}"}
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
