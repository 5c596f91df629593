import pytest

from rnnframe.network import Mode, Network
from rnnframe.network.label_axes import label_axes

# Every size is 4, so that no axis can be told by its size.
EXTERN_DATA = {key: {"dim": 4, "sparse": True} for key in ("data", "classes")}
STEP = {
    "embedded": {"class": "linear", "from": "prev:output", "n_out": 4, "with_bias": False},
    "state": {"class": "rec", "unit": "standardlstm", "from": ["prev:embedded", "prev:probs"], "n_out": 4},
    "probs": {"class": "softmax", "from": ["state", "base:summary"], "n_out": 4, "target": "classes", "loss": "ce"},
    "lm": {"class": "softmax", "from": "embedded", "n_out": 4, "with_bias": False},
    "fused": {"class": "combine", "kind": "mul", "from": ["lm", "probs"]},
    "output": {"class": "choice", "from": "fused", "target": "classes", "beam_size": 2},
    "end": {"class": "compare", "from": "output", "value": 0},
}


def axes_of(net_dict, mode):
    network = Network(net_dict, EXTERN_DATA)
    return label_axes(network.plan(mode, ["output"]), network.extern_data)


@pytest.mark.parametrize("mode", [Mode.TRAIN, Mode.SEARCH])
def test_an_encoder_and_a_decoder(mode):
    network = {
        "encoder": {"class": "rec", "unit": "nativelstm2", "from": "data", "n_out": 4},
        "summary": {"class": "reduce", "from": "encoder", "mode": "sum", "axes": "T"},
        "output": {"class": "rec", "from": [], "unit": STEP, "target": "classes", "max_seq_len": 3},
    }
    assert axes_of(network, mode) == {
        "encoder/rec/W": [(0, 0, "data")],
        "output/rec/embedded/W": [(0, 0, "classes")],
        "output/rec/state/rec/lstm_cell/kernel": [(0, 4, "classes")],
        "output/rec/probs/W": [(1, 0, "classes")],
        "output/rec/probs/b": [(0, 0, "classes")],
    } | ({"output/rec/lm/W": [(1, 0, "classes")]} if mode is Mode.SEARCH else {})


def test_a_table_and_a_ctc_output_outside_training():
    network = {
        "table": {"class": "variable", "shape": [4, 4], "add_batch_axis": False},
        "embedded": {"class": "gather", "from": "table", "position": "data", "axis": 0},
        "output": {"class": "softmax", "from": "embedded", "n_out": 5, "loss": "ctc", "with_bias": False},
    }
    assert axes_of(network, Mode.FORWARD) == {"table/table": [(0, 0, "data")], "output/W": [(1, 0, "classes")]}


def test_transposed_weights():
    transposed = {"n_out": 4, "use_transposed_weights": True, "with_bias": False}
    network = {
        "embedded": {"class": "linear", "from": "data", **transposed},
        "output": {"class": "softmax", "from": "embedded", "loss": "ce", **transposed},
    }
    assert axes_of(network, Mode.TRAIN) == {"embedded/W": [(1, 0, "data")], "output/W": [(0, 0, "classes")]}


def test_a_tied_output_layer_moves_with_its_embedding():
    tied = {"use_transposed_weights": True, "reuse_params": {"map": {"W": {"reuse_layer": "embedded"}, "b": None}}}
    network = {
        "embedded": {"class": "linear", "from": "data:classes", "n_out": 3},
        "output": {"class": "softmax", "from": "embedded", "loss": "ce"},
    }
    network["output"] |= tied
    assert axes_of(network, Mode.TRAIN) == {"embedded/W": [(0, 0, "classes")], "output/b": [(0, 0, "classes")]}
