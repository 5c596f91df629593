"""The README's and the tutorial's examples work, and no link in the manual is dead."""

import re

import pytest

from rnnframe.cli import main
from tests.support.doc_examples import ROOT, run_page

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_the_readme_shows_the_dump_of_its_config(tmp_path):
    letters, phones = "abcdefghijklmnopqrstuvwxyz", " ".join(f"P{number}" for number in range(39))
    (tmp_path / "train.tsv").write_text(f"{letters}\t{phones}\nab\tP0 P1\n")
    run_page("README.md", tmp_path)


def test_the_tutorial(tmp_path, capsys, monkeypatch):
    run_page("docs/tutorial.md", tmp_path)
    config = tmp_path / "numbers.config.py"
    config.write_text(config.read_text().replace('"from": "digits"', '"from": "digit"'))
    capsys.readouterr()
    monkeypatch.chdir(tmp_path)
    assert main([config.name]) == 1
    assert f"```text\n{capsys.readouterr().err}```" in (ROOT / "docs/tutorial.md").read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
