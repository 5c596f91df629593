"""Search options and scorers against the enumeration of all results."""

import collections
import itertools

import numpy as np
import pytest

from rnnframe import ConfigError, Model, Scorer
from rnnframe.engine.decoding import searcher
from tests.support import text_models
from tests.support.text_models import (
    INPUTS,
    PairBonus,
    assert_ranked,
    attention_log_prob,
    attention_model,
    attention_network,
    attention_results,
    ctc_model,
    ctc_results,
    next_log_probs,
)

ALL = 130
"""A beam that holds every result."""
PREFIXES = ["a", "", "b a"]
CONSTRAINTS = {"min_length": 2, "no_repeat_ngram": 2, "prefix": PREFIXES, "suppress": ["c"], "suppress_first": ["c"]}


@pytest.fixture(scope="module")
def attention():
    return attention_model(eager=True)


@pytest.fixture(scope="module")
def ctc():
    return ctc_model(eager=True)


def allowed(words, row, options):
    size, prefix = options.get("no_repeat_ngram", 0), options.get("prefix", [""] * 3)[row].split()
    ngrams = [tuple(words[i : i + size]) for i in range(len(words) - size + 1)] if size else []
    return (
        len(words) >= options.get("min_length", 0)
        and len(set(ngrams)) == len(ngrams)
        and words[: len(prefix)] == prefix
        and not set(words) & set(options.get("suppress", ()))
        and not set(words[:1]) & set(options.get("suppress_first", ()))
    )


def check_attention(model, **options):
    for row, found in enumerate(model.hypotheses(INPUTS, beam_size=ALL, **options)):
        expected = {}
        for labels, log_prob in attention_results(INPUTS[row], options.get("max_length", 4)).items():
            emitted = [label for label in labels if label]
            if allowed([" abc"[label] for label in emitted], row, options):
                score = log_prob + sum(x.total(emitted, labels[-1] == 0) for x in options.get("scorers", ()))
                expected[labels] = score / len(labels) ** options.get("length_penalty", 0), log_prob
        assert_ranked(found, expected, end=(0,))


def check_ctc(model, **options):
    for row, found in enumerate(model.hypotheses(INPUTS, beam_size=ALL, **options)):
        expected = {}
        for labels, log_prob in ctc_results(INPUTS[row]).items():
            if allowed(["abc"[x] for x in labels], row, options) and len(labels) <= options.get("max_length", 9):
                score = log_prob + sum(scorer.total(labels) for scorer in options.get("scorers", ()))
                expected[labels] = score / max(len(labels), 1) ** options.get("length_penalty", 0), log_prob
        assert_ranked(found, expected)


CASES = [
    {},
    {"max_length": 3},
    {"length_penalty": 0.7},
    {"no_repeat_ngram": 1},
    {"suppress_first": ["a"]},
    {"scorers": [PairBonus(0.5), PairBonus(-0.2)]},
    *({name: value} for name, value in list(CONSTRAINTS.items())[:4]),
]
EVERYTHING = {**CONSTRAINTS, "max_length": 3, "length_penalty": 1.3, "scorers": [PairBonus(0.5)]}


@pytest.mark.parametrize("options", CASES, ids=lambda options: ",".join(options))
def test_each_option_equals_enumeration(attention, ctc, options):
    check_attention(attention, **options)
    check_ctc(ctc, **options)


@pytest.mark.parametrize(("make", "check"), [(attention_model, check_attention), (ctc_model, check_ctc)])
def test_all_options_together_under_xla(make, check):
    check(make(jit_compile=True), **EVERYTHING)


def test_changing_numbers_does_not_trace_again(monkeypatch):
    traces, traced = [], searcher.traced
    monkeypatch.setattr(searcher, "traced", lambda *arguments: traces.append(1) or traced(*arguments))
    model = attention_model()
    check_attention(model, **EVERYTHING)
    changed = {"min_length": 1, "no_repeat_ngram": 3, "prefix": ["c c", "b", ""], "suppress": [], "max_length": 4}
    changed = EVERYTHING | changed | {"length_penalty": 0, "scorers": [PairBonus(2.0)], "suppress_first": ["a"]}
    check_attention(model, **changed)
    together = model.hypotheses(INPUTS, beam_size=3, n_best=2, **changed)
    for text, prefix, hypotheses in zip(INPUTS, changed["prefix"], together, strict=True):
        alone = model.hypotheses(text, beam_size=3, n_best=2, **changed | {"prefix": prefix})
        assert [(x.text, pytest.approx(x.score, abs=1e-5)) for x in alone] == [(x.text, x.score) for x in hypotheses]
    assert (len(traces), len(together[0])) == (1, 2)


