import copy

import numpy as np
import pytest

from demos.numpy_beam_search import beam_search
from rnnframe import ConfigError, DataError, Model
from rnnframe.core.registry import register_layer_class
from rnnframe.network import Mode
from rnnframe.registry import own_classes
from rnnframe.search.choice import Choice
from tests.support import families
from tests.support.families import linear
from tests.support.running import EXTERN_DATA, make_batch, plan_of, seeded_params

BATCH = make_batch(frames=(5, 7, 0, 3))


def model_of(network, **settings):
    return Model(network, EXTERN_DATA, seeded_params(plan_of(network, Mode.SEARCH), 0.8), **settings)


def tangled():
    """Layers after the choice read this step's values, old values, the step index and a growing history."""
    return families.attention(
        {
            "index": {"class": "cast", "from": ":i", "dtype": "float32"},
            "label": linear("output", 2),
            "embedding": linear(["label", "query", "prev:state", "prev:prev:label"], 3, "tanh"),
            "placed": families.add("embedding", "index"),
            "history": {"class": "cum_concat", "from": "placed"},
            "summary": {"class": "reduce", "from": "history", "mode": "mean", "axes": "T"},
            "readout": linear(["state", "prev:summary", "context"], 5, "tanh"),
        },
        choice={"length_normalization_exponent": 0.7, "prob_scale": 0.8},
        include_eos=True,
        beam_size=5,
    )


def attending_transducer():
    label_model = {
        "embedding": linear("data", 4),
        "output": families.self_attention("embedding", attention_left_only=True),
    }
    return families.transducer(unit={"class": "subnetwork", "from": "data", "subnetwork": label_model})


def assert_same_search(model, decoder):
    expected = model.search(BATCH)["output"]
    for row, beam in enumerate(beam_search(decoder, BATCH)):
        alive = expected.scores[row] > -1e20
        labels = [x[:n].tolist() for x, n in zip(expected.values[row][alive], expected.lengths[row], strict=False)]
        assert [each.labels for each in beam] == labels
        np.testing.assert_allclose([each.score for each in beam], expected.scores[row][alive], 1e-4, 1e-5)


@pytest.mark.parametrize("family", [families.attention, families.transformer, families.transducer])
def test_a_search_in_numpy_gives_the_built_in_results(family):
    model = model_of(family())
    assert_same_search(model, model.decoder())


def test_an_empty_subclass_of_choice_is_decoded_step_by_step():
    with own_classes({}):
        register_layer_class(type("SameChoice", (Choice,), {"layer_class": "same_choice"}))
        model = model_of(families.attention(choice={"class": "same_choice"}), eager=True)
    assert_same_search(model, model.decoder())


@pytest.mark.parametrize("family", [tangled, attending_transducer])
def test_any_layer_may_stand_before_or_after_the_choice(family):
    model = model_of(family(), eager=True)
    assert_same_search(model, model.decoder())


def advanced(decoder, encoded, state, labels):
    for label in labels:
        state = decoder.feed(encoded, decoder.step(encoded, state)[1], [label] * len(state["sequence"]))
    return state


def joined(*states):
    def padded(arrays):
        shape = np.max([x.shape for x in arrays], 0)
        return [np.pad(x, [(0, 0), *((0, n) for n in (shape - x.shape)[1:])]) for x in arrays]

    return {name: np.concatenate(padded([state[name] for state in states])) for name in states[0]}


@pytest.mark.parametrize("family", [families.transformer, attending_transducer])
def test_hypotheses_of_any_sequences_and_ages_step_together(family):
    decoder = model_of(family(), eager=True).decoder()
    encoded, first = decoder.start(BATCH)
    before = copy.deepcopy(first)
    paths = [(3, [1]), (0, [2, 0, 3]), (3, []), (1, [1, 1]), (3, [2, 1])]
    forks = [advanced(decoder, encoded, decoder.select(first, [row]), labels) for row, labels in paths]
    together = advanced(decoder, encoded, joined(*forks), [2])
    alone = [decoder.step(encoded, advanced(decoder, encoded, fork, [2]))[0][0] for fork in forks]
    np.testing.assert_allclose(decoder.step(encoded, together)[0], alone, 1e-4, 1e-5)
    np.testing.assert_equal(first, before)


