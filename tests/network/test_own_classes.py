"""A layer, a unit and a loss of the user's own."""

import textwrap
from pathlib import Path

import numpy as np
import pytest

from rnnframe import ConfigError, Data, Layer, Model, RecLayer, get_concat_sources_data_template, register_layer_class
from rnnframe.compat import load_config
from rnnframe.core.registry import LAYERS
from rnnframe.network import Mode
from rnnframe.registry import own_classes
from tests.support.families import loop
from tests.support.registry import with_subclasses
from tests.support.running import PLAIN, Runner, assert_close, assert_independent_of_batch, assert_same, make_batch

BATCH = make_batch()
DATA = np.nan_to_num(BATCH["data"][0][:, :-1])
VALID = (np.arange(9) < BATCH["data"][1][:, None])[..., None]
DEMO = Path(__file__).parents[2] / "demos" / "stateful_layer.py"

SCALING = """
from rnnframe import Layer, register_layer_class

@register_layer_class
class Scaling(Layer):
    layer_class = {name!r}

    def call(self, run):
        return run.input.placeholder * {factor}

extern_data = {{"data": {{"dim": 6}}}}
network = {{"output": {{"class": {name!r}, "from": "data"}}}}
"""
UNIT_AND_LOSS = """
import tensorflow as tf
from rnnframe import Cell, Loss, Matrix, Weights, frames_of, option, register_cell_class, register_loss_class

@register_cell_class
class Elman(Cell):
    unit_names = ("elman",)
    leak: float = option(0.0, "The share of the old state that stays.")

    def weights(self, inputs):
        return {"W": Weights([inputs, self.width], "input"), "U": Weights([self.width, self.width], "state")}

    def matrices(self, run):
        return {"input": Matrix(run.param("W")), "state": Matrix(run.param("U"))}

    def step(self, projected, state, run):
        h = self.leak * state["h"] + tf.tanh(projected + run.matrices["state"](state["h"]))
        return h, {"h": h}

@register_loss_class
class Power(Loss):
    loss_name = "power"
    exponent: float = option(2.0, "Of each distance.")

    def value(self, run):
        distance = tf.abs(run.input.placeholder - self.target_frames(run))
        return frames_of(run.input, tf.reduce_sum(distance**self.exponent, -1))

network = {"output": {"class": "rec", "from": "data", "unit": "elman", "n_out": 6, "unit_opts": {"leak": 0.5},
                      "loss": "power", "target": "data", "loss_opts": {"exponent": 3}}}
"""


@pytest.fixture(autouse=True)
def _classes_stay_in_this_test():
    with own_classes({}):
        yield


def config_of(text, directory):
    path = directory / f"config{len(list(directory.iterdir()))}.py"
    path.write_text(textwrap.dedent(text))
    return load_config(path)


def model_of(config):
    from rnnframe.engine.experiment import Experiment

    model, experiment = Model.__new__(Model), Experiment(config)
    model._start(experiment, experiment.final_stage(), None, "'params'")
    return model


def test_two_configs_that_use_one_name_live_side_by_side(tmp_path):
    twice, thrice = (model_of(config_of(SCALING.format(name="scaling", factor=x), tmp_path)) for x in (2, 3))
    assert_close(twice.forward(BATCH)["output"].values, 2 * DATA)
    assert_close(thrice.forward(BATCH)["output"].values, 3 * DATA)
    with pytest.raises(ConfigError, match="unknown layer class 'scaling'"):
        Runner({"output": {"class": "scaling"}})


def test_a_config_that_replaces_a_built_in_class_does_so_for_itself_alone(tmp_path):
    own = model_of(config_of(SCALING.format(name="copy", factor=2), tmp_path))
    plain = Model({"output": {"class": "copy", "from": "data"}}, {"data": {"dim": 6}})
    assert_close(plain.forward(BATCH)["output"].values, DATA)
    assert_close(own.forward(BATCH)["output"].values, 2 * DATA)


