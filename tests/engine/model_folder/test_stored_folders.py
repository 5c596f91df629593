"""The stored model folders of format 1 load without trust, and give what they gave when they were written."""

from pathlib import Path

import numpy as np
import pytest

from rnnframe import Model

FOLDERS = Path(__file__).parents[2] / "fixtures" / "model_folders"


def test_a_text_model_with_the_defaults_of_its_search():
    model = Model.load(FOLDERS / "speller", eager=True)
    best = [beam[0] for beam in model.hypotheses(["cat", "stack", "é"])]
    assert [each.text for each in best] == ["K AE T", "S T AE", "EY"]
    assert [each.log_prob for each in best] == pytest.approx([-0.063713, -0.026727, -0.007527], abs=1e-4)
    assert model.decode("stack", max_length=None) == "S T AE K"


def test_a_speech_model_with_its_features():
    model = Model.load(FOLDERS / "listener", eager=True)
    low = np.sin(2 * np.pi * 200 * np.arange(800) / 8000) / 2
    assert model.decode(low) == "low"
    frame = model.forward(model.batch_of([low]))["output"].values[0, 5]
    np.testing.assert_allclose(frame, [1.9934e-06, 1.6188e-06, 3.9641e-05, 0.99956, 4.0016e-04], rtol=1e-2)


def test_int8_matrices_with_scales_for_columns_and_for_rows():
    params = Model.load(FOLDERS / "int8").params
    rows, columns = np.arange(1, 65), np.arange(64) - 20  # Both matrices were the outer product of these.
    by_column = np.outer(np.round(rows / 64 * 127) * 64 / 127, columns)
    by_row = np.outer(rows, np.round(columns / 43 * 127) * 43 / 127)
    np.testing.assert_allclose(np.delete(params["hidden/W"], 31, 0), np.delete(by_column, 31, 0), rtol=1e-6)  # A tie.
    np.testing.assert_allclose(params["output/W"], by_row, rtol=1e-6)
