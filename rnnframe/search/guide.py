"""`Guide`: the part of the search options that shapes the graph. Their numbers are tensors, fed at run time."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.lazy import Tensor, tf
from rnnframe.search.constraints import NO_LABEL
from rnnframe.search.ensemble import OtherNetwork
from rnnframe.search.labels import LabelSet
from rnnframe.search.scorer import Scorer, entries_of_inputs


@dataclasses.dataclass(frozen=True)
class Guide:
    """A network that is planned with one gives it to all its layers, as `scope.guide`."""

    paths: frozenset[str]
    """The layers that it steers: a loop with its choices, or a `ctc_decode`, and each `decide` that keeps its beam."""
    choice: str
    """The one of them that picks the labels."""
    labels: LabelSet
    scorers: Mapping[str, Scorer]
    """By a name that is unique in this search."""
    numbers: frozenset[str]
    """The names of the options that are fed as tensors."""
    sets_aside: bool = False
    """Whether ended hypotheses leave the beam."""
    has_closing_frame: bool = False
    """Whether the choice scores the end by itself, as CTC's does."""
    members: tuple[OtherNetwork, ...] = ()
    """The other models of an ensemble."""

    @staticmethod
    def of(layer: Layer) -> Guide | None:
        guide = layer.scope.guide
        return guide if isinstance(guide, Guide) and layer.path in guide.paths else None

    @property
    def samples(self) -> bool:
        return "temperature" in self.numbers

    @property
    def penalizes_length(self) -> bool:
        """Whether `length_penalty` takes the place of the net dict's `length_normalization`."""
        return "length_penalty" in self.numbers

    @property
    def forces_labels(self) -> bool:
        return bool(self.numbers & {"prompt", "first_labels", "force_end"})

    @property
    def changes_scores(self) -> bool:
        return bool(self.scorers) or self.forces_labels

    @property
    def closes(self) -> bool:
        """Whether hypotheses end without an end label, so that scorers need one more step to score the end."""
        return bool(self.scorers) and not (self.labels.ends or self.has_closing_frame)

    def prompt_lengths(self, environment: Environment, sequence: Tensor) -> Tensor:
        """For these inputs of the batch, how many steps read the prompt."""
        if "prompt" not in self.numbers:
            return tf.zeros_like(sequence)
        return tf.reduce_sum(tf.cast(self.prompts(environment, sequence) != NO_LABEL, tf.int32), 1)

    def step_limits(self, environment: Environment) -> tuple[Tensor, Tensor]:
        """Under `max_length`, the most steps of each row, and a bound for all that depends only on shapes."""
        most = environment.fed["max_length"]
        each = most + self.prompt_lengths(environment, environment.sequence_of(environment.rows))
        return each, most + (tf.shape(environment.fed["prompt"])[1] if "prompt" in self.numbers else 0)

    def prompts(self, environment: Environment, sequence: Tensor) -> Tensor:
        return entries_of_inputs(environment.fed["prompt"], sequence)

    def start_labels(self, environment: Environment) -> Tensor:
        """Under `start_label`, what each row reads first, in place of the choice's `initial_output`."""
        return entries_of_inputs(environment.fed["start_label"], environment.sequence_of(environment.rows))