def test_options_that_change_nothing_give_the_net_dicts_results(ctc):
    model = attention_model(attention_network(beam_size=3, length_normalization=True), eager=True)
    plain = model.search(model.batch_of(INPUTS), ["decoder"])["decoder"]
    found = model.hypotheses(INPUTS, min_length=0)
    np.testing.assert_allclose([[x.score for x in beam] for beam in found], plain.scores, atol=1e-6)
    assert model.decode(INPUTS) == [beam[0].text for beam in found]
    assert ctc.decode(INPUTS) == ctc.decode(INPUTS, beam_size=1)


def test_a_prompt_is_read_but_is_not_scored_counted_or_given(attention):
    found = attention.hypotheses(INPUTS, prompt=["a </s> c", "", "b"], max_length=2, beam_size=ALL)
    for text, start, hypotheses in zip(INPUTS, (3, 0, 2), found, strict=True):
        assert_ranked(hypotheses, {labels: (x, x) for labels, x in attention_results(text, 2, start).items()}, (0,))


def test_a_prompt_does_not_count_in_the_net_dicts_length_normalization():
    model = attention_model(attention_network(length_normalization=True, beam_size=5), eager=True)
    short, long = (model.hypotheses(INPUTS[0], prompt=prompt, max_length=4) for prompt in ("", "a b c </s>"))
    assert [(x.text, pytest.approx(x.score)) for x in short] == [(x.text, x.score) for x in long]


def test_a_network_without_data_continues_its_inputs():
    network = attention_network()
    network["decoder"]["unit"]["logits"] = {"class": "copy", "from": "bigram"}
    found = attention_model(network, eager=True).hypotheses(["a b", "c"], max_length=1, suppress=["</s>"])
    assert [beam[0].labels for beam in found] == [[1 + text_models.BIGRAMS[last, 1:].argmax()] for last in (2, 3)]


def test_first_labels_and_a_forced_end_cost_nothing(attention):
    found = attention.hypotheses(INPUTS[0], first_labels=["b"], force_end=True, max_length=3, beam_size=ALL)
    expected = {(2, x, 0): next_log_probs(INPUTS[0], 2)[x] for x in (1, 2, 3)} | {
        (2, 0): next_log_probs(INPUTS[0], 2)[0]
    }
    assert_ranked(found, {x: (score, attention_log_prob(INPUTS[0], x)) for x, score in expected.items()}, (0,))


@pytest.mark.parametrize("options", [{"temperature": 2.0}, {"top_k": 2}, {"top_p": 0.7, "temperature": 1.5}])
def test_samples_follow_the_cut_distribution(attention, options):
    logits = next_log_probs(INPUTS[0], 0) / options.get("temperature", 1)
    order = np.argsort(-logits)[: options.get("top_k")]
    chances = np.exp(logits[order]) / np.exp(logits[order]).sum()
    chances = chances[np.cumsum(chances) - chances < options.get("top_p", 1)]
    samples = attention.hypotheses(INPUTS[0], n_best=4000, max_length=1, seed=1, **options)
    counts = collections.Counter((*x.labels, 0)[0] for x in samples)
    assert set(counts) == set(order[: len(chances)])
    np.testing.assert_allclose([counts[x] / 4000 for x in order[: len(chances)]], chances / chances.sum(), atol=0.03)


def test_ctc_samples_follow_the_sum_over_alignments(ctc):
    counts = collections.Counter(tuple(x.labels) for x in ctc.hypotheses(INPUTS[2], n_best=4000, top_k=0, seed=1))
    expected = ctc_results(INPUTS[2])
    assert counts.keys() <= expected.keys()
    np.testing.assert_allclose([counts[x] / 4000 for x in expected], np.exp(list(expected.values())), atol=0.03)


def test_samples_depend_on_the_seed_and_the_input_alone(attention):
    def texts(model, inputs, **options):
        return [
            [x.text for x in beam] for beam in model.hypotheses(inputs, temperature=3, top_k=3, n_best=20, **options)
        ]

    seeded = texts(attention, INPUTS, seed=7)
    assert seeded[1:2] == texts(attention, INPUTS[1:2], seed=7)
    assert seeded == texts(attention_model(jit_compile=True), INPUTS, seed=7)
    assert seeded != texts(attention, INPUTS, seed=8)
    assert texts(attention, INPUTS) != texts(attention, INPUTS)