def test_a_model_keeps_its_class_when_the_name_is_registered_again():
    models = []
    for factor in (2, 3):
        variables = {"__name__": "notebook"}
        exec(SCALING.format(name="scaling", factor=factor), variables)
        models.append(Model(variables["network"], variables["extern_data"]))
    assert_close([model.forward(BATCH)["output"].values for model in models], [2 * DATA, 3 * DATA])


def test_a_unit_and_a_loss(tmp_path):
    config = config_of(UNIT_AND_LOSS, tmp_path)
    with own_classes(config.classes):
        run, plain = (Runner(config.typed_dict["network"], **settings) for settings in ({}, PLAIN))
    outcome, _ = whole = run(BATCH)
    states = [np.zeros((3, 6))]
    for frame in DATA.transpose(1, 0, 2):
        states.append(
            0.5 * states[-1] + np.tanh(frame @ run.params["output/rec/W"] + states[-1] @ run.params["output/rec/U"])
        )
    expected = np.stack(states[1:], 1) * VALID
    assert_close(outcome.outputs["output"].values, expected)
    assert_close(outcome.losses["output"], (np.abs(expected - DATA) ** 3).sum())
    assert_same(plain(BATCH), whole)
    assert_independent_of_batch(run, BATCH, whole)


def test_the_demos_layer_delays_its_input():
    config = load_config(DEMO)
    network = {"output": loop({"output": {"class": "delay", "from": "data:source", "steps": 2}})}
    with own_classes(config.classes):
        run = Runner(network, Mode.FORWARD)
    assert_close(run.outputs(BATCH)["output"].values, np.pad(DATA, [(0, 0), (2, 0), (0, 0)])[:, :9] * VALID)


def test_the_demo_learns_its_task(tmp_path, monkeypatch):
    from rnnframe.cli import main

    monkeypatch.chdir(tmp_path)
    assert main([str(DEMO)]) == 0
    labels = np.array([[3, 1, 4, 1, 5, 2]])
    found = Model.from_config(DEMO).forward({"data": (labels, np.array([6]))})["output"].values
    assert found.argmax(-1).tolist() == [[0, 0, 3, 1, 4, 1]]


def own_layer(**methods):
    register_layer_class(type("Own", (Layer,), {"layer_class": "own", "__module__": "config", **methods}))
    return {"class": "own", "from": "data:source"}


def test_a_layer_may_state_its_template_in_the_classic_way():
    def get_out_data_from_opts(cls, name, sources, **_):
        source = get_concat_sources_data_template(sources)
        return Data(name=name, shape=(None, 2 * source.dim))

    def call(self, run):
        import tensorflow as tf

        return tf.tile(run.input.get_placeholder_as_batch_major(), [1, 1, 2])

    layer = own_layer(get_out_data_from_opts=classmethod(get_out_data_from_opts), call=call) | {"from": "data"}
    result = Runner({"output": layer}, Mode.FORWARD).outputs(BATCH)["output"]
    assert_same(result[:2], (np.tile(DATA, 2), BATCH["data"][1]))


def test_an_output_that_contradicts_the_plan_is_refused():
    layer = own_layer(call=lambda self, run: run.input.placeholder[:, :2])
    with pytest.raises(ConfigError, match=r"layer 'output/output': expected its output to be \[B, 6\], but it is"):
        Runner({"output": loop({"output": layer})}, Mode.FORWARD)(BATCH)


def counting_plan(self):
    self.declare_state("count", Data(shape=(), batch_dim_axis=None))
    return self.input


@pytest.mark.parametrize("settings", [{}, PLAIN])
@pytest.mark.parametrize("searches", [False, True])
def test_the_loop_itself_creates_and_carries_a_state(settings, searches):
    created = []

    def first_state(self, run):
        created.append(self.scope.loop.create_state_var("count", initial_value=1.0))

    def call(self, run):
        state = self.scope.loop.state_vars["count"]
        assert state.template.batch_dim is None
        state.set_final_value(state.read() + 1)
        return run.input.placeholder * state.read()

    unit = {"output": own_layer(plan=counting_plan, first_state=first_state, call=call)}
    unit |= {"end": {"class": "compare", "from": ":i", "value": 99}} if searches else {}
    run = Runner({"output": loop(unit)}, Mode.FORWARD, **settings)
    assert_close(run.outputs(BATCH)["output"].values, DATA * np.arange(1, 10)[:, None])
    assert len(created) == 1


