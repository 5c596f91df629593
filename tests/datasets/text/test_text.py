import gzip
import os
import pickle

import pytest

from rnnframe.datasets import Batching, describe_dataset, model_files_for, open_dataset, plan_batches
from rnnframe.errors import ConfigError, DataError


def labels(dataset, key):
    names = dataset.vocabularies["data" if key == "delayed" else key].labels
    return [" ".join(names[label] for label in dataset.sequence(index)[key]) for index in range(len(dataset))]


def lexicon(path, **options):
    return {"class": "TextPairsDataset", "file": path, **options}


def parallel(write, source, target, /, **options):
    files = {"source_file": write("de", source), "target_file": write("en", target)}
    return open_dataset({"class": "TextPairsDataset", **files, "source": "words", **options})


def test_other_datasets_use_the_vocabularies_of_the_training_file(write):
    files = model_files_for(lexicon(write("train", "aab\tA A B\n")))
    dev = open_dataset(lexicon(write("dev", "bbZA\tB Z\n")), "dev", files)
    assert dev.vocabularies["data"].labels == ["</s>", "<unk>", "a", "b"]
    assert (labels(dev, "data"), labels(dev, "classes")) == (["b b <unk> a </s>"], ["B <unk> </s>"])
    assert dev.references(0, "classes") == ["B Z"]


@pytest.mark.parametrize("units", ["characters", "words", "subwords"])
def test_stored_vocabularies_serve_without_the_corpus(write, tmp_path, units):
    train = lexicon(write("train", "ab ba\tA B\nba\tB A\n"), source=units)
    files, model = model_files_for(train), str(tmp_path / "out/model")
    expected = open_dataset(train, "train", files).sequence(0)["data"].tolist()
    files.store(model)
    os.remove(train["file"])
    values, lengths = describe_dataset(train, "train", model_files_for(train, model)).encode_inputs(["ab ba\n"])["data"]
    assert (values.tolist(), lengths.tolist()) == ([expected], [len(expected)])


def test_a_search_never_builds_vocabularies_from_its_own_file(write, tmp_path):
    with pytest.raises(DataError, match=r"model\.data\.characters\.json does not exist"):
        open_dataset(lexicon(write("words", "a\tA\n")), "search", model_files_for(None, str(tmp_path / "model")))


def test_other_units_than_in_training_are_refused(write):
    train = lexicon(write("train", "a b\tA\n"), source="words")
    with pytest.raises(DataError, match="the training set's vocabulary options"):
        open_dataset(lexicon(train["file"]), "dev", model_files_for(train))


def test_decomposing_spells_unseen_syllables(write):
    train = open_dataset(
        lexicon(write("train", "한\th a n\n글\tk u l\n"), source={"units": "characters", "decompose": True})
    )
    vocabulary = train.vocabularies["data"]
    assert vocabulary.decode(vocabulary.encode("갈흔")) == "갈흔"


def test_a_shared_vocabulary_holds_both_sides(write):
    dataset = parallel(write, "a b\n", "b c\n", shared_vocabulary=True)
    assert [dataset.sequence(0)[key].tolist() for key in ("data", "classes")] == [[3, 2, 0], [2, 4, 0]]


def test_alternatives_are_one_sequence(write):
    dataset = open_dataset(lexicon(write("test", "read\tR IY D\nred\tR EH D\nread\tR EH D\n"), alternatives=True))
    assert [dataset.references(index, "classes") for index in range(len(dataset))] == [["R IY D", "R EH D"], ["R EH D"]]


def test_aligned_lines_keep_their_numbers_and_their_commas(write):
    dataset = parallel(write, "\ufeffa , b\r\n\r\nc\r\n\r\nd\re\r\n\r\n\r\n", 'x\ny\n\n\n" z "')
    training = plan_batches(dataset, Batching())
    assert [(dataset.text(index, "data"), dataset.text(index, "classes")) for index in training.order] == [
        ("a , b", "x"),
        ("d\re", '" z "'),
    ]
    assert training.dropped == {"with an empty side": 3}
    assert plan_batches(dataset, Batching(), purpose="search").num_seqs == 5


