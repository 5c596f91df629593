"""A tiny model of each family, for `running.EXTERN_DATA`."""


def linear(sources, n_out, activation=None, **options):
    return {"class": "linear", "from": sources, "n_out": n_out, "activation": activation, **options}


def add(*sources, **options):
    return {"class": "combine", "kind": "add", "from": list(sources), **options}


def copy(source, **options):
    return {"class": "copy", "from": source, **options}


def subnetwork(layers, sources="data", **options):
    return {"class": "subnetwork", "from": sources, "subnetwork": layers, **options}


def lstm(sources, n_out=3, **options):
    return {"class": "rec", "from": sources, "unit": "nativelstm2", "n_out": n_out, **options}


def loop(unit, sources="data", **options):
    return {"class": "rec", "from": sources, "unit": unit, **options}


def decoder(unit, beam_size=3, choice=None, **options):
    """A loop over the labels of "classes", which it predicts from the unit's layer "readout"."""
    ending = {
        "prob": {"class": "softmax", "from": "readout", "target": "classes", "loss": "ce"},
        "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": beam_size, **(choice or {})},
        "end": {"class": "compare", "from": "output", "value": 0},
    }
    return loop(ending | unit, [], **{"target": "classes", "max_seq_len": "max_len_from('base:encoder')", **options})


def attention(unit=None, **options):
    steps = {
        "embedding": linear("output", 3),
        "state": {"class": "rnn_cell", "from": ["prev:embedding", "prev:context"], "unit": "lstmblock", "n_out": 4},
        "query": linear("state", 4),
        "coverage": add("prev:coverage", "weights"),
        "feedback": linear("prev:coverage", 4),
        "hidden": add("base:keys", "feedback", "query", activation="tanh", n_out=4),
        "energy": linear("hidden", 1),
        "weights": {"class": "softmax_over_spatial", "from": "energy"},
        "context": {"class": "generic_attention", "weights": "weights", "base": "base:encoder"},
        "readout": linear(["state", "prev:embedding", "context"], 5, "tanh"),
    }
    return {
        "encoder": lstm("data", direction=-1),
        "keys": linear("encoder", 4),
        "output": decoder(steps | (unit or {}), **options),
    }


def self_attention(source, **options):
    return {"class": "self_attention", "from": source, "n_out": 4, "num_heads": 2, "total_key_dim": 4, **options}


def transformer(**options):
    steps = {
        "embedding": linear("prev:output", 4),
        "placed": {"class": "positional_encoding", "from": "embedding", "add_to_input": True},
        "attended": self_attention("placed", attention_left_only=True),
        "query": {"class": "layer_norm", "from": "attended"},
        "context": {"class": "dot_attention", "from": "query", "base": "base:encoder", "base_ctx": "base:encoder"},
        "readout": add("placed", "attended", "context"),
    }
    return {
        "embedding": linear("data", 4),
        "placed": {"class": "positional_encoding", "from": "embedding", "add_to_input": True},
        "encoder": self_attention("placed"),
        "output": decoder(steps, **options),
    }


def ctc():
    return {
        "forward": lstm("data"),
        "pooled": {"class": "pool", "from": "forward", "mode": "max", "pool_size": [2], "padding": "same"},
        "output": {"class": "softmax", "from": "pooled", "loss": "ctc", "target": "classes"},
    }


def conformer():
    conv = {"class": "conv", "padding": "same", "n_out": 4, "activation": None}
    return {
        "front": {**conv, "from": "data", "filter_size": [3], "strides": 2},
        "distance": {"class": "relative_positional_encoding", "from": "front", "n_out": 2, "clipping": 2},
        "attended": self_attention("front", key_shift="distance"),
        "wide": linear("attended", 8),
        "gated": {"class": "gating", "from": "wide", "activation": "identity"},
        "depthwise": {**conv, "from": "gated", "filter_size": [3], "groups": 4},
        "normal": {
            "class": "batch_norm",
            "from": "depthwise",
            "masked_time": True,
            "update_sample_only_in_training": True,
            "delay_sample_update": True,
        },
        "residual": add("front", "normal", activation="swish"),
        "encoder": {"class": "layer_norm", "from": "residual"},
        "output": {"class": "softmax", "from": "encoder", "loss": "ctc", "target": "classes"},
    }


def transducer(beam_size=3, **masking):
    """One of "labels" for each frame. Label 0 is the blank, which the label model skips."""
    label_model = {"embedding": linear("data", 3), "output": lstm("embedding")}
    steps = {
        "emitted": {"class": "compare", "from": "output", "kind": "not_equal", "value": 0},
        "history": {
            "class": "masked_computation",
            "from": "prev:output",
            "mask": "prev:emitted",
            "unit": {"class": "subnetwork", "from": "data", "subnetwork": label_model},
            **masking,
        },
        "held": {"class": "unmask", "from": "history", "mask": "prev:emitted"},
        "joint": linear(["data:source", "held"], 5, "tanh"),
        "prob": {"class": "softmax", "from": "joint", "target": "labels", "loss": "ce"},
        "output": {
            "class": "choice",
            "from": "prob",
            "target": "labels",
            "beam_size": beam_size,
            "length_normalization": False,
        },
    }
    return {"encoder": linear("data", 4, "tanh"), "output": loop(steps, "encoder", include_eos=True)}


def full_sum_transducer():
    """For training only: its loss sums over all alignments."""
    return {
        "encoder": linear("data", 3, "tanh"),
        "started": {"class": "prefix_in_time", "from": "data:classes", "prefix": 0},
        "embedding": linear("started", 3),
        "prediction": lstm("embedding"),
        "joint": add("encoder", "prediction", activation="tanh", allow_broadcast_all_sources=True),
        "output": {"class": "softmax", "from": "joint", "loss": "transducer", "target": "classes"},
    }
