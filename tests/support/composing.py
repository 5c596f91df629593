"""Running what blocks give on the small batch of `running`."""

from rnnframe import blocks
from rnnframe.network import Mode
from tests.support.running import EXTERN_DATA, Runner, make_batch

BATCH = make_batch()
INPUTS = dict(zip(EXTERN_DATA, blocks.placeholders(EXTERN_DATA), strict=True))


def runner_of(mode=Mode.FORWARD, params=None, **values):
    return Runner(blocks.net_dict(**values), mode, list(values), params, eager=True)


def computed(**values):
    """The values, as arrays."""
    return {name: result.values for name, result in runner_of(**values).outputs(BATCH).items()}


def sequences(key):
    """Each sequence of the batch, without its padding."""
    values, lengths = BATCH[key]
    return [row[:length] for row, length in zip(values, lengths, strict=True)]
