"""Opens the models that the search options `lm` and `ensemble` name, and fits them to a search."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

from rnnframe.datasets import Vocabulary
from rnnframe.datasets.savable import Savable, SavedFile
from rnnframe.datasets.text.language_model import LmText
from rnnframe.engine.checkpoints.files import INDEX_SUFFIX, existing_checkpoint
from rnnframe.engine.checkpoints.selection import checkpoint_of_epoch
from rnnframe.engine.decoding.inference import TrainedNetwork
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.stage import TrainingStage, output_layers, same
from rnnframe.errors import ConfigError, blame
from rnnframe.lazy import Tensor, tf
from rnnframe.network import Mode, Plan
from rnnframe.network.entries import classes_in
from rnnframe.rec.other_networks import EnsembleMember, LanguageNetwork, check_reads_only_labels, param_prefix
from rnnframe.rec.search_site import SearchSite
from rnnframe.search.labels import LabelSet
from rnnframe.tensor.labels import label_count

MOST_KEPT = 32
"""How many opened models a search keeps for its next calls."""


@dataclasses.dataclass(frozen=True)
class OtherModel:
    experiment: Experiment
    stage: TrainingStage
    trained: TrainedNetwork

    @classmethod
    def open(cls, source: Any, host: Experiment) -> OtherModel:
        """A `Model`, a config, what `Model.load` takes, or a checkpoint or an epoch of the host's own network."""
        if isinstance(source, int):
            if not host.settings.model:
                raise ConfigError(f"the epoch {source} needs a config with the setting 'model'; name the checkpoint")
            source = checkpoint_of_epoch(host.settings, source)
        if _names_checkpoint(source):
            experiment, paths = host, [existing_checkpoint(os.path.expanduser(source))]
        else:
            experiment, paths = Experiment(host.config.of_other_model(source), trains=False), None
        trained = TrainedNetwork(experiment, paths=paths)
        return cls(experiment, trained.stage, trained)


class OtherModels:
    """Those of one search. Each is read once, unless its file or folder changes."""

    def __init__(
        self, experiment: Experiment, plan: Plan, site: SearchSite, site_of: Callable[[OtherModel], SearchSite]
    ) -> None:
        """The first three are those of the model that searches. `site_of` finds the search of another."""
        self._experiment, self._plan, self._site, self._site_of = experiment, plan, site, site_of
        self._opened = functools.lru_cache(MOST_KEPT)(self._open)

    def language_model(self, source: Any) -> LanguageNetwork:
        if isinstance(source, int) or _names_checkpoint(source):
            raise ConfigError(f"{source!r} has no net dict; give the language model's config or its model folder")
        return self._opened("lm", source, _version_of(source))

    def members(self, sources: Iterable[Any]) -> tuple[EnsembleMember, ...]:
        found = []
        for number, source in enumerate(sources, 1):
            with blame(f"search option 'ensemble', member {number}"):
                found.append(self._opened(f"ensemble{number}", source, _version_of(source)))
        return tuple(found)

    def _open(self, name: str, source: Any, version: int | None) -> Any:
        model = OtherModel.open(source, self._experiment)
        return self._language_model(name, model) if name == "lm" else self._member(name, model)

    def _member(self, name: str, model: OtherModel) -> EnsembleMember:
        own, site, plan = self._site, self._site_of(model), _search_plan(model)
        ours, theirs = (dataclasses.replace(x.labels, spelling=_essence(x.labels.spelling)) for x in (own, site))
        if [type(x) for x in own.choices] != [type(x) for x in site.choices]:
            raise ConfigError("it has another kind of decoder")
        if ours != dataclasses.replace(theirs, spelling=theirs.spelling if ours.spelling else None):
            raise ConfigError("it has other labels, or another start label, end label or blank")
        inputs = self._plan.inputs
        encoders = [_essence(x.input_encoder()) for x in (self._experiment, model.experiment)]
        for key, template in plan.inputs.items():
            if key not in inputs or (template.shape, template.dim) != (inputs[key].shape, inputs[key].dim):
                raise ConfigError(f"it reads {key!r} as {template}, which this model does not")
        if None not in encoders and not same(*encoders):
            raise ConfigError("it has other features or another vocabulary for its input")
        return EnsembleMember(name, model.stage.network, plan, site, _tensors(name, model, plan))

    def _language_model(self, name: str, model: OtherModel) -> LanguageNetwork:
        stage, site = model.stage, None
        if any(kind.chooses_labels for kind in classes_in(stage.net_dict)):
            site, plan = self._site_of(model), _search_plan(model)
            check_reads_only_labels(site)
            labels = site.labels
        else:
            plan = stage.network.plan(Mode.FORWARD, output_layers(stage.settings, Mode.FORWARD))
            labels = _labels_of_delayed_input(model, plan, self._site.labels)
        columns = _columns(self._site.labels, labels)
        weights = _tensors(name, model, plan)
        return LanguageNetwork(name, stage.network, plan, site, labels, self._site.labels, columns, weights)


