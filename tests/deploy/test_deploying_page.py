from tests.support.doc_examples import run_page


def test_the_examples_of_the_manual(tmp_path):
    run_page("docs/deploying.md", tmp_path)
