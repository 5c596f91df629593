"""Classes that pass another layer on, and so do what a reference or `copy` does."""

from __future__ import annotations

from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.layers.nn.linear import Copy
from rnnframe.lazy import tf
from rnnframe.options import option
from rnnframe.tensor.data import Data


@register_layer_class
class Source(Copy):
    """The same as the reference "data:KEY".

    Output: that key of the batch.
    """

    layer_class = "source"
    takes_sources = False

    data_key: str | None = option(None, 'The key. Default: "data".')

    def source_names(self) -> tuple[Ref, ...]:
        return (Ref(f"data:{self.data_key}" if self.data_key else "data"),)


@register_layer_class
class GetRecAccumulated(Copy):
    """The same as the reference "LOOP/LAYER", where the source is the loop.

    Output: that layer's values in all steps.
    """

    layer_class = "get_rec_accumulated"

    sub_layer: str = option(help="The layer of the loop's unit.")

    def link(self) -> None:
        if len(names := self.source_names()) != 1:
            raise ConfigError(f"expected one source, found {len(names)}")
        self.source_layers = [self.scope.resolve(names[0]).sub_output(self.sub_layer)]

    def passed_on(self) -> Layer | None:
        loop = super().passed_on()
        return loop and loop.sub_output(self.sub_layer)


@register_layer_class
class Print(Copy):
    """Writes its input to the standard error stream whenever it is computed.

    Output: the input.
    """

    layer_class = "print"
    compiles = False

    summarize: int = option(99, "The entries shown at each end of an axis; -1 for all.", minimum=-1)
    extra_print_args: tuple[Any, ...] = option((), "Further things to write.")

    def passed_on(self) -> None:
        return None

    def call(self, run: Call) -> Data:
        tf.print(self.path, run.input.placeholder, *self.extra_print_args, summarize=self.summarize)
        return run.input
