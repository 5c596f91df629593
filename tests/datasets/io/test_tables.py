import gzip

import pytest

from rnnframe.datasets import model_files_for, open_dataset
from rnnframe.errors import ConfigError, DataError

PAIRS = [("null", "N AH L"), ("NA", "N AA"), ("été", "e t e"), ("à la", "a l a"), ("nan", "N AE N"), ("a", "AH")]


def table(row="{}\t{}\n", before="", after=""):
    return before + "".join(row.format(*pair) for pair in PAIRS) + after


def read(path, model_files=None, **options):
    dataset = open_dataset({"class": "TextPairsDataset", "file": path, **options}, None, model_files)
    return [(dataset.text(index, "data"), dataset.text(index, "classes")) for index in range(len(dataset))]


SAVED_FORMS = {
    "clean": table(),
    "byte-order mark and CRLF": table("{}\t{}\r\n", "\ufeff"),
    "carriage returns": table("{}\t{}\r"),
    "blank lines": table("{}\t{}\n \n\t\n", "\n"),
    "trailing separators": table("{},{},,\n", after=",,,\n"),
    "empty first column": table(";{};{}\n"),
    "commas and spaces": table("{} , {}\n"),
    "semicolons": table("{};{}\n", "sep=;\n"),
    "quotes": table('"{}","{}"\n'),
    "quotes and tabs": table('"{}"\t"{}"\n'),
    "header": table(before="Word\tPronunciation (IPA)\n"),
    "header in German": table(before="Wort\tAussprache\n"),
    "header of joined files": table(before="word\tphones\n", after="word\tphones\n"),
    "title": table(before="Lexicon\n"),
    "padded title and header": table("{};{}\n", "My lexicon, 2024;\n;\nword;phonemes\n"),
    "title with a comma": table("{},{}\n", "My lexicon, version 2\nword,phonemes\n"),
    "more columns": table("7,{1},{0}\n", "id,ipa,word\n"),
    "code fence": table(before="```tsv\n", after="```\n"),
    "decomposed accents": table().replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_is_read_however_it_was_saved(write, form):
    assert read(write("lexicon.txt", SAVED_FORMS[form])) == PAIRS


def test_a_gzipped_dictionary_parted_by_spaces(write):
    content = gzip.compress(b';;; CMUdict\n"QUOTE  K W OW T\n,COMMA  K AA M AH\nCAT  K AE T\n')
    assert read(write("dict.gz", content)) == [('"QUOTE', "K W OW T"), (",COMMA", "K AA M AH"), ("CAT", "K AE T")]


def test_punctuation_in_a_cell_is_text(write):
    pairs = [('" hi " , he said', '" hallo "'), ("a;b", "x, y"), ('"', '"')]
    assert read(write("a.tsv", "".join(f"{a}\t{b}\n" for a, b in pairs)), source="words") == pairs
    assert read(write("a.csv", '"a, b","x ""y"""\nc,z\n')) == [("a, b", 'x "y"'), ("c", "z")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("word\nnull\n\nNA\n", [("word", None), ("null", None), ("NA", None)]),
        ("null,\nNA,\n", [("null", None), ("NA", None)]),
        ("new york\n", [("new york", None)]),
        ("cat K AE T\n", [("cat", "K AE T")]),
        ("a\nb\tB\nc\nd\tD\n", [("a", None), ("b", "B"), ("c", None), ("d", "D")]),
        ("a b\nc\nd\tD\n", [("a b", None), ("c", None), ("d", "D")]),
        ("a b\nc\tC\nd\n", [("a b", None), ("c", "C"), ("d", None)]),
        ("a\nb\n" + "c\tC\n" * 4, [("a", None), ("b", None), *[("c", "C")] * 4]),
    ],
)
def test_a_word_list_with_or_without_references(write, content, expected):
    files = model_files_for({"class": "TextPairsDataset", "file": write("train", "cat\tK AE T\n")})
    assert read(write("words", content), files) == expected


@pytest.mark.parametrize(("leading", "count"), [("été", 1), ("à la\nnull", 2), ("Lexicon", 0), ("a la la\n", 0)])
def test_a_search_keeps_leading_words_without_a_reference_but_no_title(write, leading, count):
    files = model_files_for({"class": "TextPairsDataset", "file": write("train", table())})
    words = [(word, None) for word in leading.split("\n")[:count]]
    assert read(write("words", table(before=f"{leading}\n")), files, name="search_data") == words + PAIRS


def test_a_table_in_place_of_an_hdf_file_is_explained(write):
    with pytest.raises(ConfigError, match=r'For text, write {"class": "TextPairsDataset", "file": ".*a\.tsv"}'):
        open_dataset(write("a.tsv", table()))


def test_options_settle_what_the_content_cannot(write):
    assert read(write("a", "a\t0.5\tx\nb\t1\ty\n"), columns=[1, 3]) == [("a", "x"), ("b", "y")]
    assert read(write("b", "de\tEN\tfr\nja\tyes\toui\n"), columns=["en", "de"]) == [("yes", "ja")]
    assert read(write("c", "source\ttarget\n"), header=False) == [("source", "target")]
    assert read(write("d", "de\ten\nja\tyes\n"), header=True) == [("ja", "yes")]
    assert read(write("e", "a,b;c\n"), separator=";") == [("a,b", "c")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,x\nb,y\nc,d,z\ne,w\n", "bad, line 3: expected 2 columns, found 3"),
        ("a,b;c\nd,e;f\n", "bad, line 1: both ';' and ','"),
        (table().encode("latin-1"), "bad, line 3: not UTF-8"),
        (table().encode("utf-16"), "bad, line 1: not UTF-8"),
        ("word\tphones\n", "bad has no line with both"),
        ("", "bad has no line with both"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(write, content, message):
    with pytest.raises(DataError, match=message):
        read(write("bad", content))
