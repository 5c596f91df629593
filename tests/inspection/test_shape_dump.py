import json
import math
import re
import subprocess
import sys

import pytest

from rnnframe import ConfigError
from rnnframe.core.registry import LAYERS
from rnnframe.inspection.shape_dump import dump_layer_shapes
from rnnframe.inspection.summary import Summary
from rnnframe.network import Mode
from rnnframe.tensor import BATCH
from tests.support.doc_examples import ROOT, run_page
from tests.support.registry import all_examples
from tests.support.running import Runner, make_batch, plan_of

UNEVEN = make_batch(frames=(11, 7), labels=(2, 3), others=(5, 4), steps=(1, 2))
EVEN = make_batch(frames=(11, 11), labels=(3, 3), others=(5, 5), steps=(2, 2))
SIZES = {"B": 2, "T": 11, "T_classes": 3, "T_other": 5, "T_steps": 2}


@pytest.fixture
def text(config, capsys):
    def dumped(*words, lines=()):
        dump_layer_shapes([config(*lines), *words])
        return capsys.readouterr().out

    return dumped


@pytest.fixture
def dump(text):
    return lambda *words, lines=(): json.loads(text("--json", *words, lines=lines))


@pytest.mark.parametrize("example", [x for x in all_examples() if x.kind == "layer"], ids=str)
def test_bound_shapes_and_bytes_are_those_of_a_real_run(example):
    plan = plan_of(example.network, Mode.EVAL)
    names = {str(dim.size) for layer in plan.layers for dim in layer.output.dims}
    summary = Summary(plan, {name: size for name, size in SIZES.items() if name in names})
    rows = {x.layer.path: x for x in summary.top_rows if x.runs and x.layer.path in example.network}
    is_packed = any(row.layer.output.batch_dim not in (None, BATCH) for row in rows.values())  # it leaves padding out
    results = Runner(example.network, Mode.EVAL, list(rows), eager=True).outputs(EVEN if is_packed else UNEVEN)
    assert "output" in rows
    for path, row in rows.items():
        values, sizes = results[path].values, list(row.shape.sizes)
        sizes[1:1] = [row.layer.output.beam] if row.layer.output.beam else []
        assert values.dtype.name == row.layer.output.dtype
        for found, planned in zip(values.shape, sizes, strict=True):
            # A size stays open only where the values decide it, and is then named after the layer that does.
            if isinstance(planned, int):
                assert found == planned, path
            else:
                assert {symbol.name for symbol in planned.symbols}.isdisjoint(SIZES), path
        if None not in row.shape.as_list():
            assert row.activation_bytes.value == values.nbytes


def test_the_table_has_a_line_for_each_layer_and_totals(text):
    lines = [re.split(r"\s{2,}", line) for line in text().splitlines()]
    assert ["encoder", "linear", "float32", "[B, T, 4]", "24", "20*B*T", "16*B*T"] in lines
    assert ["pooled", "pool", "float32", "[B, ceil(T/4), 4]", "16*B*ceil(T/4)"] in lines
    assert ["total params:", str(24 + (7 * 3 + 3) + ((3 + 4 + 4) * 16 + 16) + (8 * 7 + 7))] in lines


def test_bound_costs_are_the_values_of_the_formulas(dump, text):
    sizes = {"B": 32, "T": 501, "T_classes": 9}
    formulas, numbers = dump(), dump("--bind", "B=32", "T=501", "--bind=T_classes=9")
    for path, entry in {**formulas["layers"], "totals": formulas["totals"]}.items():
        bound = numbers["layers"].get(path) or numbers["totals"]
        for cost in ("multiply_adds", "activation_bytes"):
            assert eval(str(entry[cost]), {"ceil": math.ceil, **sizes}) == bound[cost]
    steps = (3 + 4 + 4) * 16 + 126 * 4 + 8 * 7
    assert numbers["totals"]["multiply_adds"] == 32 * (501 * 5 * 4 + 9 * steps)
    assert numbers["layers"]["pooled"]["shape"] == [32, 126, 4]
    assert text("--bind", "B=2,T=5").split()[-3:] == ["not", "bound:", "T_classes"]


def test_the_config_may_follow_the_bindings(config, capsys):
    dump_layer_shapes(["--json", "--bind", "B=2", "T=8", config()])
    assert json.loads(capsys.readouterr().out)["layers"]["pooled"]["shape"] == [2, 2, 4]


def test_an_axis_that_grows_needs_no_binding(text):
    heads = {"class": "self_attention", "num_heads": 1, "total_key_dim": 2, "n_out": 2, "attention_left_only": True}
    network = {"output": {"class": "rec", "from": "data", "unit": {"output": {**heads, "from": "data:source"}}}}
    shown = text("--bind", "B=2", "T=8", lines=[f"network = {network}"])
    assert "[2, t, 1, 2]" in shown
    assert "not bound" not in shown


