"""The n-gram model, the lexicon, hot words and the word bonus, against the enumeration of all results."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from rnnframe import ConfigError, DataError, Model, blocks
from rnnframe.datasets.vocabularies.sentence_pieces import learn_pieces
from rnnframe.datasets.vocabularies.vocabulary import open_vocabulary
from rnnframe.deploy.export import export_model
from rnnframe.engine.checkpoints.files import write_checkpoint
from rnnframe.lazy import tf
from rnnframe.search.labels import LabelSet
from rnnframe.search.words.label_texts import LabelTexts
from rnnframe.search.words.word_lists import WordList, hot_phrases, lexicon_words
from tests.support import text_models
from tests.support.enumerated_search import LABELS, check, model_of
from tests.support.ngrams import BackOff
from tests.support.text_models import FRAMES, INPUTS, assert_ranked

WORD_MODEL = BackOff(["a", "b", "ab", "abb", "aab", "ä"])
HOT = {"ab": 1.5, "a a": 2.0, "a b a": 0.7, "b": -0.4}
OPTIONS = {"lm_scale": 0.7, "word_bonus": 0.3, "lexicon": ["a", "b", "ab"], "hotwords": HOT}


def words_of(kind, labels):
    names, join = LABELS[kind]
    if join:
        return join([names[x] for x in labels]).split()
    return bytes(b"\xc3\xa4 "[x] for x in labels).decode(errors="replace").split()


def word_score(words, options):
    if not set(words) <= set(options.get("lexicon", words)):
        return None
    runs = [" ".join(words[start:stop]) for start, stop in itertools.combinations(range(len(words) + 1), 2)]
    bonuses = options.get("word_bonus", 0) * len(words) + sum(options.get("hotwords", {}).get(x, 0) for x in runs)
    return bonuses + options.get("lm_scale", 0) * WORD_MODEL.log_prob(words)


def check_words(model, search, kind, lm, options):
    files = {"lm": lm} if "lm_scale" in options else {}
    check(model, search, lambda labels: word_score(words_of(kind, labels), options), **options, **files)


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    return WORD_MODEL.write(tmp_path_factory.mktemp("ngram") / "words.arpa")


@pytest.mark.parametrize(
    ("name", "kind"), [("lm_scale", "bpe"), ("word_bonus", "pieces"), ("lexicon", "characters"), ("hotwords", "bpe")]
)
def test_each_scorer_alone_equals_enumeration(lm, name, kind):
    check_words(model_of("ctc", kind, eager=True), "ctc", kind, lm, {name: OPTIONS[name]})


@pytest.mark.parametrize(("search", "kind"), [("attention", "bpe"), ("ctc", "pieces"), ("transducer", "characters")])
def test_all_together_equal_enumeration(lm, search, kind):
    model = model_of(search, kind, eager=True)
    check_words(model, search, kind, lm, OPTIONS)


def test_no_hot_words_change_nothing():
    check(model_of("ctc", "characters", eager=True), "ctc", lambda labels: 0, hotwords=[])


def test_a_word_may_be_spelt_in_single_bytes(lm):
    options = {"lm_scale": 0.5, "hotwords": {"ä": 1.0}}
    model = model_of("ctc", "bytes", eager=True)
    check_words(model, "ctc", "bytes", lm, options)
    check_words(model, "ctc", "bytes", lm, options | {"lexicon": ["ä", "ää"]})


def test_a_narrow_ctc_beam_keeps_a_result_when_the_frames_stop_within_a_word():
    """The frames say "a aba" quite clearly, which may only become "a abab"."""
    network = {"output": {"class": "softmax", "from": "data", "with_bias": False, "target": "classes", "loss": "ctc"}}
    extern_data = text_models.extern_data(LABELS["characters"][0])
    extern_data["classes"]["vocab"]["class"] = "CharacterTargets"
    model = Model(network, extern_data, {"output/W": np.eye(3, 4) * 5 - [0, 0, 0, 9]}, eager=True)
    assert model.decode("x z x y x", lexicon=["a", "abab", "aaab", "abbb"], beam_size=2).split()[0] == "a"


def test_a_transducer_that_merges_alignments(lm):
    extern_data = text_models.extern_data(LABELS["pieces"][0])
    source, target = blocks.placeholders(extern_data)
    decoder = blocks.TransducerDecoder(width=4, max_labels_per_frame=2, name="")
    model = Model(blocks.net_dict(output=decoder(blocks.Embedding(5)(source), target)), extern_data, eager=True)
    plain = model.hypotheses("x y", beam_size=3**5)
    scores = ((x, word_score(words_of("pieces", x.labels), OPTIONS)) for x in plain)
    expected = {tuple(x.labels): (x.log_prob + score, x.log_prob) for x, score in scores if score is not None}
    assert len(plain) == 121
    assert_ranked(model.hypotheses("x y", beam_size=3**5, lm=lm, **OPTIONS), expected)
    # The word is too long for two frames, but its look-ahead draws a narrow beam into it.
    tempted = model.hypotheses("x y", beam_size=2, lexicon=["abbbbb", "bbbbbb"], word_bonus=20.0)
    assert tempted and tempted[0].score == pytest.approx(tempted[0].log_prob)


def test_alone_as_in_a_batch(lm):
    model, options = model_of("ctc", "characters", eager=True), OPTIONS | {"lm": lm, "beam_size": 3}
    for text, together in zip(INPUTS, model.hypotheses(INPUTS, **options), strict=True):
        alone = model.hypotheses(text, **options)
        assert [(x.text, pytest.approx(x.score, abs=1e-5)) for x in alone] == [(x.text, x.score) for x in together]


def test_an_export_under_xla_holds_the_tables(tmp_path):
    options = OPTIONS | {"lm": str(WORD_MODEL.write(tmp_path / "lm")), "beam_size": 3}
    extern_data = text_models.extern_data(LABELS["pieces"][0])
    network = {"output": {"class": "softmax", "from": "data", "with_bias": False, "target": "classes", "loss": "ctc"}}
    config = {"network": network, "extern_data": extern_data, "model": f"{tmp_path}/model", "search_options": options}
    (tmp_path / "config.py").write_text("".join(f"{key} = {value!r}\n" for key, value in config.items()), "utf-8")
    write_checkpoint(f"{tmp_path}/model.001", {"output/W": FRAMES}, 0)
    export_model([str(tmp_path / "config.py"), str(tmp_path / "export"), "++jit_compile", "True"])
    expected = model_of("ctc", "pieces", eager=True).hypotheses("x y z x", **options)
    (tmp_path / "lm").unlink()
    exported = tf.saved_model.load(str(tmp_path / "export"))
    found = exported.signatures["search"](data=tf.constant([[0, 1, 2, 0]]), data_lengths=tf.constant([4]))
    np.testing.assert_allclose(found["output_scores"][0, : len(expected)], [x.score for x in expected], atol=1e-5)


def test_other_hot_words_and_numbers_share_the_trace(lm):
    model = model_of("attention", "characters")
    for options in (OPTIONS, OPTIONS | {"hotwords": {"b a b": 3.0}, "lm_scale": 0.1, "word_bonus": -1}):
        check_words(model, "attention", "characters", lm, options)
    assert len(model._layer_search(None).searcher._traces) == 1


@pytest.mark.parametrize(
    ("search", "kind", "words"),
    [("ctc", "characters", ["A", "B", "|"]), ("attention", "bpe", ["a@@", "a"]), ("transducer", "pieces", ["▁a", "b"])],
)
def test_a_model_over_labels_equals_enumeration(tmp_path, search, kind, words):
    reference, names = BackOff(words), [*words, "unknown"]
    options = {"lm": reference.write(tmp_path / "labels.arpa"), "lm_scale": 0.6}
    check(
        model_of(search, kind, eager=True), search, lambda xs: 0.6 * reference.log_prob(names[x] for x in xs), **options
    )


def texts_of(**options):
    vocabulary = open_vocabulary(options)
    return vocabulary, LabelTexts.of(LabelSet(len(vocabulary) + 1, len(vocabulary), spelling=vocabulary))


def test_the_labels_texts_give_the_words_that_the_vocabulary_decodes():
    sentences = ["the cat sat on the mat", "die straße über 北京"]
    letters = sorted(set("".join(sentences)))
    for options in ({"model_file": learn_pieces(sentences, 40)}, {"class": "CharacterTargets", "labels": letters}):
        vocabulary, texts = texts_of(**options)
        for sentence in sentences:
            assert b"".join(texts.pieces[x] for x in vocabulary.encode(sentence)).decode().split() == sentence.split()
            assert texts.forms(sentence) and not texts.forms(sentence + "z")


@pytest.fixture(scope="module")
def letters():
    return texts_of(**{"class": "CharacterTargets", "labels": list("abcé ")})[1]


@pytest.mark.parametrize(
    "content",
    [
        "ab\ncé\n",
        '"ab";"A B"\ncé,S EY',
        "\ufeff# Words\r\n\r\n AB \r\nce\u0301",
        "!SIL sil\n<unk> spn\nAB\tEY B\nAB(2) AE B\ncé  S EY\n",
    ],
)
def test_a_lexicon_as_people_write_it(tmp_path, letters, content):
    (tmp_path / "words").write_text(content, encoding="utf-8")
    assert set(lexicon_words(WordList.of(tmp_path / "words"), letters)) == {b"ab", "cé".encode()}


def test_hot_words_from_a_file(tmp_path, letters):
    (tmp_path / "hot").write_text("A  b\t2.5\n\ncab\nba, -1\nc :3\n")
    assert hot_phrases(WordList.of(tmp_path / "hot"), letters) == {b"a b": 2.5, b"cab": 10, b"ba": -1, b"c": 3}


def test_without_a_separator_each_character_counts_as_a_word():
    _, texts = texts_of(**{"class": "CharacterTargets", "labels": list("北京")})
    assert hot_phrases(WordList.of(["北京"]), texts) == {"北 京".encode(): 10}
    assert texts.spaced.is_whole_words


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("lexicon", "ab\nabc\n", "given.txt, line 2: the model's labels cannot spell 'abc': none has 'c'"),
        ("lexicon", "a\nb\na b\n", "line 3: expected one word, found 'a b'"),
        ("lexicon", "a A\nb\nab A B\n", "line 2: expected a word and its pronunciation"),
        ("lexicon", "\n", "holds no words"),
        ("lexicon", [1], "expected a list of words"),
        ("hotwords", ["ab", "Bob"], "cannot spell 'Bob': none has 'o'"),
        ("hotwords", {"ab": float("nan")}, "expected a number .* for 'ab'"),
        ("hotwords", "a\nab\tmuch\n", "line 2: expected a number"),
        ("hotwords", [" "], "expected 1 to 32 words"),
        ("lm", BackOff(["xy", "z"]).text(), "can spell none of the words of .*given.txt, such as 'xy'"),
        ("hotwords", Path("Kaldi"), "Kaldi does not exist; to give words, put them in a list"),
        ("lm", 3, "3 has no net dict"),
        ("lm_scale", 0.5, "needs an 'lm'"),
    ],
)
def test_a_mistake_names_the_option_and_the_line_or_the_word(tmp_path, name, value, message):
    if isinstance(value, str):
        (tmp_path / "given.txt").write_text(value)
        value = tmp_path / "given.txt"
    with pytest.raises((ConfigError, DataError), match=message) as caught:
        model_of("ctc", "characters", eager=True).decode("x", **{name: value})
    assert f"search option {name!r}" in str(caught.value)
