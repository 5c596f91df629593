"""Turns what `Model.fit` is given, such as a list of pairs or a file's name, into a dataset for the model."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rnnframe.datasets import Dataset, open_dataset
from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.io.files import is_named_like_text, path_of, read_lines
from rnnframe.datasets.text.language_model import LmText
from rnnframe.datasets.vocabularies.building import VocabularyRecipe, recipe_of
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.errors import ConfigError, DataError, blame
from rnnframe.network import Network

_TABLES = (".tsv", ".csv", ".tsv.gz", ".csv.gz")
Recipes = Mapping[str, VocabularyRecipe]
"""By data key, how to build the vocabularies that a new model does not have yet."""


def split_extern_data(extern_data: Any) -> tuple[Any, Recipes, AudioFeatures | None]:
    """`extern_data` without the keys whose `vocab` is yet to be built, their recipes, and the features of `audio`."""
    if not isinstance(extern_data, Mapping):
        return extern_data, {}, None
    rest, recipes, features = dict(extern_data), {}, None
    for key, entry in extern_data.items():
        if not isinstance(entry, Mapping):
            continue
        with blame(f"data key {key!r}"):
            if (recipe := recipe_of(entry.get("vocab") or {})) is not None:
                if stray := entry.keys() - {"vocab", "sparse"}:
                    raise ConfigError(f"a 'vocab' that `fit` builds decides all else, so leave out {min(stray)!r}")
                recipes[key] = recipe
                del rest[key]
            elif key == "data" and "audio" in entry:
                features = AudioFeatures(entry["audio"])
                if not features.sample_rate:
                    raise ConfigError("'audio' needs the 'sample_rate' to which all recordings are brought")
                rest[key] = {"dim": features.size, **{name: x for name, x in entry.items() if name != "audio"}}
    return rest, recipes, features


class TrainingData:
    """Encodes examples as `model` encodes its inputs. It first builds, from `train`, the vocabularies of `recipes`."""

    def __init__(self, model: ModelDescription, recipes: Recipes, target: str, train: Any, reads_delayed: bool) -> None:
        """`reads_delayed` says whether the network names the key `delayed`, as a language model does."""
        self.model = model
        keys = [*model.extern_data, *recipes]
        is_language_model = reads_delayed and {"data", "delayed"}.issuperset(keys)
        others = [key for key in keys if key != "data"]
        self._target = others[0] if target not in keys and len(others) == 1 else target
        has_one_text = is_language_model or isinstance(model.input_encoder, LmText)
        self._only_key = "data" if has_one_text else keys[0] if len(keys) == 1 else None
        """The key that holds all of an example, as in a language model."""
        if keys and "data" not in keys and target in keys:
            self._only_key = target
        self._has_prompt = self._target in model.vocabularies and model.vocabularies[self._target].continues_text
        """Whether it is a language model whose `data` is a prompt, which a bare text leaves empty."""
        self._is_speech = model.input_encoder is not None and "data" not in model.vocabularies
        self.train = self._examples_or_spec(train, "train")
        if not keys and isinstance(self.train, _Examples):
            recipes = self._default_recipes(self.train[0])
        for key, recipe in recipes.items():
            self._build_vocabulary(key, recipe)
        if is_language_model and isinstance(self.train, _Examples) and not isinstance(model.input_encoder, LmText):
            self._add_delayed_key()
        self.train = self._as_spec(self.train, "train")

    def spec(self, given: Any, name: str) -> Any:
        """What a config would give as the dataset `name`."""
        return self._as_spec(self._examples_or_spec(given, name), name)

    def _examples_or_spec(self, given: Any, name: str) -> Any:
        if isinstance(given, str | os.PathLike):
            if not is_named_like_text(os.fspath(given)):
                return given
            if not self._only_key and not (self._has_prompt and not os.fspath(given).lower().endswith(_TABLES)):
                return {"class": "AudioTableDataset" if self._is_speech else "TextPairsDataset", "file": given}
            given = [line for line in read_lines(path_of(given)) if line.strip()]
        if not isinstance(given, Iterable) or isinstance(given, Mapping | Dataset):
            return given
        items = list(given)
        if not items:
            raise DataError(f"{name!r} has no examples")
        if all(isinstance(item, str | os.PathLike) and os.path.isfile(item) for item in items):
            return items  # These are HDF files.
        return _Examples(self._by_key(item, f"{name}, example {number}") for number, item in enumerate(items))

    def _by_key(self, item: Any, place: str) -> Mapping[str, Any]:
        if isinstance(item, Mapping):
            return item
        is_pair = isinstance(item, list | tuple) and len(item) == 2
        if self._only_key:
            return {self._only_key: _Prompted(*item) if is_pair and isinstance(item[1], str) else item}
        if self._has_prompt and isinstance(item, str):
            return {"data": "", self._target: item}
        if not is_pair:
            raise DataError(f"{place}: expected a pair (input, target), found {item!r:.80}")
        return {"data": item[0], self._target: item[1]}

    def _default_recipes(self, example: Mapping[str, Any]) -> Recipes:
        """Without `extern_data`, texts get the vocabularies that `TextPairsDataset` builds by default."""
        if isinstance(given := example.get("data"), str | os.PathLike) and os.path.isfile(given):
            raise ConfigError(f"to train on files such as {given}, give 'data' its 'audio' in 'extern_data'")
        texts = [key for key, value in example.items() if isinstance(value, str)]
        return {key: VocabularyRecipe({"units": "characters" if key == "data" else "words"}) for key in texts}

    def _build_vocabulary(self, key: str, recipe: VocabularyRecipe) -> None:
        if not (texts := [text for text in self._training_texts(key) if text]):
            raise DataError(f"'train' has no text under {key!r} to build a vocabulary from")
        vocabulary = recipe.vocabulary(recipe.build(texts), f"the vocabulary of {key!r}")
        extern_data = {**self.model.extern_data, key: {"sparse": True, "dim": len(vocabulary)}}
        vocabularies = {**self.model.vocabularies, key: vocabulary}
        self.model = dataclasses.replace(self.model, extern_data=extern_data, vocabularies=vocabularies)

    def _add_delayed_key(self) -> None:
        """As in `LmDataset`, `delayed` is `data` shifted by one label, and starts with the end label."""
        if (vocabulary := self.model.vocabularies.get("data")) is not None and vocabulary.postfix:
            extern_data = {"delayed": {"sparse": True, "dim": len(vocabulary)}, **self.model.extern_data}
            text = LmText({"vocabulary": vocabulary, "start_id": vocabulary.postfix[-1]})
            self.model = dataclasses.replace(self.model, extern_data=extern_data, input_encoder=text)

    def _training_texts(self, key: str) -> Iterator[str | None]:
        if not isinstance(self.train, _Examples):
            dataset = open_dataset(self.train, "train")
            yield from (dataset.text(index, key) for index in range(len(dataset)))
            return
        for value in (example.get(key) for example in self.train):
            parts = dataclasses.astuple(value) if isinstance(value, _Prompted) else [value]
            yield from (part.strip() for part in parts if isinstance(part, str))

    def _as_spec(self, given: Any, name: str) -> Any:
        if not isinstance(given, _Examples):
            return given
        templates, sequences = Network({}, self.model.extern_data).extern_data, []
        timeless = {key for key, template in templates.items() if template.sparse and template.time_dim is None}
        for number, example in enumerate(given):
            with blame(f"{name}, example {number}"):
                sequence = {key: self._encoded(key, value) for key, value in example.items()}
            sequence |= {key: np.squeeze(sequence[key]) for key in timeless & sequence.keys()}
            sequences.append(self._with_delayed(sequence))
        labels = {key: x.dim for key, x in templates.items() if x.sparse and x.dim and key in sequences[0]}
        tags = [f"example {number}" for number in range(len(sequences))]
        dataset = open_dataset({"class": "ArrayDataset", "data": sequences, "labels": labels, "seq_tags": tags}, name)
        dataset.vocabularies.update({key: x for key, x in self.model.vocabularies.items() if key in sequences[0]})
        return dataset

    def _encoded(self, key: str, value: Any) -> Any:
        vocabulary = self.model.vocabularies.get(key)
        if isinstance(value, _Prompted):
            prompt, ending = self._encoded(key, value.prompt), len(vocabulary.postfix if vocabulary else ())
            return np.concatenate([prompt[: len(prompt) - ending], self._encoded(key, value.continuation)])
        encoder = self.model.input_encoder if key == "data" and self.model.input_encoder is not None else vocabulary
        if not isinstance(value, str | os.PathLike) and not (key == "data" and self._is_speech):
            return value
        if encoder is None:
            raise DataError(
                f"{key!r} is {value!r:.80}, but the model has no vocabulary or features for it. "
                f'Declare the key in \'extern_data\' as {{"vocab": "words"}}, or give arrays'
            )
        return encoder.encode_input(value)

    def _with_delayed(self, sequence: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(text := self.model.input_encoder, LmText):
            return sequence
        labels = np.asarray(sequence["data"])
        batch = text.with_delayed({"data": (labels[None], np.array([len(labels)]))})
        return {key: values[0] for key, (values, _) in batch.items()} | sequence


class _Examples(list[Mapping[str, Any]]):
    """For each example its values by data key, before they are encoded."""


@dataclasses.dataclass(frozen=True)
class _Prompted:
    prompt: str
    continuation: str
