"""`SearchSite`: the search that an output layer reads, found in a plan so that options can steer it."""

from __future__ import annotations

import dataclasses

import numpy as np

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.errors import ConfigError
from rnnframe.lazy import tf
from rnnframe.network import Plan
from rnnframe.network.graph import ordered, reachable
from rnnframe.network.runner import run_layers
from rnnframe.rec.ctc_decode import CtcDecode, DropBlanks
from rnnframe.rec.layer import RecLayer
from rnnframe.search.choice import Choice, Decide
from rnnframe.search.labels import LabelSet, Spelling
from rnnframe.tensor.data import Data
from rnnframe.tensor.rows import Rows


@dataclasses.dataclass(frozen=True)
class SearchSite:
    searcher: RecLayer | CtcDecode
    choices: list[Choice]
    """Those of a loop. The last one picks the labels."""
    after: list[Layer]
    """The layers between the search and the output, the output included."""
    labels: LabelSet

    @classmethod
    def find(cls, plan: Plan, output: str, spelling: Spelling | None) -> SearchSite:
        """The last search before the layer `output`."""
        needed = set(reachable([plan.output_layers[output]], lambda layer: layer.inputs))
        layers = [layer for layer in plan.order if layer in needed]
        searchers = [x for x in layers if isinstance(x, CtcDecode) or (isinstance(x, RecLayer) and _choices(x))]
        if not searchers:
            raise ConfigError(f"expected a search, but the layer {output!r} reads no 'choice' loop and no CTC output")
        searcher = searchers[-1]
        reading: list[Layer] = [searcher]
        for layer in layers:
            reading += [layer] if any(other in reading for other in layer.inputs) else []
        if isinstance(searcher, CtcDecode):
            start = searcher.lm_start_label
            return cls(
                searcher, [], reading[1:], LabelSet(searcher.frames.output.width, searcher.blank, (), start, spelling)
            )
        choices = sorted(_choices(searcher), key=lambda choice: choice.name == "output")
        return cls(searcher, choices, reading[1:], _labels_of(searcher, choices[-1], reading, spelling))

    @property
    def is_ctc(self) -> bool:
        return not self.choices

    @property
    def choice_path(self) -> str:
        return (self.choices[-1] if self.choices else self.searcher).path

    @property
    def target(self) -> str:
        """The data key that the choice gives in training."""
        keys = (layer.common.target_key for layer in (*self.choices[-1:], self.searcher))
        return next(filter(None, keys), self.searcher.scope.default_target)

    @property
    def paths(self) -> frozenset[str]:
        """Those of the layers that search options steer."""
        decisions = [layer for layer in self.after if isinstance(layer, Decide)]
        return frozenset(layer.path for layer in (self.searcher, *self.choices, *decisions))

    @property
    def beam_size(self) -> int:
        """The net dict's own."""
        return self.searcher.beam_size if isinstance(self.searcher, CtcDecode) else self.choices[-1].beam_size

    @property
    def merges_repeats(self) -> bool:
        """Whether a loop picks a path whose equal neighbours are merged afterwards."""
        return not self.is_ctc and any(isinstance(x, DropBlanks) and x.merge_repeats for x in self.after)


def _choices(loop: RecLayer) -> list[Choice]:
    return [layer for layer in loop.order.body if isinstance(layer, Choice) and layer.prunes]


def _labels_of(loop: RecLayer, choice: Choice, after: list[Layer], spelling: Spelling | None) -> LabelSet:
    if choice.output.dim is None:
        raise ConfigError(f"search options need a fixed set of labels, but {choice.path!r} chooses among positions")
    dropped = next((layer.blank for layer in after if isinstance(layer, DropBlanks)), None)
    blank = dropped if choice.blank is None else choice.blank
    given = choice.common.initial_output
    start = given if isinstance(given, int) and given != blank else 0
    return LabelSet(
        choice.output.dim, blank, _end_labels(loop, choice, spelling) if blank is None else (), start, spelling
    )


def _end_labels(loop: RecLayer, choice: Choice, spelling: Spelling | None) -> tuple[int, ...]:
    """The labels for which the layer "end" is true. If it reads more than the label, they are the vocabulary's."""
    if loop.end is None:
        return ()
    read = list(reachable([loop.end], lambda x: [] if x is choice else x.inputs))
    between = [layer for layer in read if layer is not choice]
    if any(x.runs_in_each_step or x.params or x.scope.loop is not loop for x in between):
        return tuple(sorted(spelling.end_ids)) if spelling and choice in read else ()
    rows = Rows(choice.output.width)
    values: dict[Layer, Data] = {choice: choice.output.replace(placeholder=tf.range(rows.count), rows=rows)}
    ends = run_layers(ordered(between, lambda layer: layer.inputs), Environment({}, rows), values)[loop.end]
    return tuple(np.flatnonzero(ends.placeholder).tolist()) if ends.batch_dim else ()
