import os
import pickle

import pytest

from rnnframe.datasets import open_vocabulary
from rnnframe.datasets.vocabularies.building import VocabularyRecipe
from rnnframe.datasets.vocabularies.sentence_pieces import learn_pieces
from rnnframe.errors import ConfigError, DataError

COMPOSED, DECOMPOSED = "\u00e9", "e\u0301"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("python", "{\n'</s>': 0,\nu'null': 1,  # a word\n',': 2,\n}"),
        ("json", '\ufeff{"null": 1, ",": 2, "</s>": 0}\r\n'),
        ("numbered", "null 1\n\n</s>\t0\n, 2\n"),
        ("lines", "</s>\r\nnull\r\n,\r\n\r\n"),
        ("v.pkl", pickle.dumps({"</s>": 0, "null": 1, ",": 2})),
    ],
)
def test_the_forms_of_a_vocabulary_file(write, name, content):
    vocabulary = open_vocabulary({"vocab_file": write(name, content), "seq_postfix": [0]})
    assert vocabulary.encode("null ,") == [1, 2, 0]
    assert vocabulary.decode([1, 2, 0]) == "null ,"


def test_a_vocabulary_file_is_never_executed(write, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    code = f"{{'a': 0,\n'b': __import__('os').mkdir({str(tmp_path / 'made')!r})}}"
    with pytest.raises(DataError, match="no pickle of plain data"):
        open_vocabulary({"vocab_file": write("v.pkl", pickle.dumps({"a": MakesFolder()}))})
    with pytest.raises(DataError, match=r"v\.py, line 2"):
        open_vocabulary({"vocab_file": write("v.py", code)})
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\na\n", "line 3: 'a' already"),
        ("a\n\nb\n", "line 2"),
        ("", "no labels"),
        ("a,0,x\nb,1,y\n", "line 1"),
        ("0;a\n1;b\n", "line 1"),
    ],
)
def test_a_damaged_vocabulary_is_refused(write, content, message):
    with pytest.raises(DataError, match=message):
        open_vocabulary({"vocab_file": write("v", content)})


@pytest.mark.parametrize("entry", [COMPOSED, DECOMPOSED])
@pytest.mark.parametrize("kind", ["Vocabulary", "CharacterTargets"])
def test_both_spellings_of_an_accent_find_one_label(entry, kind):
    vocabulary = open_vocabulary({"class": kind, "labels": ["x", entry]})
    assert vocabulary.encode(COMPOSED) == vocabulary.encode(DECOMPOSED) == [1]


def test_entries_that_differ_only_in_spelling_keep_their_ids():
    assert open_vocabulary({"labels": [DECOMPOSED, COMPOSED]}).encode(f"{COMPOSED} {DECOMPOSED}") == [1, 0]


def test_a_built_label_is_spelt_as_the_text_mostly_has_it():
    recipe = VocabularyRecipe({"units": "words", "min_count": 3})
    content = recipe.build([f"{DECOMPOSED} {DECOMPOSED} {COMPOSED} b b <unk> <unk> <unk>"])
    assert recipe.vocabulary(content, "v").labels == ["</s>", "<unk>", DECOMPOSED]


@pytest.mark.parametrize(
    "codes",
    [
        "#version: 0.2\nl o\nlo w</w>\nlo w\ne r</w>\n",
        "l o\nlo w\nlow </w>\ne r\ner </w>\n",
        "l o 9\nlo w</w> 8\nlo w 7\ne r</w> 6\n\u00a0 x 5\n",
        "l o\nlo w</w>\nlo w\ne r</w>\n",
    ],
)
def test_byte_pairs(write, codes):
    def pieces(text, labels):
        vocabulary = open_vocabulary({"bpe_file": write("codes", codes), "labels": labels.split()})
        return " ".join(vocabulary.tokens(text))

    assert pieces("low lower", "low low@@ er") == "low low@@ er"
    assert pieces("lower", "lo@@ w@@ er") == "lo@@ w@@ er"  # a piece outside the vocabulary is split again
    assert pieces("$lower { lower } lower", "low@@ er") == "$lower { lower } low@@ er"
    assert pieces(f"lo{DECOMPOSED}", f"lo@@ {COMPOSED}") == f"lo@@ {COMPOSED}"


def test_subwords_are_merged_when_decoded():
    assert open_vocabulary({"labels": ["</s>", "low@@", "er"]}).decode([1, 2, 1, 0]) == "lower low"


