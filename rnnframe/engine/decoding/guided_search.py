"""A config's search under search options."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from rnnframe.datasets import Dataset
from rnnframe.engine.config.settings import Settings, best_reading
from rnnframe.engine.decoding.hypotheses import Transcriber, ctc_layers
from rnnframe.engine.decoding.other_models import OtherModel, OtherModels
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.stage import TrainingStage, output_layers
from rnnframe.errors import ConfigError
from rnnframe.network import Mode, Network, Plan
from rnnframe.network.graph import reachable
from rnnframe.rec.other_networks import DecoderWithoutInput, EnsembleMember, LanguageNetwork
from rnnframe.rec.search_request import SearchRequest
from rnnframe.rec.search_site import SearchSite
from rnnframe.search.ctc_prefix_scorer import CtcOutput
from rnnframe.search.options import SearchOptions


def overridden_options(config: Any) -> list[str]:
    """The search options among a config's overrides. A variable of the config's own keeps its meaning."""
    names = [name for name in config.overrides if name in SearchOptions.options()]
    return [name for name in names if name not in config.own_variables()]


def configured_options(experiment: Experiment, settings: Settings) -> SearchOptions:
    """Those of the setting `search_options`, changed by `++name`."""
    config, declared = experiment.config, SearchOptions.options()
    changes = {
        name: best_reading(declared[name], config.typed_dict[name], config.overrides[name])
        for name in overridden_options(config)
    }
    return SearchOptions(settings.search_options).changed(changes)


class GuidedSearch:
    """Plans the search for some output layers. Options steer the search that the first of them reads."""

    def __init__(
        self, experiment: Experiment, stage: TrainingStage, layers: Sequence[str], dataset: Dataset | None = None
    ) -> None:
        self.experiment, self.stage, self.layers, self.dataset = experiment, stage, tuple(layers), dataset
        self.plain = stage.network.plan(Mode.SEARCH, self.layers)
        """The plan without options."""

    def transcriber(self, plan: Plan, layer: str | None = None) -> Transcriber:
        return Transcriber(self.experiment, self.stage, plan, layer or self.layers[0], self.dataset)

    @functools.cached_property
    def site(self) -> SearchSite:
        plan = self._planned(None) if self._added_search else self.plain
        return SearchSite.find(plan, self.layers[0], self._plain_transcriber.vocabulary)

    def request(self, options: SearchOptions, seeds: Sequence[int] = (0,)) -> SearchRequest:
        return SearchRequest(self.site, options, seeds, self)

    def plan(self, request: SearchRequest) -> Plan:
        plan = self._planned(request.guide, [guest.network for guest in request.guests])
        weights = {name: x for guest in request.guests for name, x in guest.weights.items() if name in plan.params}
        params = {name: param for name, param in plan.params.items() if name not in weights}
        return dataclasses.replace(plan, params=params, guest_weights=weights, fed=request.tables() | request.numbers)

    def configured_options(self) -> SearchOptions:
        """The config's, which must fit any number of inputs."""
        options = configured_options(self.experiment, self.stage.settings)
        for name in options.for_each_input:
            raise ConfigError(f"in a config, search option {name!r} is one text for all inputs, not a list")
        return options

    def configured(self) -> tuple[Plan, SearchOptions]:
        """The plan under the config's options, and those."""
        options = self.configured_options()
        return self.plan(self.request(options)) if options.given else self.plain, options

    def language_model(self, source: Any) -> LanguageNetwork:
        return self._others.language_model(source)

    def members(self, sources: Iterable[Any]) -> tuple[EnsembleMember, ...]:
        return self._others.members(sources)

    @functools.cached_property
    def decoder_without_input(self) -> DecoderWithoutInput:
        return DecoderWithoutInput(self.site)

    @functools.cached_property
    def ctc_output(self) -> CtcOutput:
        """The layer trained with CTC. Of several it is the deepest one that has the decoder's target, if any has."""
        layers = list(ctc_layers(self.stage.net_dict, self.experiment))
        if not layers:
            raise ConfigError("search option 'ctc_scale' does not fit this model: no layer has the loss 'ctc'")
        plan = self.stage.network.plan(Mode.SEARCH, layers)

        def preference(name: str) -> tuple[bool, int, str]:
            layer = plan.output_layers[name]
            has_target = (layer.common.target_key or self.stage.settings.target) == self.site.target
            return has_target, len(list(reachable([layer], lambda layer: layer.inputs))), name

        name = max(layers, key=preference)
        options, classes = self.transcriber(plan, name).ctc_options, plan.output_layers[name].output.width
        return CtcOutput(name, classes, options["blank_index"], options["input_type"])

    @functools.cached_property
    def _others(self) -> OtherModels:
        def site_of(model: OtherModel) -> SearchSite:
            return GuidedSearch(
                model.experiment, model.stage, output_layers(model.stage.settings, Mode.SEARCH)[:1]
            ).site

        return OtherModels(self.experiment, self.plain, self.site, site_of)

    @functools.cached_property
    def _plain_transcriber(self) -> Transcriber:
        return self.transcriber(self.plain)

    @functools.cached_property
    def _added_search(self) -> dict[str, Any]:
        """If the first layer is a CTC output, the entry of a layer that searches it."""
        layer, options = self.layers[0], self._plain_transcriber.ctc_options
        name = f"{layer}.search".replace("/", ".").replace(":", ".")
        return {name: {"class": "ctc_decode", "from": layer, **options}} if options else {}

    def _planned(self, guide: object, guests: Iterable[Network] = ()) -> Plan:
        names = [*(self._added_search or self.layers[:1]), *self.layers[1:]]
        plan = self.stage.network.guided(guide, self._added_search, guests).plan(Mode.SEARCH, names)
        outputs = {layer: plan.output_layers[name] for layer, name in zip(self.layers, names, strict=True)}
        return dataclasses.replace(plan, output_layers=outputs)
