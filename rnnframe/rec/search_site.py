"""`SearchSite`: the search that an output layer reads, found in a plan so that options can steer it."""

from __future__ import annotations

import dataclasses
import functools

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
from rnnframe.rec.masked import KeptFrames
from rnnframe.rec.nodes import Stacked
from rnnframe.search.beam_layers import Decide
from rnnframe.search.choice import Choice, pruning_choices
from rnnframe.search.labels import LabelSet, Spelling
from rnnframe.tensor.data import Data
from rnnframe.tensor.rows import Rows, per_row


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
        searchers = [
            x for x in layers if isinstance(x, CtcDecode) or (isinstance(x, RecLayer) and pruning_choices(x.order.body))
        ]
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
        choices = sorted(pruning_choices(searcher.order.body), key=lambda choice: choice.name == "output")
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

    @functools.cached_property
    def merges_repeats(self) -> bool:
        """Whether a loop picks a path in which more than a step's own class decides if that is a label."""
        if self.is_ctc:
            return False
        masks = _masks(self.searcher, self.after)
        is_merged = any(isinstance(layer, DropBlanks) and layer.merge_repeats for layer in self.after)
        return is_merged or any(_labels_where(mask, self.choices[-1]) is None for mask in masks)


def _labels_of(loop: RecLayer, choice: Choice, after: list[Layer], spelling: Spelling | None) -> LabelSet:
    if choice.output.dim is None:
        raise ConfigError(f"search options need a fixed set of labels, but {choice.path!r} chooses among positions")
    ends = _labels_where(loop.end, choice) if loop.end else set()
    blanks = [choice.blank, *(layer.blank for layer in after if isinstance(layer, DropBlanks))]
    for kept in filter(None, (_labels_where(mask, choice) for mask in _masks(loop, after))):
        dropped = set(range(choice.output.dim)) - kept - (ends or set())
        blanks += dropped if len(dropped) == 1 else ()
    blank = next((label for label in blanks if label is not None), None)
    if ends is None and spelling and loop.end and choice in reachable([loop.end], lambda layer: layer.inputs):
        ends = set(spelling.end_ids)
    given = choice.common.initial_output
    start = given if isinstance(given, int) and given != blank else 0
    return LabelSet(choice.output.dim, blank, tuple(sorted(ends or ())) if blank is None else (), start, spelling)


def _masks(loop: Layer, after: list[Layer]) -> list[Layer]:
    """The loop's flags by which a `masked_computation` after it keeps some steps, as published transducers do."""
    masks = (layer.links["mask"] for layer in after if isinstance(layer, KeptFrames))
    return [mask.inner for mask in masks if isinstance(mask, Stacked) and mask.owner is loop]


def _labels_where(flag: Layer, choice: Choice) -> set[int] | None:
    """The labels for which a layer of the loop is true. None means that it reads more than the label."""
    between = [x for x in reachable([flag], lambda x: [] if x is choice else x.inputs) if x is not choice]
    if any(x.runs_in_each_step or x.params or x.scope.loop is not choice.scope.loop for x in between):
        return None
    rows = Rows(choice.output.width)
    values: dict[Layer, Data] = {choice: choice.output.replace(placeholder=tf.range(rows.count), rows=rows)}
    flags = run_layers(ordered(between, lambda layer: layer.inputs), Environment({}, rows), values)[flag]
    return set(np.flatnonzero(per_row(flags, rows).placeholder).tolist())
