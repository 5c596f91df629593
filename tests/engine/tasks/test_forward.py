import gzip

from rnnframe import open_dataset
from tests.support.runs import WORDS


def test_forward_use_search_writes_what_a_search_finds(speller, tmp_path):
    (words := tmp_path / "words.tsv").write_text("cat\tEY\n")
    data = {"class": "TextPairsDataset", "file": str(words)}
    settings = {"task": "forward", "forward_data": data, "forward_use_search": True, "eager": True}
    assert "holds a beam" in speller.error(**settings, output_file=tmp_path / "out.hdf")
    speller.run(**settings, forward_output_layer="best", output_file=tmp_path / "out.hdf")
    speller.run(task="search", search_data=data, eager=True, search_output_file=tmp_path / "out.gz")
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode() == f"{WORDS['cat']}\n"
    assert len(open_dataset(str(tmp_path / "out.hdf")).sequence(0)["data"]) == len(WORDS["cat"].split())
