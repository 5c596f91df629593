"""The examples of the manual's pages on search and on classes of one's own."""

import functools

import pytest

import rnnframe
from rnnframe.registry import own_classes
from tests.support.doc_examples import run_page


@pytest.mark.parametrize("page", ["docs/search.md", "docs/extending.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setattr(rnnframe, "Model", functools.partial(rnnframe.Model, eager=True), raising=False)  # no tracing
    with own_classes({}):
        run_page(page, tmp_path)
