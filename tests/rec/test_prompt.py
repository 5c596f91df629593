"""A loop's `prompt`, against the same loop without one, run over the prompt and the target together."""

import numpy as np
import pytest

from rnnframe import ConfigError
from rnnframe.network import Mode
from rnnframe.tensor.dim import BATCH
from tests.support.families import linear, lstm, self_attention
from tests.support.running import PLAIN, Runner, assert_close, assert_same, plan_of

EXTERN_DATA = {key: {"dim": 5, "sparse": True} for key in ("data", "classes")}
PROMPTS, TARGETS = [[3, 1, 4, 2], [2], [], [4, 4]], [[1, 0], [3, 3, 2, 0], [4, 0], [0]]
ATTENDING = {
    "placed": {"class": "positional_encoding", "from": "embedded", "add_to_input": True, "learned_positions": 12},
    "first": self_attention(["placed", "prev:embedded"], num_key_heads=1, rotary_base=10, attention_left_only=True),
    "hidden": self_attention("first", attention_left_only=True),
}
RECURRENT = {"first": lstm("embedded"), "hidden": self_attention("first", attention_left_only=True)}


def network(layers, start=1, **options):
    unit = {
        "embedded": linear("prev:output", 4),
        **layers,
        "probs": {"class": "softmax", "from": "hidden", "target": "classes", "loss": "ce"},
        "output": {"class": "choice", "from": "probs", "target": "classes", "beam_size": 2, "initial_output": start},
        "end": {"class": "compare", "from": "output", "value": 0},
    }
    return {"output": {"class": "rec", "from": [], "unit": unit, "target": "classes", "max_seq_len": 3, **options}}


def padded(sequences):
    lengths = np.array([len(each) for each in sequences], np.int32)
    return np.array([[*each, *[0] * (6 - len(each))] for each in sequences], np.int32), lengths


def log_prob(layers, prompt, target):
    start, *rest = prompt or [1]
    runner = Runner(network(layers, start), Mode.EVAL, ["output/probs"], extern_data=EXTERN_DATA, **PLAIN)
    probs = runner.outputs({"classes": padded([[*rest, *target]])})["output/probs"].values[0]
    return sum(np.log(probs[len(rest) + step, label]) for step, label in enumerate(target))


@pytest.mark.parametrize("layers", [ATTENDING, RECURRENT], ids=["attending", "recurrent"])
def test_only_the_target_is_scored_and_both_loops_train_alike(layers):
    batch = {"data": padded(PROMPTS), "classes": padded(TARGETS)}
    fast, plain = (
        Runner(network(layers, prompt="data"), extern_data=EXTERN_DATA, **settings)(batch) for settings in ({}, PLAIN)
    )
    assert_close(fast[0].objective, -sum(log_prob(layers, *pair) for pair in zip(PROMPTS, TARGETS, strict=True)))
    assert_same(fast, plain)


@pytest.mark.parametrize(
    ("layers", "settings"),
    [(ATTENDING, {}), (ATTENDING, {"jit_compile": True}), (ATTENDING, PLAIN), (RECURRENT, {})],
    ids=["one pass", "XLA", "plain", "step by step"],
)
def test_a_search_continues_each_prompt(layers, settings):
    runner = Runner(network(layers, prompt="data"), Mode.SEARCH, extern_data=EXTERN_DATA, **settings)
    beam = runner.outputs({"data": padded(PROMPTS)})["output"]
    for row, prompt in enumerate(PROMPTS):
        labels = [*beam.values[row, 1, : beam.lengths[row, 1]], *[0] * int(beam.finished[row, 1])]
        assert_close(beam.log_probs[row, 1], log_prob(layers, prompt, labels))


def test_one_further_source_of_the_choice_needs_no_list():
    def combine(layer, scores_in, scores_base, **_):
        import tensorflow as tf

        return (
            scores_base + scores_in + tf.reshape(layer.explicit_search_sources[0].output.placeholder, scores_in.shape)
        )

    def search(further):
        net_dict = network({"hidden": lstm("embedded"), "bonus": linear(["embedded", "prev:bonus"], 5)}, prompt="data")
        net_dict["output"]["unit"]["output"] |= {"explicit_search_sources": further, "custom_score_combine": combine}
        return Runner(net_dict, Mode.SEARCH, extern_data=EXTERN_DATA, **PLAIN).outputs({"data": padded(PROMPTS)})

    assert_same(search("bonus"), search(["bonus"]))


@pytest.mark.parametrize(("layers", "loops"), [(ATTENDING, 0), (RECURRENT, 1)])
def test_a_prompt_takes_a_loop_of_its_own_only_if_a_layer_needs_steps(layers, loops):
    import tensorflow as tf

    def while_loops(**options):
        runner = Runner(network(layers, **options), Mode.SEARCH, extern_data=EXTERN_DATA)
        function = tf.function(runner.step, autograph=False).get_concrete_function(runner.program.signature, 0)
        return sum(operation.type.endswith("While") for operation in function.graph.get_operations())

    assert while_loops(prompt="data") - while_loops() == loops


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            {"step": linear("data:data", 4), "hidden": linear(["embedded", "step"], 4)},
            "have only labels, but the unit reads",
        ),
        ({"embedded": linear("output", 4), "hidden": linear("prev:embedded", 4)}, "begins as 'prev:output'"),
    ],
)
def test_a_unit_that_cannot_read_a_prompt_is_refused(layers, message):
    with pytest.raises(ConfigError, match=message):
        plan_of(network(layers, prompt="data"), extern_data=EXTERN_DATA)


NOISE = {"class": "random", "shape": [BATCH, 4], "distribution": "normal"}


def test_random_numbers_in_a_prompt_do_not_depend_on_optimisation():
    layers = {"noise": NOISE, "hidden": self_attention(["embedded", "noise"], attention_left_only=True)}
    fast, plain = (
        Runner(network(layers, prompt="data"), Mode.SEARCH, extern_data=EXTERN_DATA, **settings)
        for settings in ({"eager": True}, PLAIN)
    )
    assert_same(fast.outputs({"data": padded(PROMPTS)}), plain.outputs({"data": padded(PROMPTS)}))


def test_each_step_of_a_prompt_draws_anew():
    # The first step of the search is scored by the difference between the last two draws of the prompt.
    change = {"class": "combine", "kind": "sub", "from": ["prev:noise", "prev:earlier"]}
    layers = {"noise": NOISE, "earlier": {"class": "copy", "from": "prev:noise"}, "change": change}
    layers["hidden"] = {"class": "eval", "from": ["change", "embedded"], "eval": "source(0) + 0 * source(1)"}
    net_dict = network(layers, prompt="data", max_seq_len=1)
    beam = Runner(net_dict, Mode.SEARCH, extern_data=EXTERN_DATA, **PLAIN).outputs({"data": padded([[3, 1, 4], [3]])})
    after_two_draws, without_draws = beam["output"].log_probs[:, 0]
    assert after_two_draws != pytest.approx(without_draws, abs=1e-3)
