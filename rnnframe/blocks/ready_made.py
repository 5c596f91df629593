"""`ReadyMade`: a block with declared options, and the small parts that the encoders and decoders share."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from rnnframe.blocks.base import Block, FunctionBlock, LayerBlock, Value, block
from rnnframe.blocks.context import blamed
from rnnframe.options import Configurable, option


class ReadyMade(FunctionBlock, Configurable):
    """A subclass declares its options, and implements `network`, a function of values."""

    default_name: ClassVar[str]

    dropout: float = option(0.1, "The share of values that training drops.", minimum=0, maximum=1)

    def __init__(self, *, name: str | None = None, **options: Any) -> None:
        with blamed(name or self.default_name):
            Configurable.__init__(self, options)
            self.check()
        FunctionBlock.__init__(self, self.network, name or self.default_name)

    def check(self) -> None:
        """Refuse options that do not fit together."""

    def network(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def takes_labels(self, position: int, rank: int) -> bool:
        return rank == 2  # Every input is a sequence, so one without a feature axis holds labels.

    def dropping(self, rate: float | None = None) -> dict[str, Any]:
        """The options that make a layer drop each value of its input independently."""
        rate = self.dropout if rate is None else rate
        return {"dropout": rate, "dropout_noise_shape": {"*": None}} if rate else {}

    def dropped(self, value: Value, rate: float | None = None) -> Value:
        options = self.dropping(rate)
        return LayerBlock("dropout", **options)(value) if options else value

    def __repr__(self) -> str:
        given = (f"{name}={getattr(self, name)!r}" for name in self.options() if name in self.given_options)
        return f"{type(self).__name__}({', '.join(given)})"


class Embedding(LayerBlock):
    """A vector for each label, of about unit length at first. Apply one to two inputs to share it."""

    def __init__(self, width: int, name: str = "embedding") -> None:
        deviation = 1 / math.sqrt(width) if isinstance(width, int) and width > 0 else 1.0
        init = f"random_normal(stddev={deviation:.6g})"
        super().__init__("linear", width, with_bias=False, forward_weights_init=init, name=name)

    def takes_labels(self, position: int, rank: int) -> bool:
        return rank <= 2


def linear(width: int, name: str, **options: Any) -> Block:
    return LayerBlock("linear", width, name=name, **options)


def scoped(name: str, function: Any, *inputs: Any) -> Any:
    """`function` of the inputs, with `name` before the names of its layers."""
    return block(function, name)(*inputs)
