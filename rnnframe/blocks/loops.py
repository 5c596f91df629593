"""Blocks that become a `RecLayer`: a recurrence over frames, and a decoder that can search."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rnnframe.blocks.adding import added
from rnnframe.blocks.base import Block, LayerBlock, Value, as_block
from rnnframe.blocks.context import blamed, changed, checked_name, current, prefixed
from rnnframe.blocks.graph import Applied, Given, Loop, Phrase, Unit, mapped
from rnnframe.blocks.nesting import leaves
from rnnframe.blocks.planning import check_options
from rnnframe.core.layer import TemplateOnly
from rnnframe.errors import ConfigError
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH

Step = Block | Callable[..., Any]


class Looping(Block):
    """Applies `step` to a frame and the state. The state is nested as `initial_state` is."""

    def __init__(self, step: Step, initial_state: Any, name: str) -> None:
        self.step = as_block(step)
        is_nested = isinstance(initial_state, tuple | list)
        count = self.step.state_count
        self.initial_state = initial_state if is_nested or count == 1 else (initial_state,) * count
        with blamed(name):
            for start in leaves(self.initial_state):
                if not isinstance(start, Value | numbers.Real) and start != "var":
                    raise ConfigError(f"an initial state is a number, a value or 'var', not {start!r:.80}")
        super().__init__(checked_name(name))

    def take_step(self, frame: Value) -> list[Value]:
        """The results of one step."""
        starts = enumerate(leaves(self.initial_state))
        state = mapped(self.initial_state, lambda _: _previous_state(*next(starts)))
        nested = [state] if self.step.input_count == (2, 2) and state != () else list(leaves(state))
        return list(leaves(self.step(frame, *nested)))

    def state_layers(self, state: Sequence[Value]) -> dict[str, Value]:
        """A layer for each new value of the state. The next step reads them as "prev:state0" and so on."""
        starts = list(leaves(self.initial_state))
        if len(state) != len(starts):
            raise TypeError(f"block {self.step.name!r} takes {len(starts)} values of state, but returns {len(state)}")
        layers = {}
        for index, (value, start) in enumerate(zip(state, starts, strict=True)):
            before, after = (x.node.template if isinstance(x, Value) else None for x in (start, value))
            if before and after and before.batch_dim and before.shape != after.shape:
                raise ConfigError(f"{self.step.name!r} turns the state {before} into {after}; its shape must stay")
            layers[f"state{index}"] = LayerBlock("copy", initial_output=start, name=f"state{index}")(value)
        return layers

    def rec_layer(self, loop: Loop, named: Mapping[str, Value], options: Mapping[str, Any]) -> Value:
        unit = Unit(loop, {name: value.node for name, value in named.items()}, tuple(loop.losses))
        node = Applied(
            name=prefixed(self.name),
            loop=loop.outer,
            layer_class="rec",
            options={**options, "unit": unit},
            identity=None,
        )
        return Value(added(node))


class Recurrence(Looping):
    """Runs `cell(frame, *state)`, which returns the new state, along time. The result is the first state in all steps.

    With `all_states` it is a tuple of them all. A cell that takes no state returns its output. `direction=-1` starts
    at each sequence's last frame.
    """

    input_count = (1, None)

    def __init__(
        self,
        cell: Step,
        initial_state: Any = 0,
        *,
        all_states: bool = False,
        direction: int = 1,
        name: str = "recurrence",
    ) -> None:
        with blamed(name):
            if direction not in (1, -1):
                raise ConfigError(f"expected the 'direction' 1 or -1, found {direction!r:.80}")
        self.all_states, self.direction = all_states, direction
        super().__init__(cell, initial_state, name)

    def apply(self, *inputs: Any) -> Any:
        sources = list(leaves(inputs))
        source = sources[0] if len(sources) == 1 else LayerBlock("copy", name="joined")(sources)
        source, loop = self._directed(source), Loop(current().loop)
        with changed(loop=loop, prefix=""):
            results = self.take_step(_loop_input("data:source", _frame(source)))
            state = self.state_layers(results if list(leaves(self.initial_state)) else results[1:])
        result = self.rec_layer(loop, {**state, "output": state.get("state0", results[0])}, {"from": source.node})
        if not self.all_states:
            return self._directed(result)
        return tuple(map(self._directed, (result, *map(result.part, list(state)[1:]))))

    def _directed(self, frames: Value) -> Value:
        return frames if self.direction == 1 else LayerBlock("slice", "T", slice_step=-1, name="reversed")(frames)


class Decoder(Looping):
    """Runs `step(previous_label, *state)`, which returns the next label's probabilities and then the new state.

    It is applied to a source and a target, or to a target alone. In training the labels are the target's. A search
    starts from `start_label`, and ends at `end_label` or after `length_ratio` times the source's length plus
    `length_extra` steps. With `prompted`, the source is labels that the decoder reads first and then continues.
    """

    input_count = (1, 2)

    def __init__(
        self,
        step: Step,
        initial_state: Any = 0,
        *,
        beam_size: int = 8,
        length_ratio: float = 2.0,
        length_extra: int = 10,
        start_label: int = 0,
        end_label: int | Sequence[int] = 0,
        prompted: bool = False,
        name: str = "decoder",
    ) -> None:
        with blamed(name):
            check_options("choice", {"beam_size": beam_size})
            if not all(isinstance(x, numbers.Real) and 0 <= x < 1e9 for x in (length_ratio, length_extra)):
                raise ConfigError("'length_ratio' and 'length_extra' must be numbers from 0 on")
            self.end_labels = list(leaves(end_label))
            if not (self.end_labels and all(isinstance(x, int) and x >= 0 for x in (start_label, *self.end_labels))):
                raise ConfigError("'start_label' and 'end_label' must be the numbers of labels")
        self.beam_size, self.start_label, self.prompted = beam_size, start_label, prompted
        self.length_extra = int(length_extra)
        self.limit = f"max_len_from('base:{{}}') * {float(length_ratio)} + {int(length_extra)}"
        super().__init__(step, initial_state, name)

    def takes_labels(self, position: int, rank: int) -> bool:
        return rank == 2

    def apply(self, *inputs: Value) -> Value:
        *sources, target = inputs
        if self.prompted and not sources:
            raise ConfigError("expected a prompt and a target, found one input")
        label, loop = _frame(target), Loop(current().loop)
        if label and not (label.sparse and len(label.dims) == 1):
            raise ConfigError(f"expected a target that is a sequence of labels, found {target.node.template}")
        with changed(loop=loop, prefix=""):
            probabilities, *new_state = self.take_step(_loop_input("prev:output", label))
            state = self.state_layers(new_state)
            chooser = LayerBlock("choice", target=target, beam_size=self.beam_size, initial_output=self.start_label)
            choice = chooser(probabilities)
            ends = [LayerBlock("compare", value=label, name="end")(choice) for label in self.end_labels]
            end = ends[0] if len(ends) == 1 else LayerBlock("combine", kind="logical_or", name="end")(ends)
        limit = Phrase(self.limit, sources[0].node) if sources else self.length_extra
        options = {"from": [], "target": target.node, "max_seq_len": limit}
        options |= {"prompt": sources[0].node} if self.prompted else {}
        return self.rec_layer(loop, {**state, "output": choice, "end": end}, options)


def _frame(sequence: Value) -> Data | None:
    template = sequence.node.template
    return template and template.without(template.time).with_first()


def _loop_input(reference: str, template: Data | None) -> Value:
    return Value(
        Given(name=reference, loop=current().loop, layer=TemplateOnly(reference, template) if template else None)
    )


def _previous_state(index: int, start: Any) -> Value:
    """The value that the previous step left in this state.

    Its shape is that of `start` if that is a value. Otherwise it is inferred when the whole step is planned.
    """
    template = start.node.template if isinstance(start, Value) else None
    if template and not template.batch_dim:
        template = template.with_dims((BATCH, *template.dims)) if template.dims else None
    return _loop_input(f"prev:state{index}", template)
