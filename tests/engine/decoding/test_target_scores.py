"""The log-probabilities of targets against NumPy."""

import numpy as np
import pytest

from rnnframe import ConfigError, DataError
from tests.support.text_models import INPUTS, attention_log_prob, attention_model, ctc_model, ctc_results


def test_an_attention_decoder_scores_the_labels_and_the_end_whatever_the_search_options():
    model = attention_model(eager=True, search_options={"suppress": ["a"], "max_length": 2, "top_k": 2})
    labels = [(1, 1, 2, 3, 1, 2, 0), (0,), (3, 0)]
    expected = list(map(attention_log_prob, INPUTS, labels))
    np.testing.assert_allclose(model.score(INPUTS, ["a a b c a b", "", [3]]), expected, atol=1e-5)
    assert model.score(INPUTS[2], "c </s>") == pytest.approx(expected[2])
    assert model.score(INPUTS[2], "c", prompt="b") == pytest.approx(attention_log_prob(INPUTS[2], (3, 0), start=2))
    assert model.score(INPUTS[2], "c </s> a") == -np.inf


def test_ctc_sums_over_alignments():
    expected = [ctc_results(INPUTS[0])[0, 0, 2], -np.inf, ctc_results(INPUTS[2])[()]]
    np.testing.assert_allclose(ctc_model(eager=True).score(INPUTS, ["a a c", "b b", ""]), expected, atol=1e-5)


def test_mistakes_get_one_message():
    model = attention_model()
    with pytest.raises(DataError, match="a target for each of the 3 inputs, found 1"):
        model.score(INPUTS, "a")
    with pytest.raises(DataError, match=r"target 1.*'d' is not in"):
        model.score(INPUTS, ["a", "d", "b"])
    with pytest.raises(ConfigError, match="'beam_size' cannot change"):
        model.score("x", "a", beam_size=2)
