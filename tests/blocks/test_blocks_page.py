from rnnframe import blocks
from tests.support.doc_examples import ROOT, run_page


def test_the_examples_run_and_the_transformer_takes_at_most_15_lines(tmp_path):
    run_page("docs/blocks.md", tmp_path)
    assert len((tmp_path / "transformer.py").read_text().splitlines()) <= 15


def test_the_page_has_every_public_name_and_option():
    page = (ROOT / "docs/blocks.md").read_text()
    parts = [getattr(blocks, name) for name in blocks._OWN if name.endswith(("Encoder", "nDecoder", "rDecoder"))]
    names = {*blocks._OWN, *(option for part in parts for option in part.options())}
    assert [name for name in names if f"`{name}" not in page] == []
