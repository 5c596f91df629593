"""Finding every layer's template, `prev:` cycles included, in time linear in the number of layers."""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager

from rnnframe.core.layer import Layer
from rnnframe.core.out_shape import check_out_shape
from rnnframe.core.overrides import is_overridden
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
    """Give each layer its `layer_plan`. Returns the layers, each after its inputs.

    An input from another network keeps the template that it has.
    """
    result = []
    for group in components(layers, lambda layer: (other for other in _inputs(layer) if not other.is_planned)):
        if is_cycle(group, _inputs):
            group = ordered(group, _inputs)
            with_feedback = _with_feedback(group)
            _guess_all(group, with_feedback)
            _refine(group, with_feedback)
        else:
            _plan(group[0])
        for layer in group:
            if layer.common.out_shape is not None:
                with blame_layer(layer):
                    check_out_shape(tuple(layer.common.out_shape), layer.output, layer.in_loop)
        result += group
    plan_beams(result)
    return result


def plan_beams(layers: Iterable[Layer]) -> None:
    for layer in layers:
        layer.revise_plan(layer.output.replace(beam=layer.hypotheses()))


def _inputs(layer: Layer) -> list[Layer]:
    return layer.template_inputs


def _plan(layer: Layer, with_feedback: Container[Layer] = ()) -> Data:
    with blame_layer(layer):
        return layer.replan(layer in with_feedback)


def _with_feedback(cycle: list[Layer]) -> set[Layer]:
    """The layers that depend on their own earlier output, in training as under search.

    A path through a `choice` does not count, because in training a `choice` reads the target and not its input.
    """
    members = {layer for layer in cycle if not layer.chooses_labels}
    groups = components(cycle, lambda layer: (other for other in _inputs(layer) if other in members))
    return {layer for group in groups if len(group) > 1 for layer in group}


def _guess_all(cycle: list[Layer], with_feedback: set[Layer]) -> None:
    """Plan each layer whose inputs are known. When there is none, take the most trusted guess, and go on."""
    missing = {layer: {other for other in _inputs(layer) if not other.is_planned} for layer in cycle}
    readers: dict[Layer, list[Layer]] = {layer: [] for layer in cycle}
    guesses: list[tuple[tuple[bool, int, int], str, int, Layer, Data]] = []
    counter = itertools.count()

    def offer(layer: Layer) -> None:
        with blame_layer(layer):
            guess = layer.guess() or layer.last_guess()
        if guess:  # The path breaks ties, so that the order of a net dict never matters.
            confidence, template = guess
            # A class that states its own template inherits a guess that was written for another one.
            rank = is_overridden(type(layer), "get_out_data_from_opts"), -confidence, -len(template.dims)
            heapq.heappush(guesses, (rank, layer.path, -next(counter), layer, template))

    for layer in cycle:
        for other in missing[layer]:
            readers[other].append(layer)
        offer(layer)
    ready: deque[Layer] = deque()
    while ready or guesses:
        if ready:
            layer = ready.popleft()
            _plan(layer, with_feedback)
        else:
            *_, layer, template = heapq.heappop(guesses)
            if layer.is_planned:
                continue
            layer.revise_plan(template)
        for reader in readers[layer]:
            missing[reader].discard(layer)
            if not reader.is_planned:
                offer(reader) if missing[reader] else ready.append(reader)
    if unknown := [layer for layer in cycle if not layer.is_planned]:
        raise ConfigError(f"nothing decides the shapes in the cycle {names(unknown)}; {_CURE}")


def _refine(cycle: list[Layer], with_feedback: set[Layer]) -> None:
    for _ in range(MOST_PASSES):
        changed = [layer for layer in cycle if not layer.output.same_template(_plan(layer, with_feedback))]
        if not changed and all(
            layer.output.same_template(_plan(layer, with_feedback)) for layer in cycle if layer.closes_cycle
        ):
            return
    raise ConfigError(f"the shapes in the cycle {names(changed or cycle)} change from step to step; {_CURE}")


_CURE = "give one of these layers 'n_out' or 'out_type'"
