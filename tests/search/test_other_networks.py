"""Neural language models, the internal one and ensembles, against the enumeration of all results."""

import functools
import itertools
import json

import numpy as np
import pytest

from rnnframe import ConfigError, DataError, Model, blocks
from rnnframe.deploy.export import export_model
from rnnframe.engine.checkpoints.files import write_checkpoint
from rnnframe.lazy import tf
from tests.support import text_models, transducers
from tests.support.enumerated_search import check, model_of
from tests.support.families import linear
from tests.support.ngrams import BackOff
from tests.support.plain_search import log_softmax
from tests.support.text_models import BIGRAMS, FRAMES, INPUTS, assert_ranked, attention_model, ctc_model, frames_of

NAMES = ["b", "<unk>", "</s>", "a", "a@@"]
"""The language models have other numbers than the searching models, whose labels are "a@@", "a" and "b"."""
NUMBERS, END = [4, 3, 0], 2
VOCABULARY = {"sparse": True, "dim": 5, "vocab": {"labels": NAMES, "unknown_label": "<unk>", "seq_postfix": [END]}}
DELAYED = {"classes": VOCABULARY, "delayed": {"sparse": True, "dim": 5}}
PROBS = {"class": "softmax", "from": "state", "target": "classes", "loss": "ce"}
CHOICE = {"class": "choice", "from": "probs", "target": "classes", "initial_output": END}
STOP = {"class": "compare", "from": "output", "value": END}


def choosing(**unit):
    unit = {"probs": PROBS, "output": CHOICE, "end": STOP, **unit}
    return {"output": {"class": "rec", "from": [], "target": "classes", "unit": unit}}


def transformer():
    (target,) = blocks.placeholders({"classes": VOCABULARY})
    block = blocks.TransformerLanguageModel(width=4, heads=2, layers=1, start_label=END, end_label=END)
    return blocks.net_dict(output=block(target))


LANGUAGE_MODELS = {
    "lstm": lambda: (
        {
            "embedded": linear("data:delayed", 3),
            "state": {"class": "rec", "unit": "lstm", "from": "embedded", "n_out": 4},
            "output": PROBS,
        },
        "output",
    ),
    "loop over the input": lambda: (
        {
            "embedded": linear("data:delayed", 3),
            "state": {
                "class": "rec",
                "from": "embedded",
                "unit": {"output": linear(["data:source", "prev:output"], 4)},
            },
            "output": PROBS | {"class": "linear", "activation": "log_softmax"},
        },
        "output",
    ),
    "choice": lambda: (
        choosing(embedded=linear("output", 3), state=linear(["prev:embedded", "prev:state"], 4, "tanh")),
        "output/probs",
    ),
    "transformer": lambda: (transformer(), "output/probabilities"),
}


def with_random_weights(network, extern_data, seed=0, **settings):
    random = np.random.default_rng(seed)
    params = {name: random.normal(size=x.shape) for name, x in Model(network, extern_data).params.items()}
    return Model(network, extern_data, params, eager=True, **settings)


@functools.cache
def language_model(kind):
    """A model, and the log-probability that teacher forcing gives to each sentence of up to four labels."""
    network, layer = LANGUAGE_MODELS[kind]()
    model = with_random_weights(network, DELAYED)
    sentences = [x for length in range(5) for x in itertools.product(range(3), repeat=length)]
    rows = np.array([[END, *(NUMBERS[x] for x in labels), *[END] * (5 - len(labels))] for labels in sentences])
    lengths = np.array([len(labels) + 1 for labels in sentences])
    scores = model.forward({"delayed": (rows[:, :-1], lengths), "classes": (rows[:, 1:], lengths)}, [layer])[
        layer
    ].values
    scores = np.take_along_axis(scores, rows[:, 1:, None], 2)[..., 0]
    totals = [
        (x[:n] if kind == "loop over the input" else np.log(x[:n])).sum() for x, n in zip(scores, lengths, strict=True)
    ]
    return model, dict(zip(sentences, totals, strict=True))


@pytest.mark.parametrize("kind", LANGUAGE_MODELS)
@pytest.mark.parametrize("search", ["attention", "ctc"])
def test_a_language_model_adds_its_log_probability(search, kind):
    lm, totals = language_model(kind)
    check(model_of(search, "bpe", eager=True), search, lambda labels: 0.7 * totals[labels], lm=lm, lm_scale=0.7)


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize(
    "output", [{"activation": "log_softmax"}, {"loss": "sampling_loss"}, {"loss_opts": {"input_type": "logits"}}]
)
def test_a_language_model_may_give_log_probabilities_or_logits(output, in_loop):
    layers = {"state": linear("data:source" if in_loop else "data:delayed", 3)}
    layers["output"] = PROBS | {"class": "linear", **output}
    loop = {"class": "rec", "from": "data:delayed", "target": "classes", "unit": layers}
    lm, model = (
        with_random_weights({"output": loop} if in_loop else layers, DELAYED),
        model_of("ctc", "bpe", eager=True),
    )
    scores = lm.forward({"delayed": ([[END, NUMBERS[2]]], [2])})["output"].values[0]
    (found,) = model.hypotheses("x", lm=lm, lm_scale=1, prefix=[2], max_length=1, n_best=1)
    expected = log_softmax(scores[0])[NUMBERS[2]] + log_softmax(scores[1])[END]
    assert found.score - found.log_prob == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("search", ["attention", "transducer"])
