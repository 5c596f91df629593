import re

from rnnframe.cli import main
from rnnframe.compat import Config
from tests.support.doc_examples import ROOT, run_page

PAGE = "docs/from-returnn.md"


def test_the_example_runs(tmp_path):
    run_page(PAGE, tmp_path, scripts={"rnn.py": main})


def test_the_page_lists_exactly_the_names_that_configs_can_import():
    rows = re.findall(r"^\| (?:Tensors|Layer classes|The rest) \|.*", (ROOT / PAGE).read_text("utf-8"), re.MULTILINE)
    offered = Config("config.py", {}).dialect.imported("TFUtil").__all__
    assert set(re.findall(r"`(\w+)`", "".join(rows))) == set(offered)
