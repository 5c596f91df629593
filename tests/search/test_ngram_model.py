"""Reading ARPA files, the cache, and the layer `kenlm`."""

import gzip

import numpy as np
import pytest

from rnnframe import DataError, Model
from rnnframe.search.ngram import cache, model
from rnnframe.search.ngram.model import History, NgramModel
from rnnframe.search.perfect_hash import PerfectHash, find
from tests.support.ngrams import BackOff

WORDS = ["a", "b", "ab", "ü\u00a0ber"]
SMALL = "\\data\\\nngram 1=3\nngram 2=1\n\n\\1-grams:\n-1 <s> -0.5\n-1 </s>\n-2 a\n\n\\2-grams:\n-1 <s> a\n\n\\end\\\n"


def log_probs(path, sentences):
    lm = NgramModel(path)
    ids = np.array([[lm.id_of(word) for word in [*sentence, "</s>"]] for sentence in sentences], np.int64)
    history, total = History(*(np.tile(x, (len(ids), 1)) for x in lm.start())), 0
    for words in ids.T[..., None]:
        total += lm.log_probs(lm.tables, history, words).numpy()[:, 0]
        history = lm.following(lm.tables, history, words)
    return total


def assert_scores(path, reference):
    sentences = np.random.default_rng(0).choice([*WORDS, "unknown"], (200, 6)).tolist()
    np.testing.assert_allclose(log_probs(path, sentences), [*map(reference.log_prob, sentences)], atol=1e-4)


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_scores_equal_the_back_off_recursion(tmp_path, order):
    reference = BackOff(WORDS, order)
    assert_scores(reference.write(tmp_path / "lm.arpa"), reference)


def test_a_file_may_be_gzipped_and_saved_in_another_way(tmp_path):
    reference, path = BackOff(WORDS), tmp_path / "lm.arpa.gz"
    text = "\ufeffMade by a toolkit\n\n" + reference.text().replace("\t", "  ").replace("<unk>", "<UNK>")
    path.write_bytes(gzip.compress(text.replace("\n", " \r\n").encode()))
    assert_scores(path, reference)


def test_without_unk_an_unknown_word_gets_kenlms_minus_100(tmp_path):
    (tmp_path / "lm").write_text(SMALL)
    assert log_probs(tmp_path / "lm", [["a"], ["b"]]) / np.log(10) == pytest.approx([-2, -101.5])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "data", "no ARPA file"),
        ("\\data\\", "mmap lm http", "binary format"),
        ("ngram 2=1", "ngram 3=1", "line 3: expected 'ngram 2=COUNT'"),
        ("ngram 2=1", "ngram 2=99999999999", "line 3: the limits"),
        ("ngram 1=3", "ngram 1=4", "line 5: the header announces 4 1-grams, but 3 follow"),
        ("-2 a", "-2,5 a", "line 8: expected a log-probability"),
        ("-2 a", "0.3 a", "line 8: expected a log-probability of at most 0"),
        ("-2 a", "-2 a nan", "line 8: expected only a back-off weight"),
        ("-1 <s> a", "-1 <s>", "line 11: expected a log-probability, 2 words"),
        ("-1 <s> a", "-1 <s> b", "line 11: .* 'b' is not"),
        ("-1 </s>", "-1 b", "expected </s> among"),
        ("3\nngram 2=1\n\n\\1-grams:", "4\nngram 2=1\n\n\\1-grams:\n-3 a", "line 9: .* already in line 6"),
        ("\\end\\\n", "", "expected .end., found the end of the file"),
    ],
)
def test_a_malformed_file_is_named_with_its_line(tmp_path, old, new, message):
    (tmp_path / "lm.arpa").write_text(SMALL.replace(old, new))
    with pytest.raises(DataError, match=f"lm.arpa.*{message}"):
        NgramModel(tmp_path / "lm.arpa")


def test_the_cache_spares_parsing_until_the_file_changes_or_it_is_damaged(tmp_path, monkeypatch):
    path, reads, read = tmp_path / "lm.arpa", [], model.read_arpa
    monkeypatch.setattr(cache, "SMALLEST_CACHED_BYTES", 0)
    monkeypatch.setattr(model, "read_arpa", lambda path: reads.append(path) or read(path))
    for seed in (1, 2):
        reference = BackOff(WORDS, seed=seed)
        assert_scores(reference.write(path), reference)
        assert_scores(path, reference)
        assert len(reads) == seed
    stored = path.with_name(path.name + cache.SUFFIX)
    stored.write_bytes(stored.read_bytes()[:-100])
    assert_scores(path, reference)
    assert len(reads) == 3


def test_a_perfect_hash_finds_its_keys_and_no_others():
    keys = np.unique(np.random.default_rng(0).integers(-(2**63), 2**63, 20_000) >> np.arange(20_000) % 60)
    table = PerfectHash.of(keys[::2])
    values = table.by_slot(np.arange(0, len(keys), 2), -1)[find(table.tables("t"), "t", keys)]
    np.testing.assert_array_equal(values, np.where(np.arange(len(keys)) % 2, -1, np.arange(len(keys))))


@pytest.mark.parametrize("joint", [None, "@@"])
def test_the_layer_gives_the_change_in_the_texts_score(tmp_path, joint):
    names, reference = ["</s>", "UNK", "a@@", "a", "b"], BackOff(["a", "b", "ab", "aab", *["a@@"] * (not joint)])
    (tmp_path / "vocab").write_text("\n".join(names))
    files = {"lm_file": lambda: reference.write(tmp_path / "lm"), "vocab_file": str(tmp_path / "vocab")}
    lm = {"class": "kenlm", "bpe_merge_symbol": joint, **files}
    step = {"output": lm | {"from": "prev:label", "input_step_offset": 1, "dense_output": True}}
    step["label"] = {"class": "copy", "from": "data:source"}
    network = {"output": lm | {"from": "data"}, "dense": {"class": "rec", "from": "data", "unit": step}}
    labels = np.array([[2, 2, 4, 1, 2, 4, 0], [3, 2, 3, 4, 4, 3, 0]])
    run = Model(network, {"data": {"sparse": True, "dim": 5}}, eager=True)
    results = run.forward({"data": (labels, np.array([7, 7]))}, ["output", "dense"])

    def score(ids):
        return reference.log_prob(" ".join(names[x] for x in ids).replace(f"{joint} ", "").split(), end=False)

    dense = np.array([[[score([*x[:t], y]) - score(x[:t]) for y in range(5)] for t in range(7)] for x in labels])
    np.testing.assert_allclose(results["dense"].values, dense, atol=1e-4)
    np.testing.assert_allclose(results["output"].values, np.take_along_axis(dense, labels[..., None], 2)[..., 0], 1e-4)
