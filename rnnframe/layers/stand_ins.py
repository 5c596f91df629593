"""Layers that cannot run here, yet can be planned, so that their network's shapes and parameters can be seen."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.core.common_options import CommonOptions
from rnnframe.core.layer import Layer
from rnnframe.core.registry import LAYERS
from rnnframe.core.scope import Place, Scope
from rnnframe.errors import ConfigError
from rnnframe.tensor.data import Data


class StandIn(Layer):
    """Its own options are not looked at."""

    def __init__(self, name: str, given: Mapping[str, Any], scope: Scope, place: Place[Layer] | None = None) -> None:
        super().__init__(
            name, {key: value for key, value in given.items() if key in CommonOptions.spellings()}, scope, place
        )
        self.refusal = LAYERS.refusal(self.layer_class)


class FastBaumWelch(StandIn):
    layer_class = "fast_bw"


class TwoDimensionalLstm(StandIn):
    layer_class = "twod_lstm"

    def plan(self) -> Data:
        if len(self.sources) != 2:
            raise ConfigError(f"expected two sources, found {len(self.sources)}")
        output = self.sources[1].with_features(self.out_features())
        inputs = {"W_re": sum(source.width for source in self.sources), "Vh_re": output.width, "Vv_re": output.width}
        for name, size in inputs.items():
            self.declare_param(f"rec-twod/{name}", [size, 5 * output.width])
        return output


class DecideKeepBeam(StandIn):
    layer_class = "decide_keep_beam"


class BatchSoftmax(StandIn):
    layer_class = "batch_softmax"


class SyntheticGradient(StandIn):
    layer_class = "synthetic_gradient"

    def __init__(self, name: str, given: Mapping[str, Any], scope: Scope, place: Place[Layer] | None = None) -> None:
        super().__init__(name, given, scope, place)
        self.estimate = given.get("gradient")

    def link(self) -> None:
        super().link()
        if self.estimate:
            self.scope.resolve(self.estimate)  # That layer's parameters belong to the network.


class TikhonovRegularization(StandIn):
    layer_class = "tikhonov_regularization"

    def plan(self) -> Data:
        self.declare_param("dummy", [], 0.0)
        return self.input


class RandomStateInit(StandIn):
    layer_class = "random_state_init"
    takes_sources = False
    defines_type = True

    def plan(self) -> Data:
        return Data.of([self.new_dim(3)], "int64")


for _stand_in in StandIn.__subclasses__():
    LAYERS.add_stand_in(_stand_in.layer_class, _stand_in)