def test_a_last_pair_may_have_an_empty_side(write):
    assert plan_batches(parallel(write, "a\nb\n", "x\n\n"), Batching()).dropped == {"with an empty side": 1}


def test_unequal_files_are_refused(write):
    with pytest.raises(DataError, match=r"de has 4 lines, but .*en has 2: line 3"):
        parallel(write, "a\nb\nc\nd\n", "x\ny\n")


def test_a_word_outside_the_vocabulary_names_its_line(write):
    with pytest.raises(DataError, match="en, line 2: 'y' is not in the vocabulary"):
        parallel(write, "a\nb\n", "x\ny\n", target={"labels": ["x"]})


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_temporary_folder_is_named(write, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: open("/dev/full", "r+b"))  # noqa: SIM115
    with pytest.raises(DataError, match="No space left on device; set TMPDIR"):
        parallel(write, "a\n", "x\n")


def test_translation_dataset(write, tmp_path):
    for side in ("source", "target"):
        write(f"{side}.vocab.pkl", pickle.dumps({"</S>": 0, "<UNK>": 1, side: 2}))
    write("source.dev.gz", gzip.compress(b"source word\n"))
    write("target.dev", "target\n")
    spec = {"class": "TranslationDataset", "path": tmp_path, "file_postfix": "dev", "target_postfix": " </S>"}
    dataset = open_dataset({**spec, "unknown_label": "<UNK>"})
    assert (labels(dataset, "data"), labels(dataset, "classes")) == (["source <UNK>"], ["target </S>"])
    assert list(open_dataset({**spec, "unknown_label": "<UNK>", "source_only": True}).templates) == ["data"]
    with pytest.raises(DataError, match=r"source\.dev\.gz, line 1: 'word'"):
        open_dataset(spec)


@pytest.fixture
def language_model(write):
    files = [write("one", "a  (b)\n\na [noise] b\n"), write("two", "zz a\n")]
    return {
        "class": "LmDataset",
        "corpus_file": lambda: files,
        "orth_symbols_map_file": write("symbols", "<sb> 0\n<unk> 1\na 2\nb 3\n[NOISE] 4\n[noise] 5\n"),
        "word_based": True,
        "seq_end_symbol": "<sb>",
        "unknown_symbol": "<unk>",
        "auto_replace_unknown_symbol": True,
    }


def test_lm_dataset_parses_and_delays(language_model):
    dataset = open_dataset({**language_model, "add_delayed_seq_data": True, "delayed_seq_data_start_symbol": "<sb>"})
    assert labels(dataset, "data") == ["a b <sb>", "a [NOISE] b <sb>", "<unk> a <sb>"]
    assert labels(dataset, "delayed") == ["<sb> a b", "<sb> a [NOISE] b", "<sb> <unk> a"]
    assert dataset.encode_inputs(["a b", ""])["delayed"][0].tolist() == [[0, 2, 3], [0, 0, 0]]


def test_lm_dataset_options(language_model, write):
    def changed(**options):
        return labels(open_dataset({**language_model, **options}), "data")

    assert changed(parse_orth_opts={"upper_case_special": False})[1] == "a [noise] b <sb>"
    assert changed(orth_replace_map_file=write("map.json", '{"zz": "b b"}'))[2] == "b b a <sb>"
    assert changed(word_based=False)[1] == "a <unk> [NOISE] <unk> b <sb>"
    with pytest.raises(DataError, match="two, line 1: 'zz' is not in"):
        changed(auto_replace_unknown_symbol=False)
    with pytest.raises(ConfigError, match="'word_based' goes with"):
        changed(orth_symbols_map_file=None, orth_vocab="words")


def test_lm_dataset_builds_its_vocabulary(write):
    dataset = open_dataset({"class": "LmDataset", "corpus_file": write("text", "a (b)\n"), "orth_vocab": "words"})
    assert labels(dataset, "data") == ["a (b) </s>"]