def test_t_is_the_main_inputs_time_whatever_its_name(dump):
    lines = ["extern_data = {'audio': {'dim': 5}}", "network = {'output': {'class': 'copy', 'from': 'data:audio'}}"]
    assert dump("--bind", "T=9", lines=lines)["layers"]["output"]["shape"] == ["B", 9, 5]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--bind", "T=many"], "such as T=500"),
        (["--bind", "T=-1"], "such as T=500"),
        (["--bind", "T=1", "T=2"], "two values"),
        (["--bind", "T_clases=4"], "Did you mean 'T_classes'"),
        (["--graph", "config.py"], "must end in one of"),
        (["++task", "serch"], "Did you mean 'search'"),
    ],
)
def test_a_wrong_argument_is_named(text, words, message):
    with pytest.raises(ConfigError, match=message):
        text(*words)


def test_a_loop_shows_where_its_layers_run_and_its_state(dump):
    loop = dump()["loops"]["output"]
    assert {
        place: [path.removeprefix("output/") for path in loop[place]] for place in ("before", "inside", "after")
    } == {
        "before": ["output", "embedded"],
        "inside": ["state", "products", "energy", "weights", "context"],
        "after": ["probs"],
    }
    assert {name.removeprefix("output/"): x["shape"] for name, x in loop["state_vars"].items()} == {
        "prev:embedded/output": ["B", 3],
        "prev:context/output": ["B", 4],
        "state/c": ["B", 4],
        "state/h": ["B", 4],
    }
    assert {"before", "after"}.isdisjoint(dump("++optimize_move_layers_out", "False")["loops"]["output"])


def test_a_search_shows_its_beams_and_counts_every_hypothesis(dump):
    found = dump("++task", "search", "--bind", "B=2", "T=8", "T_output=6")
    assert [found["layers"][path]["beam"] for path in ("pooled", "output/state", "output")] == [None, 3, 3]
    assert found["layers"]["output/probs"]["multiply_adds"] == 2 * 3 * 6 * 8 * 7
    assert {"output/:scores", "output/:finished"} < found["loops"]["output"]["state_vars"].keys()


def test_params_have_running_statistics_and_count_shared_ones_once(dump):
    layers = {
        "first": {"class": "linear", "from": "data", "n_out": 5},
        "again": {"class": "linear", "from": "first", "n_out": 5, "reuse_params": "first"},
        "output": {"class": "batch_norm", "from": "again"},
    }
    found = dump(lines=[f"network = {layers}", "behavior_version = 12"])
    assert found["params"]["first/W"] == [5, 5]
    assert sorted(found["params"].values()) == [[5]] * 5 + [[5, 5]]
    assert [found["layers"][name]["params"] for name in layers] == [30, 0, 20]
    assert (found["layers"]["again"]["shares"], found["totals"]["params"]) == (["first/W", "first/b"], 50)


def test_it_shows_the_network_of_the_last_epoch(dump):
    lines = [
        "del network",
        "num_epochs = 3",
        "def get_network(epoch, **_): return {'output': {'class': 'linear', 'from': 'data', 'n_out': epoch}}",
    ]
    assert dump(lines=lines)["params"]["output/b"] == [3]


def test_the_script_needs_no_tensorflow_and_no_data_and_keeps_its_output_clean(config):
    path = config("print('hello')", "train = {'class': 'HDFDataset', 'files': ['missing.hdf']}", "load = 'missing'")
    command = [sys.executable, "-X", "importtime", ROOT / "tools/dump_layer_shapes.py", path, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["params"]["encoder/W"] == [5, 4]
    assert "hello" in done.stderr
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "numpy" in imported and imported.isdisjoint({"tensorflow", "sympy", "h5py", "matplotlib"})


def test_each_layer_of_a_long_chain_is_planned_once(dump, monkeypatch):
    planned, plan = [], LAYERS["linear"].plan
    monkeypatch.setattr(LAYERS["linear"], "plan", lambda self: planned.append(self) or plan(self))
    lines = [
        "names = ['data', *map(str, range(1999)), 'output']",
        "network = {name: {'class': 'linear', 'from': x, 'n_out': 5} for x, name in zip(names, names[1:])}",
    ]
    assert dump(lines=lines)["totals"]["multiply_adds"] == "50000*B*T"
    assert len(planned) == 2000


def test_the_manuals_examples(tmp_path):
    run_page("docs/shapes.md", tmp_path)