def test_sentence_pieces_give_the_text_back(write):
    text = f"the lower caf{COMPOSED} , &quot; the lowest"
    vocabulary = open_vocabulary({"model_file": write("model", learn_pieces([text] * 3, 30)), "add_eos": True})
    ids = vocabulary.encode(text.replace(COMPOSED, DECOMPOSED))
    assert (len(vocabulary), ids[-1], vocabulary.decode(ids)) == (30, 0, text)
    assert len(ids) < len(text)
    with pytest.raises(ConfigError, match="a size of at least"):
        learn_pieces([text], 5)
    with pytest.raises(DataError, match="no SentencePiece model"):
        open_vocabulary({"model_file": write("model", "text")})


@pytest.mark.parametrize(
    "content",
    [
        "the 90412\n, 5120\nnull 7\n",
        "the 999\n, 999\nnull 999 #fairseq:overwrite\n",
        "the\t900\n,\t5\nnull\t0\n",
        '{"the": 90412, ",": 7, "null": 7}',
        "the\t0\n,\t-3.5\nnull\t-4\n",
        'token,id\nthe,0\nnull,2\n",",1\n',
        '"the"\n","\n"null"\n  \n',
        "the;\n,;\nnull;\n",
        "null 2\n, 1\nthe 0\n",
    ],
)
def test_counts_scores_and_a_spreadsheets_marks_are_neither_ids_nor_labels(write, content):
    assert open_vocabulary({"vocab_file": write("v", content)}).labels == ["the", ",", "null"]


@pytest.mark.parametrize("ids", [[0, 0, 1, 2], [1, 2, 3, 4], [4, 3, 2, 1], [0, 5, 97, 98], [9, 0, 30, 2], [2, 0, 0, 1]])
def test_ids_may_be_shared_unsorted_and_have_gaps(write, ids):
    content = "".join(f"{label} {number}\n" for label, number in zip("abcd", ids, strict=True))
    assert open_vocabulary({"vocab_file": write("v", content)}).encode("a b c d") == ids


def test_an_option_says_what_doubtful_numbers_are(write):
    spec = {"vocab_file": write("v", "a 7\nb 512\nc 7\n")}
    with pytest.raises(DataError, match="may be ids or counts"):
        open_vocabulary(spec)
    assert open_vocabulary({**spec, "vocab_numbers": "counts"}).encode("a b c") == [0, 1, 2]
    assert open_vocabulary({**spec, "vocab_numbers": "ids"}).encode("a b c") == [7, 512, 7]


@pytest.mark.parametrize("content", ["a 0\nb 49999999\n", '{"b": 49999999}'])
def test_a_huge_id_is_refused(write, content):
    with pytest.raises(DataError, match="'b' has the id 49,999,999"):
        open_vocabulary({"vocab_file": write("v", content)})


def test_a_first_label_that_may_be_a_header_is_named(write, caplog):
    assert open_vocabulary({"vocab_file": write("v", "Token\na\n")}).labels == ["Token", "a"]
    assert "line 1: 'Token' may be a header" in caplog.text


def test_the_merges_of_a_byte_level_tokenizer_are_refused(write):
    with pytest.raises(DataError, match="Hugging Face"):
        open_vocabulary({"bpe_file": write("merges.txt", "#version: 0.2\n\u0120 t\nh e\n"), "labels": ["a"]})


@pytest.mark.parametrize("postfix", [[], [0], [0, 2]])
@pytest.mark.parametrize("texts", [["ab", "", "", "é b"], ["e\u0301", "a"], ["aZ", "塔"], [""]])
def test_many_texts_get_the_labels_that_each_gets_alone(postfix, texts):
    labels = ["</s>", "@", "a", "b", " ", "é", "e", "\u0301"]
    vocabulary = open_vocabulary({"class": "CharacterTargets", "labels": labels, "seq_postfix": postfix})
    ids, lengths = vocabulary.encode_all(texts)
    alone = [vocabulary.encode(text) for text in texts]
    assert (ids.tolist(), lengths.tolist()) == ([label for each in alone for label in each], list(map(len, alone)))


@pytest.mark.parametrize("file", ["model_file", "tokenizer_file"])
def test_a_vocabulary_without_a_vocab_file_refuses_its_options(file):
    with pytest.raises(ConfigError, match="unknown option 'vocab_numbers'"):
        open_vocabulary({file: b"", "vocab_numbers": "counts"})