def test_a_language_model_s_folder_beside_another_scorer_under_xla(search, tmp_path):
    lm, totals = language_model("transformer" if search == "attention" else "choice")
    lm.save(tmp_path / "lm")
    model = model_of(search, "bpe", jit_compile=True)
    check(model, search, lambda x: None if 1 in x else 0.5 * totals[x], lm=tmp_path / "lm", suppress=["a"])


def test_a_language_model_reads_the_prompt():
    lm, totals = language_model("lstm")
    model = model_of("attention", "bpe", eager=True)
    first, second = model.hypotheses(INPUTS[0], lm=lm, lm_scale=1.0, prompt="b", beam_size=30, max_length=2)[:2]
    gains = [x.score - x.log_prob - totals[(2, *(y - 1 for y in x.labels))] for x in (first, second) if x.finished]
    assert gains == pytest.approx([gains[0]] * 2, abs=1e-4)


def test_the_internal_language_model_is_the_decoder_without_its_input():
    model = attention_model(eager=True)
    for text, found in zip(INPUTS, model.hypotheses(INPUTS, beam_size=130, ilm_scale=0.4), strict=True):
        results = text_models.attention_results(text)
        own = {xs: sum(log_softmax(BIGRAMS[x])[y] for x, y in itertools.pairwise((0, *xs))) for xs in results}
        assert_ranked(found, {xs: (p - 0.4 * own[xs], p) for xs, p in results.items()}, (0,))


def test_a_transducer_in_an_ensemble_without_its_internal_language_model():
    model, other = (with_random_weights(transducers.network(), transducers.EXTERN_DATA, seed) for seed in (0, 1))
    params = {name: x * (not name.startswith("frames/")) for name, x in model.params.items()}
    deaf = Model(transducers.network(), transducers.EXTERN_DATA, params, eager=True)
    found = model.hypotheses(transducers.INPUTS, beam_size=transducers.WIDE, ensemble=[other], ilm_scale=0.3)
    rows = np.array(list(itertools.product(range(3), repeat=4)))
    batch = {"data": ([[0]] * 81, [1] * 81), "classes": (rows, [4] * 81)}
    probs = deaf.forward(batch, ["probs"])["probs"].values[:, 0, :4]
    steps = np.log(np.take_along_axis(probs, rows[..., None], 2)[..., 0] / (1 - probs[..., 3]))
    internal = {tuple(row[:n]): step[:n].sum() for row, step in zip(rows, steps, strict=True) for n in range(5)}
    for text, hypotheses in zip(transducers.INPUTS, found, strict=True):
        totals = transducers.enumerated(model, text, others=[other])
        assert_ranked(hypotheses, {labels: (p - 0.3 * internal[labels], p) for labels, p in totals.items()})


OTHER_FRAMES, OTHER_BIGRAMS = FRAMES[::-1].copy(), BIGRAMS.T.copy()


def ensemble_log_prob(text, labels):
    members = [(FRAMES, BIGRAMS), (OTHER_FRAMES, OTHER_BIGRAMS), (OTHER_FRAMES, BIGRAMS)]
    return sum(
        np.log(
            np.mean([np.exp(log_softmax(pairs[x] + frames_of(text, frames).mean(0))[y]) for frames, pairs in members])
        )
        for x, y in itertools.pairwise((0, *labels))
    )


def test_an_ensemble_of_a_model_and_a_checkpoint_is_saved_with_the_model(tmp_path):
    write_checkpoint(f"{tmp_path}/other.007", {"frames/W": OTHER_FRAMES, "decoder/rec/bigram/W": BIGRAMS}, 0)
    member = attention_model(params={"frames/W": OTHER_FRAMES, "decoder/rec/bigram/W": OTHER_BIGRAMS})
    attention_model(search_options={"ensemble": [member, f"{tmp_path}/other.007"]}).save(tmp_path / "all")
    for path in tmp_path.glob("other*"):
        path.unlink()
    model = Model.load((tmp_path / "all").rename(tmp_path / "moved"), eager=True)
    for text, found in zip(INPUTS, model.hypotheses(INPUTS, beam_size=130), strict=True):
        expected = {labels: ensemble_log_prob(text, labels) for labels in text_models.attention_results(text)}
        assert_ranked(found, {labels: (p, p) for labels, p in expected.items()}, (0,))
    assert model.score(INPUTS[0], "b a") == pytest.approx(ensemble_log_prob(INPUTS[0], (2, 1, 0)), abs=1e-4)