@pytest.fixture(scope="module")
def started():
    decoder = model_of(families.attention() | {"best": {"class": "decide", "from": "output"}}, eager=True).decoder()
    return decoder, *decoder.start(BATCH)


def test_the_state_has_each_state_var_by_name_and_nothing_of_the_encoder(started):
    decoder, encoded, state = started
    state = advanced(decoder, encoded, decoder.select(state, [1] * 9), [1])
    assert {name: value.squeeze().shape for name, value in state.items()} == {
        **dict.fromkeys(["sequence", "step", "ended", "output/prev:coverage/output:lengths"], (9,)),
        **dict.fromkeys(["output/state/c", "output/state/h"], (9, 4)),
        **dict.fromkeys(["output/prev:embedding/output", "output/prev:context/output"], (9, 3)),
        "output/prev:coverage/output": (9, 7),
    }
    assert encoded["base:encoder"].shape == (4, 7, 3)
    assert encoded["max_steps"].tolist() == [5, 7, 0, 3]


def test_the_encoder_is_not_repeated_for_each_hypothesis(monkeypatch):
    import tensorflow as tf

    decoder = model_of(families.transformer(), eager=True).decoder()
    encoded, state = decoder.start(BATCH)
    shapes, gather = [], tf.gather
    monkeypatch.setattr(tf, "gather", lambda x, *a, **k: shapes.append(tuple(np.shape(x))) or gather(x, *a, **k))
    decoder.step(encoded, decoder.select(state, [0, 1, 1, 3, 0]))
    assert shapes
    assert encoded["base:encoder"].shape not in shapes


def test_a_state_may_come_back_as_lists(started):
    decoder, encoded, state = started
    as_lists = {name: value.tolist() for name, value in state.items()}
    np.testing.assert_array_equal(decoder.step(encoded, as_lists)[0], decoder.step(encoded, state)[0])


def test_a_mistake_of_the_caller_gets_a_message(started):
    decoder, encoded, state = started
    waiting = decoder.step(encoded, state)[1]
    for call, message in [
        (lambda: decoder.step(encoded, waiting), "call `feed` first"),
        (lambda: decoder.feed(encoded, state, [0] * 4), "call `step` first"),
        (lambda: decoder.feed(encoded, waiting, [0]), "each of 4 hypotheses, found 1"),
        (lambda: decoder.feed(encoded, waiting, [0, 1, 2, 4]), "labels from 0 to 3, found 4"),
        (lambda: decoder.feed(encoded, waiting, [0.5] * 4), "vector of integers"),
        (lambda: decoder.select(state, [-1]), "rows from 0 to 3, found -1"),
        (lambda: decoder.step(encoded, decoder.select(state, [])), "no hypothesis"),
        (lambda: decoder.step(encoded, {"sequence": [0]}), "the state lacks"),
        (lambda: decoder.step(state, encoded), "the first result of `start`"),
        (lambda: decoder.step(encoded, (encoded, state)), "unpack the pair"),
        (lambda: decoder.select(encoded, [0]), "the state lacks 'sequence'"),
        (lambda: decoder.step(encoded, state | {"output/state/c": np.zeros((3, 4))}), r"\[4, 4\] for 'output/state/c'"),
        (lambda: decoder.step(encoded, state | {"sequence": np.arange(1, 5)}), "from 0 to 3, found 4"),
    ]:
        with pytest.raises(DataError, match=message):
            call()


SECOND = {"class": "choice", "from": "prob", "beam_size": 3}
SCORES = {"class": "choice_get_beam_scores", "from": "output"}


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (families.ctc(), "nothing to decode step by step"),
        (families.attention({"second": SECOND, "embedding": linear(["output", "second"], 3)}), "'output/second'"),
        (families.attention({"score": SCORES, "end": {"class": "compare", "from": "score", "value": 0}}), "/score'"),
    ],
)
def test_a_network_that_only_the_built_in_search_can_drive_is_refused(network, message):
    with pytest.raises(ConfigError, match=message):
        model_of(network).decoder()