def test_a_config_gives_defaults_that_a_call_changes():
    model = attention_model(search_options={"prefix": "c c", "beam_size": 2}, eager=True)
    assert [x.text[:3] for x in model.hypotheses(INPUTS[0])] == ["c c"] * 2
    assert model.decode(INPUTS, prefix=None, beam_size=1) == attention_model(eager=True).decode(INPUTS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 3}, "unknown search option 'beam'"),
        ({"beam_size": 0}, "'beam_size' must be at least 1"),
        ({"beam_size": 2, "n_best": 3}, "'n_best' is 3, but 'beam_size' is only 2"),
        ({"beam_size": 2, "top_k": 3}, "'top_k' samples"),
        ({"prefix": ["a"]}, "'prefix' has 1 texts for 3 inputs"),
        ({"suppress": ["d"]}, "search option 'suppress'.*'d' is not one of the model's labels"),
        ({"suppress": [3]}, "is the blank"),
        ({"prompt": "a"}, "'prompt' does not fit this model"),
        ({"force_end": True}, "'force_end' does not fit this model: it has no end label"),
        ({"language": "de"}, "'language' does not fit this model"),
    ],
)
def test_an_option_that_does_not_fit_gets_one_message(ctc, options, message):
    with pytest.raises(ConfigError, match=message):
        ctc.decode(INPUTS, **options)


def test_options_need_a_search():
    tagger = Model(
        {"output": {"class": "softmax", "from": "data", "target": "classes"}}, text_models.extern_data(["a"])
    )
    with pytest.raises(ConfigError, match="reads no 'choice' loop and no CTC output"):
        tagger.decode(INPUTS, beam_size=2)


class SummedBonus(Scorer):
    """It has no state of its own. Its network sums a row of bonuses for the start and for each label so far."""

    name = "lm"

    def step_network(self, labels):
        rows = {"class": "linear", "from": "data", "n_out": 4, "with_bias": False}
        return {"class": "subnetwork", "subnetwork": {"rows": rows, "output": {"class": "cumsum", "from": "rows"}}}

    def label_scores(self, inputs, state):
        return inputs.step_output

    def total(self, labels, ends=True):
        sums = np.cumsum(text_models.BONUS[[0, *labels]], 0)
        return sum(sums[place, label] for place, label in enumerate(labels))


def test_a_scorers_network_runs_once_for_each_label():
    check_attention(attention_model(params={"lm/rows/W": text_models.BONUS[:4]}, eager=True), scorers=[SummedBonus()])
    check_ctc(ctc_model({"lm/rows/W": text_models.BONUS[:3]}, eager=True), scorers=[SummedBonus()])


def test_a_loop_without_an_end_label_scores_the_end_after_its_last_frame():
    network, scorer = attention_network(), PairBonus(0.5)
    network["decoder"]["from"] = "frames"
    del network["decoder"]["unit"]["end"]
    found = attention_model(network, eager=True).hypotheses(INPUTS[1:], scorers=[scorer], beam_size=ALL)
    for text, hypotheses in zip(INPUTS[1:], found, strict=True):
        paths = {x: attention_log_prob(text, x) for x in itertools.product(range(4), repeat=len(text.split()))}
        assert_ranked(hypotheses, {x: (log_prob + scorer.total(x), log_prob) for x, log_prob in paths.items()})


def test_an_end_that_reads_more_than_the_label_takes_the_vocabularys_end_labels():
    network = attention_network()
    step = network["decoder"]["unit"]
    step |= {"at_label": step["end"], "late": {"class": "compare", "from": ":i", "value": 9}}
    step["end"] = {"class": "combine", "kind": "logical_or", "from": ["at_label", "late"]}
    check_attention(attention_model(network, eager=True), min_length=2)


def test_a_class_that_a_mask_removes_after_the_loop_is_the_blank():
    network = attention_network()
    network["decoder"]["from"], step = "frames", network["decoder"]["unit"]
    step["emits"] = step.pop("end") | {"kind": "not_equal"}
    network["kept"] = {"class": "masked_computation", "from": "decoder", "mask": "decoder/emits"}
    network["kept"]["unit"], network["output"]["from"] = {"class": "copy"}, "kept"
    found = attention_model(network, eager=True).hypotheses(INPUTS[2], prefix="b a", max_length=2, beam_size=ALL)
    expected = sorted((attention_log_prob(INPUTS[2], x) for x in [(0, 2, 1), (2, 0, 1), (2, 1, 0)]), reverse=True)
    assert [(x.text, x.score) for x in found] == [("b a", pytest.approx(score)) for score in expected]
