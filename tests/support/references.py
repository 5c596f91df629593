"""Checking a layer against a NumPy function of one sequence."""

from types import SimpleNamespace

import numpy as np
import pytest

from rnnframe import Model
from rnnframe.errors import ConfigError
from rnnframe.network import Mode
from tests.support.running import EXTERN_DATA, assert_close, make_batch, plan_of

BATCH = make_batch(frames=(6, 9, 3))
SEQUENCES = [
    SimpleNamespace(
        **{key: x[row] if lengths is None else x[row, : lengths[row]] for key, (x, lengths) in BATCH.items()}
    )
    for row in range(3)
]


def forward(network, batch=BATCH, **settings):
    return Model(network, EXTERN_DATA, eager=True, **settings).forward(batch)["output"]


def check(network, reference, **settings):
    """`reference` gets one sequence, with each data key as an attribute, and gives its output, time first."""
    result = forward(network, **settings)
    for row, sequence in enumerate(SEQUENCES):
        expected, found = np.asarray(reference(sequence)), result.values[row]
        if result.lengths is not None:
            found = found[: result.lengths[row]]
            assert len(found) == len(expected)
        assert_close(found, expected, f"sequence {row}")
    return result


def check_refused(network, words):
    with pytest.raises(ConfigError, match=words):
        plan_of(network, Mode.FORWARD)


def each_case(cases):
    """Parametrises a test over networks with their NumPy references."""
    return pytest.mark.parametrize(("network", "reference"), cases, ids=[net["output"]["class"] for net, _ in cases])


def each_mistake(mistakes):
    """Parametrises a test over networks with words that their message must hold."""
    return pytest.mark.parametrize(("network", "words"), mistakes, ids=[words for _, words in mistakes])
