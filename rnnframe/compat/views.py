"""A layer and its network as config code knows them: `self`, `self.sources` and `self.network`."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from rnnframe.compat.old_data import OldData
from rnnframe.core.call import Call
from rnnframe.core.config_code import sub_output_link
from rnnframe.core.layer import Layer
from rnnframe.errors import ConfigError, unknown
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data
from rnnframe.tensor.rows import Hypotheses


class View:
    """When code asks for an attribute that only RETURNN has, the error lists the ones that exist."""

    noun = ""

    def __getattr__(self, name: str) -> Any:
        offered = [key for key in {*vars(self), *dir(type(self))} if not key.startswith("_") and key != "noun"]
        raise AttributeError(unknown(f"attribute of a {self.noun}", name, offered))


class NetworkView(View):
    noun = "network"

    def __init__(self, layer: Layer, run: Call | None) -> None:
        self._layer, self._run, self._config = layer, run, layer.scope.config
        self.train_flag, self.search_flag = layer.scope.training, layer.scope.search
        self.random = np.random.RandomState(zlib.crc32(layer.path.encode()))

    def get_config(self) -> Any:
        return self._config

    def cond_on_train(self, fn_train: Callable[[], Any], fn_eval: Callable[[], Any]) -> Any:
        return fn_train() if self.train_flag else fn_eval()

    @property
    def global_train_step(self) -> Tensor:
        return tf.cast(self._run.environment.global_step if self._run else 0, tf.int64)

    def get_rec_step_index(self) -> Tensor:
        if self._run is None or self._run.environment.search is None:
            raise ConfigError("outside a search, read the step's index as the layer ':i'")
        return self._run.environment.search.step


class LayerView(View):
    noun = "layer"

    def __init__(self, layer: Layer, run: Call | None, output: Data | None = None) -> None:
        self._layer, self._run = layer, run
        self.name = layer.name
        self.network = NetworkView(layer, run)
        if output := output or (layer.output if layer.is_planned else None):
            self.output = OldData.like(output.transposed(layer.output.dims) if _same_dims(output, layer) else output)

    @property
    def sources(self) -> list[LayerView]:
        run = self._run if self._run and self._run.layer is self._layer else None
        values = run.raw_sources if run else self._layer.sources
        return [LayerView(x, run, value) for x, value in zip(self._layer.source_layers, values, strict=True)]

    @property
    def search_choices(self) -> Any:
        """The size and the scores of the layer's beam; after `decide`, those of the one hypothesis that it kept."""
        assert self._run is not None
        rows = self._run.rows
        if isinstance(rows, Hypotheses):
            return SimpleNamespace(beam_size=rows.width, beam_scores=rows.to_grid(rows.scores))
        key = sub_output_link(self._layer, "score")
        scores = self._run.links.get(key)
        return scores and SimpleNamespace(beam_size=1, beam_scores=scores.placeholder[:, None])

    def get_last_hidden_state(self, key: str = "*") -> Tensor:
        links = self._run.links if self._run else {}
        found = [links.get(sub_output_link(self._layer, name)) for name in ("c", "h") if key in ("*", None, name)]
        if not any(found):
            raise ConfigError(f"{self._layer.path!r} has no recurrent state {key!r}, or 'reads_sub_outputs' omits it")
        return tf.concat([state.placeholder for state in found if state], -1)


def _same_dims(value: Data, layer: Layer) -> bool:
    return layer.is_planned and set(value.dims) == set(layer.output.dims)
