import pytest

from rnnframe.datasets import open_dataset
from rnnframe.datasets.io import files
from rnnframe.errors import UserError


def test_each_side_may_have_several_files(write):
    sources, targets = [write("a.en", "a\n"), write("b.en", "b\nc\n")], [write("a.de", "A\n"), write("b.de", "B\nC\n")]
    spec = {"class": "TextPairsDataset", "source_file": sources}
    dataset = open_dataset({**spec, "target_file": targets})
    assert [dataset.sequence(index)["classes"].tolist() for index in range(3)] == [[2, 0], [3, 0], [4, 0]]
    assert dataset.place(2) == f"{sources[1]}, line 2"
    with pytest.raises(UserError, match=r"a.en has 1 lines, but .*b.de has 2"):
        open_dataset({**spec, "target_file": targets[::-1]})
    with pytest.raises(UserError, match="they go in pairs"):
        open_dataset({**spec, "target_file": targets[0]})


def test_alternatives_come_from_all_tables(write):
    tables = [write("a.tsv", "read\tR IY D\n"), write("b.csv", "at,AE T\nread,R EH D\n")]
    dataset = open_dataset({"class": "TextPairsDataset", "file": tables, "alternatives": True})
    assert [dataset.references(index, "classes") for index in range(len(dataset))] == [["R IY D", "R EH D"], ["AE T"]]


@pytest.mark.parametrize("size", [1, 2, 3, 5, 100])
def test_lines_do_not_depend_on_the_blocks_that_they_are_read_in(write, monkeypatch, size):
    monkeypatch.setattr(files, "_BYTES_AT_ONCE", size)
    path = write("text", "\ufeffé\r\n\n\nb\rc\n\n\n")
    assert list(files.read_lines(path)) == ["é", "", "", "b\rc"]
    assert list(files.read_lines(path, final_empty=True, lone_returns=True)) == ["é", "", "", "b", "c", "", ""]
    assert list(files.read_lines(write("old", "a\rb\r"))) == ["a", "b"]
    with pytest.raises(UserError, match="line 3: not UTF-8"):
        list(files.read_lines(write("bad", b"a\n\n\xff\n")))