def test_an_ensemble_of_ctc_models_averages_each_frame():
    mean = np.log((np.exp(log_softmax(FRAMES)) + np.exp(log_softmax(OTHER_FRAMES))) / 2)
    found = ctc_model(eager=True).hypotheses(INPUTS, beam_size=64, ensemble=[ctc_model({"output/W": OTHER_FRAMES})])
    for text, hypotheses in zip(INPUTS, found, strict=True):
        assert_ranked(hypotheses, {x: (p, p) for x, p in text_models.ctc_results(text, weights=mean).items()})


def test_an_export_holds_a_language_model_s_config_and_another_epoch(tmp_path):
    def write_config(name, **config):
        config["model"] = f"{tmp_path}/{name}"
        (tmp_path / f"{name}.py").write_text("".join(f"{key} = {value!r}\n" for key, value in config.items()), "utf-8")

    lm, totals = language_model("lstm")
    write_config("lm", network=LANGUAGE_MODELS["lstm"]()[0], extern_data=DELAYED)
    write_checkpoint(f"{tmp_path}/lm.001", lm.params, 0)
    options = {"lm": f"{tmp_path}/lm.py", "lm_scale": 1.0, "ensemble": [1], "ilm_scale": 0.0, "beam_size": 130}
    extern_data = text_models.extern_data(["</s>", "a@@", "a", "b"])
    network = text_models.attention_network() | {"output": {"class": "copy", "from": "decoder"}}
    write_config("model", network=network, extern_data=extern_data, search_options=options)
    for epoch, frames in ((1, OTHER_FRAMES), (2, FRAMES)):
        write_checkpoint(f"{tmp_path}/model.00{epoch}", {"frames/W": frames, "decoder/rec/bigram/W": BIGRAMS}, 0)
    export_model([str(tmp_path / "model.py"), str(tmp_path / "export")])
    search = tf.saved_model.load(str(tmp_path / "export")).signatures["search"]
    found = {key: x.numpy()[0] for key, x in search(data=tf.constant([[2, 1]]), data_lengths=tf.constant([2])).items()}
    ended = np.flatnonzero(found["output_finished"] & (found["output_scores"] > -1e9))
    assert len(ended) == 40
    for row in ended:
        labels = found["output"][row, : found["output_lengths"][row]].tolist()
        pairs = itertools.pairwise((0, *labels, 0))
        logits = [frames_of("z y", frames).mean(0) for frames in (FRAMES, OTHER_FRAMES)]
        own = sum(np.log(np.mean([np.exp(log_softmax(BIGRAMS[x] + z)[y]) for z in logits])) for x, y in pairs)
        assert found["output_scores"][row] == pytest.approx(own + totals[tuple(x - 1 for x in labels)], abs=1e-4)


def test_a_model_that_was_trained_further_is_read_again():
    network = text_models.attention_network()
    network["decoder"]["unit"]["probs"] |= {"target": "classes", "loss": "ce"}
    model, other = attention_model(eager=True), attention_model(network, eager=True)
    before = model.score("x", "a", ensemble=[other])
    other.fit([("x", "a")], num_epochs=1, learning_rate=1.0, log_verbosity=0)
    assert model.score("x", "a", ensemble=[other]) != pytest.approx(before)


@pytest.mark.parametrize(
    ("search", "options", "message"),
    [
        ("attention", lambda: {"lm": attention_model()}, "no language model, as its decoder reads 'data:data'"),
        ("attention", lambda: {"lm": ctc_model()}, "it is no language model"),
        ("attention", lambda: {"lm": 3.5}, "expected a model, or the name of one"),
        ("ctc", lambda: {"ilm_scale": 0.2}, "'ilm_scale' does not fit this model: it has no decoder"),
        ("ctc", lambda: {"ensemble": [model_of("attention", "bpe")]}, "member 1: it has another kind of decoder"),
        ("attention", lambda: {"ensemble": [attention_model()]}, "member 1: it has other labels"),
    ],
)
def test_a_network_that_does_not_fit_gets_one_message(search, options, message):
    with pytest.raises(ConfigError, match=message):
        model_of(search, "bpe", eager=True).decode("x", **options())


def test_labels_that_the_language_model_lacks_are_named():
    with pytest.raises(ConfigError, match="it lacks 1 of this model's labels: 'c'"):
        attention_model().decode("x", lm=language_model("lstm")[0])


def test_a_folder_cannot_have_a_config_of_its_own_run(tmp_path):
    attention_model(search_options={"lm": str(write_arpa(tmp_path))}).save(tmp_path / "model")
    (tmp_path / "model/files/lm/words.arpa").rename(tmp_path / "model/files/lm/words.py")
    (manifest,) = (tmp_path / "model").glob("*.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text().replace("words.arpa", "words.py"))))
    with pytest.raises(DataError, match=r"is a config.*trust_code=True"):
        Model.load(tmp_path / "model")


def write_arpa(folder):
    return BackOff(["a", "b"]).write(folder / "words.arpa")
