"""Networks for the linear, elementwise, attention, recurrent and loop layers. The layer under test is "output"."""

from rnnframe.cells import CELLS
from tests.support.families import add, linear, loop, lstm, self_attention

GRID, LABELS, OTHER = "data:grid", "data:labels", "data:other"
VECTOR, POSITION = "data:vector", "data:position"


def layer(kind, source="data", /, **options):
    return {"class": kind, "from": source, **options}


def net(kind, source="data", given=None, /, **options):
    return {**(given or {}), "output": layer(kind, source, **options)}


POSITIVE = {"positive": layer("compare", kind="greater", value=0.0)}
VOICED = {"level": layer("reduce", mode="sum", axes="F"), "voiced": layer("compare", "level", kind="greater", value=0)}
KEPT = {**VOICED, "kept": layer("masked_computation", mask="voiced", unit=lstm("data", 2))}
WEIGHTS = {"energy": linear("data", 4), "weights": layer("softmax_over_spatial", "energy")}
KEYS = {"base": OTHER, "base_ctx": OTHER}
DISTANCE = {"distance": layer("relative_positional_encoding", n_out=2, clipping=2)}
BIAS = {"bias": {"class": "relative_position_bias", "n_out": 2, "num_buckets": 4, "max_distance": 3}}
PICKED = {"prob": layer("softmax", VECTOR, n_out=4), "picked": layer("choice", "prob", beam_size=2, search=True)}
FLAG = {"one": {"class": "constant", "value": 1}, "flag": layer("compare", "one", value=1)}
UNIT_OPTIONS = {
    "standardlstm": {"use_peepholes": True, "cell_clip": 0.5},
    "zoneoutlstm": {"zoneout_factor_cell": 0.2, "zoneout_factor_output": 0.1},
}

UNIT_EXAMPLES = {
    name: [net("rnn_cell", unit=name, n_out=3, unit_opts=UNIT_OPTIONS.get(name))]
    for name, unit in CELLS.entries.items()
    if name == unit.unit_names[0]
}

EXAMPLES = {
    "copy": [net("copy", ["data", VECTOR])],
    "dropout": [net("dropout", dropout=0.3)],
    "activation": [net("activation", activation="exp"), net("activation", GRID, activation="log_softmax")],
    "linear": [
        net("linear", ["data", VECTOR], n_out=3, activation="tanh", use_transposed_weights=True),
        net("linear", LABELS, n_out=3, with_bias=False),
    ],
    "softmax": [net("softmax", GRID, n_out=2)],
    "combine": [
        net("combine", ["data", VECTOR], kind="mul", with_bias=True),
        net("combine", [VECTOR, "size"], {"size": layer("activation", activation="exp")}, kind="truediv"),
        net("combine", ["data", OTHER], kind="add", allow_broadcast_all_sources=True),
    ],
    "compare": [net("compare", ["data", VECTOR], kind="less"), net("compare", LABELS, value=0)],
    "switch": [
        {**POSITIVE, "output": {"class": "switch", "condition": "positive", "true_from": VECTOR, "false_from": 2}}
    ],
    "eval": [
        net("eval", ["data", VECTOR], eval="tf.math.log(tf.square(source(0)) + 1) * source(1)"),
        net("eval", eval="tf.reverse(source(0), [-1])"),
        net("eval", eval=lambda source, **_: source(0) * 2),
    ],
    "dot": [
        net("dot", ["data", OTHER], red1="F", red2="F", var1="T", var2="T"),
        net("dot", ["data", GRID], reduce="T"),
    ],
    "softmax_over_spatial": [
        net("softmax_over_spatial", energy_factor=0.5),
        net("softmax_over_spatial", window_start=POSITION, window_size=2),
    ],
    "generic_attention": [{**WEIGHTS, "output": {"class": "generic_attention", "weights": "weights", "base": GRID}}],
    "dot_attention": [net("dot_attention", VECTOR, **KEYS)],
    "concat_attention": [net("concat_attention", VECTOR, **KEYS)],
    "gauss_window_attention": [
        net("gauss_window_attention", "centre", {"centre": linear(VECTOR, 1, "abs")}, base=OTHER, window_size=3)
    ],
    "positional_encoding": [
        net("positional_encoding", add_to_input=True),
        net("positional_encoding", n_out=5, offset=POSITION),
        net("positional_encoding", add_to_input=True, learned_positions=30),
    ],
    "relative_positional_encoding": [net("relative_positional_encoding", n_out=2, clipping=2)],
    "relative_position_bias": [BIAS | {"output": self_attention("data", position_bias="bias", energy_factor=1.0)}],
    "self_attention": [
        {"output": self_attention("data")},
        {**DISTANCE, "output": self_attention("data", key_shift="distance", attention_left_only=True)},
        {"output": self_attention("data", num_key_heads=1, rotary_base=10, with_bias=True, attention_left_only=True)},
    ],
    "rnn_cell": [net("rnn_cell", LABELS, unit="lstmblock", n_out=6, initial_state={"c": "var", "h": VECTOR})],
    "get_last_hidden_state": [net("get_last_hidden_state", "back", {"back": lstm("data", direction=-1)})],
    "rec": [
        {"output": loop({"output": linear(["data:source", "prev:output"], 3, "tanh", initial_output="var")})},
        {"output": loop({"output": add("data:source", "prev:output", initial_output=f"base:{VECTOR}")})},
    ],
    "subnetwork": [net("subnetwork", subnetwork={"output": linear(["data", f"base:{VECTOR}"], 2)})],
    "cond": [
        {
            **FLAG,
            "output": {"class": "cond", "condition": "flag", "true_layer": linear("data", 6), "false_layer": "data"},
        }
    ],
    "masked_computation": [net("masked_computation", "data", VOICED, mask="voiced", unit=lstm("data", 2))],
    "scaled_grad": [net("scaled_grad", scale=-0.5)],
    "unmask": [net("unmask", "kept", KEPT, mask="voiced")],
    "choice": [net("choice", "prob", PICKED, beam_size=2, search=True), net("choice", "prob", PICKED, target="labels")],
    "decide": [net("decide", "picked", PICKED)],
    "choice_get_beam_scores": [net("choice_get_beam_scores", "picked", PICKED)],
}
