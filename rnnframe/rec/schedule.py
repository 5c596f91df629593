"""Which of a loop's layers run before it, step by step, or on all steps at once."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rnnframe.core.layer import Layer, SubOutput
from rnnframe.core.overrides import is_overridden
from rnnframe.kernels.uneven_steps import symbols_of
from rnnframe.network.graph import components, is_cycle, ordered, reachable
from rnnframe.rec.nodes import Feed
from rnnframe.tensor.data import Data


@dataclass(frozen=True)
class Stage:
    layers: list[Layer]
    stepwise: bool
    """Whether they need a `tf.while_loop`. If not, they run on the frames of all steps at once."""


class Schedule:
    """For the layers of `loop` that `results` and `end` need. The driver supplies the values of those `given`."""

    def __init__(
        self, loop: Layer, results: Sequence[Layer], end: Layer | None = None, given: Collection[Layer] = ()
    ) -> None:
        self.results = list(results)
        # A `call_sequence` may assume its layer's own initial state, which such a loop can replace.
        self._has_own_starts = is_overridden(type(loop), "create_state_var")
        inside = reachable(
            [*results, *([end] if end else [])], lambda x: x.inputs if x.scope.loop is loop and x not in given else []
        )
        self.outer = [layer for layer in inside if layer.scope.loop is not loop]
        """What the loop reads from outside."""
        members = ordered((x for x in inside if x.scope.loop is loop and x not in given), lambda layer: layer.inputs)
        varying = set(given)
        for layer in members:
            if layer.runs_in_each_step or not varying.isdisjoint(layer.inputs):
                varying.add(layer)
        self.before = [layer for layer in members if layer not in varying]
        """They are the same in every step."""
        self.feeds = [layer for layer in members if isinstance(layer, Feed)]
        self.body = [layer for layer in members if layer in varying and not isinstance(layer, Feed)]
        """One whole step, in order."""
        carried = symbols_of(state for layer in self.body for state in layer.states.values())
        self._grown = carried - symbols_of(layer.output for layer in (*self.outer, *self.before))
        groups = self._groups()
        self.stages = _joined(groups, stepwise=False)
        """The body for known lengths, with as little as possible step by step."""
        plain = [Stage(x.layers, x.stepwise or not any(y.needs_whole_sequences for y in x.layers)) for x in groups]
        self.plain_stages = _joined(plain, stepwise=True)
        """The body of the plain loop, which is one stage unless a layer needs whole sequences."""

    def _groups(self) -> list[Stage]:
        """The smallest stages into which the body can be cut, each after those that it reads."""
        needs: dict[Layer, list[Layer]] = {layer: [] for layer in self.body}
        for layer in self.body:
            for other in layer.inputs:
                if other in needs:
                    needs[layer].append(other)
                    needs[other] += [layer] if self._stays_in_step(other) else []
        stages: list[Stage] = []
        for group in _with_sub_outputs(components(self.body, needs.__getitem__)):
            stepwise = is_cycle([x for x in group if not isinstance(x, SubOutput)], needs.__getitem__)
            stepwise = stepwise or any(self._needs_steps(layer) for layer in group)
            stages.append(Stage(ordered(group, lambda layer: layer.inputs), stepwise))
        return stages

    def _needs_steps(self, layer: Layer) -> bool:
        if layer.states and (self._has_own_starts or layer.scope.gate or not layer.has_shortcut("call_sequence")):
            return True
        return layer.needs_single_steps or layer.reads_across_batch or self._stays_in_step(layer)

    def _stays_in_step(self, layer: Layer) -> bool:
        """Whether the values of all steps do not fit in one tensor with a row for each frame."""
        return layer.output.batch_dim is None or self.grows(layer.output)

    def grows(self, template: Data) -> bool:
        """Whether it has an axis that the loop makes longer step by step."""
        return not self._grown.isdisjoint(symbols_of([template]))


def _joined(stages: Sequence[Stage], stepwise: bool) -> list[Stage]:
    """Join neighbouring stages of one kind: those that run step by step, or those that do not."""
    joined: list[Stage] = []
    for stage in stages:
        if joined and joined[-1].stepwise == stage.stepwise == stepwise:
            joined[-1].layers.extend(stage.layers)
        else:
            joined.append(Stage(list(stage.layers), stage.stepwise))
    return joined


def _with_sub_outputs(groups: list[list[Layer]]) -> list[list[Layer]]:
    """A sub-output is computed by its owner, so it belongs to the owner's group."""
    group_of = {layer: group for group in groups for layer in group}
    for group in groups:
        if len(group) == 1 and isinstance(part := group[0], SubOutput):
            group_of[part.owner].append(group.pop())
    return [group for group in groups if group]