@pytest.mark.parametrize(
    ("first_state", "message"),
    [
        (lambda self, run: None, "was not set: call its set_final_value in every step"),
        (lambda self, run: [self.scope.loop.create_state_var("count", 0.0) for _ in range(2)], "is created twice"),
        (lambda self, run: self.scope.loop.create_state_var("count"), "needs an initial value or a data_shape"),
        (lambda self, run: self.scope.loop.create_state_var("other", 0.0), "must first be declared"),
    ],
)
def test_a_misused_state_is_an_error(first_state, message):
    layer = own_layer(plan=counting_plan, first_state=first_state, call=lambda self, run: run.input)
    with pytest.raises(ConfigError, match=f"layer 'output/output': .*{message}"):
        Runner({"output": loop({"output": layer})}, Mode.FORWARD, eager=True)(BATCH)


def doubled_by_options(cls, name, sources, n_out, **options):
    return super(cls, cls).get_out_data_from_opts(name, sources, n_out=2 * n_out, **options)


def doubled_outright(cls, name, sources, n_out):
    return Data(name=name, shape=(None, 2 * n_out))


@pytest.mark.parametrize("override", [doubled_by_options, doubled_outright])
def test_a_template_that_a_subclass_states_decides_its_parameters(override):
    network = {"output": {"class": "linear", "from": "data", "n_out": 2}}
    derived = Runner(with_subclasses(network, get_out_data_from_opts=classmethod(override)), Mode.FORWARD, eager=True)
    assert derived.params["output/W"].shape == (6, 4)
    expected = (DATA @ derived.params["output/W"] + derived.params["output/b"]) * VALID
    assert_close(derived.outputs(BATCH)["output"].values, expected)


def decoder():
    step = {
        "embedded": {"class": "linear", "from": "prev:output", "n_out": 3},
        "state": {
            "class": "rec",
            "unit": "lstm",
            "from": ["embedded", "prev:probs"],
            "n_out": 4,
            "initial_state": "var",
        },
        "probs": {"class": "softmax", "from": "state", "target": "classes", "loss": "ce"},
        "inner": {
            "class": "subnetwork",
            "from": "probs",
            "subnetwork": {"output": {"class": "choice", "from": "data", "target": "classes", "beam_size": 2}},
        },
        "output": {"class": "copy", "from": "inner"},
        "end": {"class": "compare", "from": "output", "value": 0},
    }
    return {
        "encoder": {"class": "rec", "unit": "lstm", "from": "data", "n_out": 2, "batch_norm": True, "loss": "as_is"},
        "output": {"class": "rec", "from": [], "unit": step, "max_seq_len": 4},
        "best": {"class": "decide", "from": "extra.search:output", "loss": "search_score"},
    }


@pytest.mark.parametrize(("mode", "layer"), [(Mode.EVAL, "extra.search:output"), (Mode.SEARCH, "output")])
def test_a_decoder_of_empty_subclasses_trains_and_searches_as_its_parents(mode, layer):
    derived, plain = (Runner(x, mode, [layer], eager=True) for x in (with_subclasses(decoder()), decoder()))
    assert derived.plan.outputs[layer].beam == 2
    assert derived.params.keys() == plain.params.keys()
    assert_same(derived(BATCH), plain(BATCH))


@pytest.mark.parametrize("mode", [Mode.FORWARD, Mode.SEARCH])
def test_every_state_of_a_loop_is_created_by_the_loop(mode):
    created = []

    def create_state_var(self, name, *rest):
        created.append(name)
        return RecLayer.create_state_var(self, name, *rest)

    register_layer_class(type("Own", (LAYERS["rec"],), {"layer_class": "own", "create_state_var": create_state_var}))
    run = Runner({"output": decoder()["output"] | {"class": "own"}}, mode, ["output", "output/probs"], eager=True)
    run(BATCH)
    assert sorted(created) == sorted(run.plan.output_layers["output"].state_vars)
    assert {"output/state/c", "output/state/h", "output/prev:output/output"} <= set(created)
