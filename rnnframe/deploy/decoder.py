"""`StepwiseDecoder`: a network's decoder, for a search that the caller runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rnnframe.deploy.flat import Layout, State, as_mapping, count_rows
from rnnframe.deploy.runtime import Runtime
from rnnframe.deploy.stepwise_decoder import LABELS, LOG_PROBS, MAX_STEPS, SEQUENCE, DecoderFunctions
from rnnframe.errors import DataError

_WAITING = "waiting"


class DecoderOptions(NamedTuple):
    """The search options that the network states. A caller's own search is free to ignore them."""

    beam_size: int
    length_normalization: bool
    length_normalization_exponent: float
    prob_scale: float
    base_beam_score_scale: float
    include_eos: bool


def search_options(decoder: DecoderFunctions) -> DecoderOptions:
    owners = {name: decoder.loop if name == "include_eos" else decoder.choice for name in DecoderOptions._fields}
    return DecoderOptions(**{name: getattr(owner, name) for name, owner in owners.items()})


class StepwiseDecoder:
    """Runs a decoder one label at a time. It keeps nothing between calls, and changes none of their arguments.

    A state is a dict of NumPy arrays with one row for each hypothesis: the `StateVar`s by name, and "sequence" (its
    place in the batch), "step" (the labels fed so far) and "ended" (whether the layer "end" has been true).
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._decoder = runtime, DecoderFunctions(runtime)
        self.options = search_options(self._decoder)

    def start(self, batch: Mapping[str, Any]) -> tuple[dict[str, Any], State]:
        """Run the encoder. Gives what all hypotheses share, and a state with one hypothesis for each sequence.

        Of the shared values, "max_steps" is for the caller: for each sequence, the network's limit on the steps.
        """
        tensors = self._decoder.functions["start"](self._runtime.fed(batch))
        encoded = {name: tensors[name] for name in self._decoder.encoded.specs}
        return encoded | {MAX_STEPS: tensors[MAX_STEPS].numpy()}, _arrays(tensors, self._decoder.state)

    def step(self, encoded: Mapping[str, Any], state: Mapping[str, Any]) -> tuple[np.ndarray, State]:
        """The log-probabilities [hypotheses, labels] of the next label, and the state that waits for it."""
        if _WAITING in as_mapping(state, "the state"):
            raise DataError("this state has taken its step and waits for labels; call `feed` first")
        state = self._checked(encoded, state, self._decoder.state)
        tensors = self._decoder.functions["step"]({**encoded, **state})
        log_probs = tensors[LOG_PROBS].numpy()
        return log_probs, _arrays(tensors, self._decoder.waiting) | {_WAITING: np.ones(len(log_probs), bool)}

    def feed(self, encoded: Mapping[str, Any], state: Mapping[str, Any], labels: ArrayLike) -> State:
        """The state after a label for each hypothesis. `state` comes from `step`, perhaps through `select`."""
        if _WAITING not in as_mapping(state, "the state"):
            raise DataError("this state waits for no labels; call `step` first")
        state = self._checked(encoded, state, self._decoder.waiting)
        labels = _indices(labels, self._decoder.choice.output.width, "labels")
        if len(labels) != count_rows(state):
            raise DataError(f"expected a label for each of {count_rows(state)} hypotheses, found {len(labels)}")
        return _arrays(self._decoder.functions["feed"]({**encoded, **state, LABELS: labels}), self._decoder.state)

    @staticmethod
    def select(state: Mapping[str, Any], rows: ArrayLike) -> State:
        """The hypotheses at `rows`: indices, which may repeat and come in any order, or one flag for each."""
        if SEQUENCE not in as_mapping(state, "the state"):
            raise DataError(f"the state lacks {SEQUENCE!r}")
        rows = np.asarray(rows)
        if rows.dtype != bool or rows.shape != np.shape(state[SEQUENCE]):
            rows = _indices(rows, len(state[SEQUENCE]), "rows")
        return {name: np.asarray(value)[rows] for name, value in state.items()}

    def _checked(self, encoded: Mapping[str, Any], state: Mapping[str, Any], layout: Layout) -> State:
        if missing := self._decoder.encoded.specs.keys() - as_mapping(encoded, "'encoded'").keys():
            raise DataError(f"expected the first result of `start` as 'encoded', but it lacks {min(missing)!r}")
        arrays = layout.checked(state)
        if not count_rows(arrays):
            raise DataError("the state holds no hypothesis")
        _indices(arrays[SEQUENCE], len(encoded[MAX_STEPS]), f"the state's entries {SEQUENCE!r}")
        return arrays


def _arrays(tensors: Mapping[str, Any], layout: Layout) -> State:
    return {name: tensors[name].numpy() for name in layout.specs}


def _indices(given: ArrayLike, size: int, what: str) -> np.ndarray:
    values = np.asarray(given)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise DataError(f"expected {what} as a vector of integers, found {values.dtype} {list(values.shape)}")
    if (outside := values[(values < 0) | (values >= size)]).size:
        raise DataError(f"expected {what} from 0 to {size - 1}, found {outside[0]}")
    return values.astype(np.int32)
