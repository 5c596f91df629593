"""Each unit against its equations in NumPy: along time in both directions, and step by step in a loop."""

import numpy as np
import pytest

from rnnframe.cells import CELLS
from rnnframe.network import Mode
from tests.support.families import loop
from tests.support.running import PLAIN, Runner, assert_close, make_batch

BATCH = make_batch(frames=(3, 0, 4))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def normalized(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-12)


def native(p, x, c, h, forget_bias=0.0):
    j, i, f, o = np.split(x @ p["W"] + h @ p["W_re"] + p["b"], 4)
    c = sigmoid(f + forget_bias) * c + sigmoid(i) * np.tanh(j)
    return (h := sigmoid(o) * np.tanh(c)), c, h


def standard(p, x, c, h, forget_bias=1.0, use_peepholes=False, cell_clip=np.inf):
    i, j, f, o = np.split(np.append(x, h) @ p["kernel"] + p["bias"], 4)
    w_i, w_f, w_o = (p[f"w_{gate}_diag"] if use_peepholes else 0 for gate in "ifo")
    c = np.clip(sigmoid(f + forget_bias + w_f * c) * c + sigmoid(i + w_i * c) * np.tanh(j), -cell_clip, cell_clip)
    return (h := sigmoid(o + w_o * c) * np.tanh(c)), c, h


def zoneout(p, x, c, h, zoneout_factor_cell, zoneout_factor_output, use_zoneout_output=False):
    output, new_c, new_h = standard(p, x, c, h)
    h = zoneout_factor_output * h + (1 - zoneout_factor_output) * new_h
    return h if use_zoneout_output else output, zoneout_factor_cell * c + (1 - zoneout_factor_cell) * new_c, h


def layer_norm(p, x, c, h):
    gates = normalized(x @ p["W_ff"]) * p["gamma_input_below"] + p["beta_input_below"]
    i, j, f, o = np.split(gates + normalized(h @ p["W_re"]) * p["gamma_state_below"], 4)
    c = normalized(sigmoid(f) * c + sigmoid(i) * np.tanh(j)) * p["gamma_new_c"] + p["beta_new_c"]
    return (h := sigmoid(o) * np.tanh(c)), c, h


def gru(p, x, c, h):
    r, u = np.split(sigmoid(np.append(x, h) @ p["gates/kernel"] + p["gates/bias"]), 2)
    h = u * h + (1 - u) * np.tanh(np.append(x, r * h) @ p["candidate/kernel"] + p["candidate/bias"])
    return h, c, h


def elman(p, x, c, h):
    return (h := np.tanh(np.append(x, h) @ p["kernel"] + p["bias"])), c, h


def highway(p, x, c, h, depth):
    for level in range(depth):
        below = 0 if level else x @ p["W"] + p["b"]
        candidate, gate = np.split(h @ p[f"depth_{level}/W"] + below, 2)
        h = sigmoid(gate) * np.tanh(candidate) + (1 - sigmoid(gate)) * h
    return h, c, h


ZONES = {"zoneout_factor_cell": 0.3, "zoneout_factor_output": 0.2}
UNITS = [
    ("nativelstm2", native, {}),
    ("LSTM", native, {"forget_bias": 0.5}),
    ("standardlstm", standard, {}),
    ("standardlstm", standard, {"use_peepholes": True, "cell_clip": 0.4}),
    ("BasicLSTM", standard, {"forget_bias": 0.0}),
    ("zoneoutlstm", zoneout, ZONES),
    ("zoneoutlstm", zoneout, {**ZONES, "use_zoneout_output": True}),
    ("LayerNormVariantsLSTM", layer_norm, {}),
    ("gru", gru, {}),
    ("BasicRNN", elman, {}),
    ("rhn", highway, {"depth": 2}),
]


def test_every_unit_has_a_reference():
    own = {unit for unit in CELLS.entries.values() if unit.__module__.startswith("rnnframe.")}
    assert {CELLS[name] for name, *_ in UNITS} == own


@pytest.mark.parametrize("settings", [{"eager": True}, PLAIN], ids=["fast", "plain"])
@pytest.mark.parametrize(("unit", "equations", "options"), UNITS)
def test_a_unit_follows_its_equations(unit, equations, options, settings):
    cell = {"class": "rnn_cell", "unit": unit, "n_out": 6, "unit_opts": options, "initial_state": "data:vector"}
    step = cell | {"from": "data:source", "initial_state": "base:data:vector", "reuse_params": "base:output"}
    network = {
        "output": cell,
        "backward": cell | {"direction": -1, "reuse_params": "output"},
        "steps": loop({"output": step}),
        "last": {"class": "get_last_hidden_state", "from": "backward"},
    }
    run = Runner(network, Mode.FORWARD, list(network), **settings)
    found = {name: result.values for name, result in run.outputs(BATCH).items()}
    params = {name.removeprefix("output/rec/").split("_cell/")[-1]: value for name, value in run.params.items()}
    for row, (frames, length) in enumerate(zip(*BATCH["data"], strict=True)):
        for names, order in ((("output", "steps"), 1), (("backward",), -1)):
            c = h = BATCH["vector"][0][row]
            expected = np.zeros((length, 6))
            for time in range(length)[::order]:
                expected[time], c, h = equations(params, frames[time], c, h, **options)
            for name in names:
                assert_close(found[name][row], expected, name)
        assert_close(found["last"][row], h if equations in (gru, elman, highway) else np.append(c, h))


def test_zoneout_in_training_keeps_each_value_or_takes_the_new_one():
    options = {"zoneout_factor_output": 0.3, "use_zoneout_output": True}
    network = {"output": {"class": "rec", "unit": "zoneoutlstm", "n_out": 20, "unit_opts": options}}
    values = Runner(network, eager=True).outputs(make_batch(frames=[9] * 8))["output"].values
    assert np.isclose(values[:, 1:], values[:, :-1], atol=1e-6).mean() == pytest.approx(0.3, abs=0.05)


def test_the_last_state_of_a_unit_in_a_loop_is_read_from_outside():
    cell = {"class": "rnn_cell", "unit": "lstm", "n_out": 2}
    network = {"output": cell, "steps": loop({"output": cell | {"from": "data:source", "reuse_params": "base:output"}})}
    network |= {f"{name}_last": {"class": "get_last_hidden_state", "from": name} for name in network}
    found = Runner(network, Mode.FORWARD, ["output_last", "steps_last"], eager=True).outputs(BATCH)
    assert_close(found["steps_last"].values, found["output_last"].values)
