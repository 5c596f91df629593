import bz2
import csv
import gzip
import io
import logging
import lzma
import random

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
    "title with a date": table(before="Exported\t2024-01-02\nword\tphones\n"),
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
    with pytest.raises(ConfigError, match=r'Write {"class": "TextPairsDataset", "file": ".*a\.tsv"}'):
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


@pytest.mark.parametrize(("suffix", "module"), [("GZ", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_table(write, suffix, module):
    content = module.compress(table().encode())
    assert read(write(f"whole.tsv.{suffix}", content)) == PAIRS
    with pytest.raises(DataError, match=r"cannot read .*cut\.tsv"):
        read(write(f"cut.tsv.{suffix}", content[:-9]))


@pytest.mark.parametrize("separator", ",;\t")
def test_what_a_csv_writer_wrote_is_read_back(write, separator):
    draw = random.Random(0).choices
    pairs = [["x".join(["", *draw(["a", " ", ",", ";", '"', "\n", "\n\n"], k=4), ""]) for _ in "st"] for _ in range(99)]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows(pairs)
    expected = [tuple(" ".join(cell.split()) for cell in pair) for pair in pairs]
    assert read(write("a.csv", file.getvalue()), source="words", separator=separator) == expected


def test_a_quote_that_never_closes_takes_no_other_row(write, caplog):
    assert read(write("a.csv", 'a,x\n"b,y\nc,z\n')) == [("a", "x"), ('"b', "y"), ("c", "z")]
    assert "line 2: an open quote is read as text" in caplog.text


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("position", [1, 2, 4])
def test_usual_column_names_below_other_rows_are_data(write, caplog, separator, position):
    pairs = [("the end of it", "das ende"), ("two words", "zwei worte"), ("dog", "hund"), ("a", "ein"), ("I", "ich")]
    pairs.insert(position, ("input", "output"))
    assert read(write("pairs", "".join(f"{a}{separator}{b}\n" for a, b in pairs)), source="words") == pairs
    assert f"line {position + 1}: ['input', 'output'] may be a header" in caplog.text


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("Word\ncat\ndog\n", 1),
        ("word\tRemarks\ncat\tchecked\n", 1),
        ("My list\nwords\ncat\n", 2),
        ("Exported\t2024\n" + table(), 1),
        ("English\tGerman\n" + "a dog\tein Hund\n" * 3, 1),
    ],
)
def test_what_may_be_a_header_is_kept_with_a_warning(write, caplog, content, line):
    files = model_files_for({"class": "TextPairsDataset", "file": write("train", table())})
    assert len(read(write("list", content), files, header=False)) == content.count("\n")
    assert not caplog.text
    assert len(read(write("list", content), files)) == content.count("\n")
    assert f"list, line {line}: " in caplog.text


def test_the_header_of_a_word_list_is_not_looked_for_again(write):
    files = model_files_for({"class": "TextPairsDataset", "file": write("train", table())})
    assert read(write("list", "word\ncat\nword\n"), files, header=True) == [("cat", None), ("word", None)]


def test_each_row_that_is_left_out_is_logged_once(write, caplog):
    caplog.set_level(logging.INFO)
    assert read(write("a", table(before="Lexicon\nof mine\nword\tphones\n", after="word\tphones\n"))) == PAIRS
    places = [message.partition(", ")[2].partition(":")[0] for message in caplog.messages]
    assert places == ["line 1 and 1 more", "line 3", "line 10"]


@pytest.mark.parametrize(
    "content",
    [
        ";;; CMUdict\nBOW  B AW1\nBOW(1)  B OW1\nCAT  K AE1 T\n",
        "BOW B AW1\nBOW(2) B OW1 # a ribbon\nCAT K AE1 T\n",
        "BOW 1.0 B AW1\nBOW 0.25 B OW1\nCAT 1 K AE1 T\n",
    ],
)
def test_a_lexicon_loses_its_marks(write, content):
    expected = [("BOW", "B AW1"), ("BOW", "B OW1"), ("CAT", "K AE1 T")]
    assert read(write("a", content)) == expected
    assert read(write("a", content), lexicon_marks=False) != expected


def test_what_only_looks_like_a_mark_stays(write):
    for pairs in ([("f(1)", "first value"), ("g", "0.5 times # more")], [("an a", "AE N # EY"), ("a", "EY")]):
        assert read(write("a", "".join(f"{a}\t{b}\n" for a, b in pairs))) == pairs
    assert read(write("a", "lead\tleed\nlead(1)\tledd\n")) == [("lead", "leed"), ("lead", "ledd")]
