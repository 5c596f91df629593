"""`Scorer`: what changes a candidate's score, with a state of its own for each hypothesis."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

from rnnframe.errors import known
from rnnframe.lazy import Tensor, tf
from rnnframe.search.labels import LabelSet
from rnnframe.tensor.data import Data

State = dict[str, Tensor]
"""By name, tensors with a row for each hypothesis."""


def entries_of_inputs(tensor: Tensor, sequence: Tensor) -> Tensor:
    """The entries for the inputs numbered `sequence`. `tensor` has one for each input, or a single one for all."""
    return tf.gather(tensor, tf.minimum(sequence, tf.shape(tensor)[0] - 1))


@dataclasses.dataclass(frozen=True)
class ScorerInputs:
    """What a scorer's methods are given while the search runs."""

    labels: LabelSet
    tensors: Mapping[str, Tensor]
    """Those of `Scorer.tables`, `Scorer.numbers` and `Scorer.prepare`."""
    sequence: Tensor
    """For each row, the number of its input in the batch."""
    width: Tensor = 1
    """How many rows each input has. They are neighbours."""
    step_output: Tensor = None
    """For each row, the output of `Scorer.step_network` after its labels so far."""

    def __getitem__(self, name: str) -> Tensor:
        return known("scorer input", name, self.tensors)

    def own_rows(self, name: str) -> Tensor:
        """Each row's entry of a tensor that has one entry for each input, or a single one for all."""
        return entries_of_inputs(self[name], self.sequence)


class Scorer:
    """Adds to the score of each label that could come next, and to that of ending. Every method is optional.

    The same scorer serves attention, CTC and transducer search. It sees only emitted labels, never a blank. Its
    methods are traced into the search's loop, so they use TensorFlow operations, and keep nothing on the object.
    """

    name = "scorer"
    """It names the scorer in messages, and is the folder of the parameters of `step_network`."""
    reads_prompt = False
    """Whether it also advances over the labels of a prompt."""
    restricts_ending = False
    """Whether it often forbids ending. A CTC or transducer search then always keeps one hypothesis that may end."""

    @property
    def key(self) -> Hashable:
        """Scorers of one class with equal keys differ only in their `numbers`, and share one traced search."""
        return self

    # Before the search

    def tables(self, labels: LabelSet) -> Mapping[str, Any]:
        """Constant NumPy arrays. It is called once for each `key`, so this is the place to read a file."""
        return {}

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        """Numbers and small arrays, whose values and sizes may change from call to call without a new trace."""
        return {}

    def states(self, labels: LabelSet) -> Mapping[str, tuple[tuple[Any, ...], str]]:
        """For each state, its shape for one hypothesis, and its dtype.

        A size is a number, the key of a layer in `reads` for that layer's time axis, or None for the most labels
        that a hypothesis can have.
        """
        return {}

    def reads(self) -> Mapping[str, str]:
        """By a key of its choice, the names of layers of the outermost network that `prepare` gets."""
        return {}

    def step_network(self, labels: LabelSet) -> Mapping[str, Any] | None:
        """One layer's dict, such as a `subnetwork`, that runs once for each label and reads the last one as "data"."""
        return None

    def start_label(self, labels: LabelSet) -> int:
        """What `step_network` reads before the first label."""
        return labels.start

    # In the graph, before the loop. There is one row for each input.

    def prepare(self, inputs: ScorerInputs, layers: Mapping[str, Data]) -> Mapping[str, Tensor]:
        """Further tensors for all steps. `layers` are the batch-major values of `reads`."""
        return {}

    def first_state(self, inputs: ScorerInputs) -> Mapping[str, Any]:
        """The state before any label. A value is broadcast, and one that is left out is zero."""
        return {}

    # In the loop. There is one row for each hypothesis.

    def advance(self, inputs: ScorerInputs, state: State, label: Tensor) -> State:
        """The state after one more label. It is also computed, and discarded, for rows that emitted none."""
        return state

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor | None:
        """[rows or 1, labels.size]. Minus infinity forbids a label. The blank's and the end labels' are not read."""
        return None

    def end_score(self, inputs: ScorerInputs, state: State) -> Tensor:
        """[rows], or a scalar: what ending here adds. Minus infinity forbids it."""
        return 0.0

    def revision(self, labels: LabelSet, scores: Tensor) -> Tensor:
        """What to add once the step's `scores`, [rows, labels.size], hold the model's and those of all scorers.

        A CTC or transducer search does not ask for it.
        """
        return 0.0