def _names_checkpoint(source: Any) -> bool:
    is_name = isinstance(source, str | os.PathLike)
    return is_name and os.path.isfile(os.path.expanduser(source).removesuffix(INDEX_SUFFIX) + INDEX_SUFFIX)


def _version_of(source: Any) -> int | None:
    """A number that changes when the weights do."""
    if isinstance(source, str | os.PathLike):
        paths = [os.path.expanduser(source) + suffix for suffix in ("", INDEX_SUFFIX)]
        return next((os.stat(path).st_mtime_ns for path in paths if os.path.exists(path)), None)
    if isinstance(source, int) and not isinstance(source, bool):
        return None
    if not hasattr(source, "_global_step"):
        raise ConfigError(f"expected a model, or the name of one, found {source!r:.200}")
    return source._global_step


def _search_plan(model: OtherModel) -> Plan:
    return model.stage.network.plan(Mode.SEARCH, output_layers(model.stage.settings, Mode.SEARCH)[:1])


def _tensors(name: str, model: OtherModel, plan: Plan) -> dict[str, Tensor]:
    weights = model.trained.weights(plan)
    return {param_prefix(name) + key: tf.constant(weights[key], param.dtype) for key, param in plan.params.items()}


def _essence(value: Any) -> Any:
    """What two vocabularies, or two kinds of features, must share to give the same input."""
    if isinstance(value, Vocabulary):
        return tuple(value.labels)
    if isinstance(value, Savable):
        options = {name: getattr(value, name) for name in value.options()} | value.saved()
        return {name: _essence(item) for name, item in options.items()}
    return value.content if isinstance(value, SavedFile) else value


def _labels_of_delayed_input(model: OtherModel, plan: Plan, search: LabelSet) -> LabelSet:
    (output,) = plan.output_layers.values()
    target = output.common.target_key or model.stage.settings.target
    inputs = [key for key, x in plan.inputs.items() if x.sparse and key != target]
    if (
        len(inputs) != 1
        or len(plan.inputs) != 1
        or output.output.sparse
        or output.output.dim != plan.inputs[inputs[0]].dim
    ):
        raise ConfigError(
            "it is no language model: expected a loop with a 'choice', or an output with each label's probability "
            "whose only input is the labels before it, as in 'data:delayed'"
        )
    vocabulary = model.experiment.vocabulary(target) or model.experiment.vocabulary(inputs[0])
    if vocabulary is None:
        return LabelSet(output.output.width, ends=search.ends, start=search.start)
    ends = tuple(vocabulary.postfix[-1:] or sorted(vocabulary.end_ids)[:1])
    text = model.experiment.input_encoder()
    start = text.start_id if isinstance(text, LmText) and text.start_id is not None else (*ends, 0)[0]
    return LabelSet(output.output.width, None, ends, start, vocabulary)


def _columns(search: LabelSet, model: LabelSet) -> list[int]:
    """For each label of the search, its number in a language model. Labels are matched by name if both have names."""
    count = label_count(search.size, search.blank)
    if search.spelling is None or model.spelling is None or list(search.spelling.labels) == list(model.spelling.labels):
        if model.size < count or (model.size > count + 1 and None in (search.spelling, model.spelling)):
            raise ConfigError(f"it has {model.size} labels, but this model has {count}")
        return [min(label, model.size - 1) for label in range(search.size)]
    columns, missing = [], []
    for number, name in enumerate([*search.spelling.labels, *[""] * search.size][: search.size]):
        found = model.ends[0] if number in search.ends and model.ends else model.spelling.find(name)
        if found is None and number != search.blank and name and not _is_special(name):
            missing.append(name)
        columns.append((model.spelling.unknown_id or 0) if found is None else found)
    if missing:
        shown = ", ".join(map(repr, missing[:5])) + (", ..." if len(missing) > 5 else "")
        raise ConfigError(
            f"it lacks {len(missing)} of this model's labels: {shown}. Train it on this model's vocabulary"
        )
    return columns


def _is_special(label: str) -> bool:
    return (len(label) > 2 and label[0] + label[-1] in ("<>", "[]")) or label == "UNK"
