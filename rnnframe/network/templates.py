"""Finding every layer's template, `prev:` cycles included, in time linear in the number of layers."""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rnnframe.core.layer import Layer
from rnnframe.errors import ConfigError, UserError
from rnnframe.network.graph import components, is_cycle, names, ordered
from rnnframe.tensor.data import Data

MOST_PASSES = 8
MOST_INPUTS_SHOWN = 6


@contextmanager
def blame_layer(layer: Layer) -> Iterator[None]:
    """Name the layer and its inputs in any user error raised inside."""
    try:
        yield
    except UserError as error:
        if error.place is None:
            error.place = f"layer {layer.path!r}"
            known = [other for other in dict.fromkeys(layer.template_inputs) if other.is_planned]
            error.message += "".join(f"\n  input {x.path!r}: {x.output}" for x in known[:MOST_INPUTS_SHOWN])
        raise


def plan_templates(layers: Iterable[Layer]) -> list[Layer]:
    """Give each layer its `output`. Returns the layers, each after its inputs.

    An input from another network keeps the template that it has.
    """
    result = []
    for group in components(layers, lambda layer: (other for other in _inputs(layer) if not other.is_planned)):
        if is_cycle(group, _inputs):
            group = ordered(group, _inputs)
            _mark_feedback(group)
            _guess_all(group)
            _refine(group)
        else:
            _plan(group[0])
        result += group
    plan_beams(result)
    return result


def plan_beams(layers: Iterable[Layer]) -> None:
    for layer in layers:
        layer.output = layer.output.replace(beam=layer.hypotheses())


def _inputs(layer: Layer) -> list[Layer]:
    return layer.template_inputs


def _plan(layer: Layer) -> Data:
    with blame_layer(layer):
        return layer.replan()


def _mark_feedback(cycle: list[Layer]) -> None:
    """A `choice` closes cycles only under search, and what is marked must be the same in training."""
    members = {layer for layer in cycle if layer.layer_class != "choice"}
    for group in components(cycle, lambda layer: (other for other in _inputs(layer) if other in members)):
        for layer in group:
            layer.feeds_back = len(group) > 1


def _guess_all(cycle: list[Layer]) -> None:
    """Plan each layer whose inputs are known. When there is none, take the most trusted guess, and go on."""
    missing = {layer: {other for other in _inputs(layer) if not other.is_planned} for layer in cycle}
    readers: dict[Layer, list[Layer]] = {layer: [] for layer in cycle}
    guesses: list[tuple[int, int, str, int, Layer, Data]] = []
    counter = itertools.count()

    def offer(layer: Layer) -> None:
        with blame_layer(layer):
            guess = layer.guess()
        if guess:  # the path breaks ties, so that the order of a net dict never matters
            confidence, template = guess
            heapq.heappush(guesses, (-confidence, -len(template.dims), layer.path, -next(counter), layer, template))

    for layer in cycle:
        for other in missing[layer]:
            readers[other].append(layer)
        offer(layer)
    ready: deque[Layer] = deque()
    while ready or guesses:
        if ready:
            layer = ready.popleft()
            _plan(layer)
        else:
            *_, layer, template = heapq.heappop(guesses)
            if layer.is_planned:
                continue
            layer.output = template
        for reader in readers[layer]:
            missing[reader].discard(layer)
            if not reader.is_planned:
                offer(reader) if missing[reader] else ready.append(reader)
    if unknown := [layer for layer in cycle if not layer.is_planned]:
        raise ConfigError(f"nothing decides the shapes in the cycle {names(unknown)}; {_CURE}")


def _refine(cycle: list[Layer]) -> None:
    for _ in range(MOST_PASSES):
        changed = [layer for layer in cycle if not layer.output.same_template(_plan(layer))]
        if not changed and all(layer.output.same_template(_plan(layer)) for layer in cycle if layer.closes_cycle):
            return
    raise ConfigError(f"the shapes in the cycle {names(changed or cycle)} change from step to step; {_CURE}")


_CURE = "give one of these layers 'n_out' or 'out_type'"
