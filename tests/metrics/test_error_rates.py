import pytest
import sacrebleu

from rnnframe.metrics.error_rates import Comparison, error_rates


def test_the_closest_reference_counts():
    texts, first, second = ["a b c d e", "f g h i"], ["a b c d x", "f g"], "f g h i"
    rates = error_rates([Comparison(texts[0], first[:1], 0, 1), Comparison(texts[1], [first[1], second], 0, 1)])
    assert rates["word error rate"] == pytest.approx(100 / 9)
    assert rates["BLEU"] == pytest.approx(sacrebleu.corpus_bleu(texts, [first, [None, second]]).score)


def test_only_fitting_figures_are_given():
    short, long = Comparison("a b c", ["a b c"], 0, 3), Comparison("a b c d", ["a b c d"], 0, 4)
    assert error_rates([short, long])["BLEU"] == pytest.approx(100)
    assert error_rates([short]).keys() == {"word error rate", "label error rate", "sequence error rate"}
    assert error_rates([long], are_words=False).keys() == {"label error rate", "sequence error rate"}
