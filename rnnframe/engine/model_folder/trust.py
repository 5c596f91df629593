"""Finds what in a model would run code, or read files that are not its own."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rnnframe.datasets.savable import takes_file
from rnnframe.engine.model_folder.arithmetic import (
    EXPRESSION_NAMES,
    STEP_LIMIT_NAMES,
    beyond_an_initializer,
    beyond_arithmetic,
)
from rnnframe.network.entries import class_of
from rnnframe.storage import has_config_suffix

SEARCH_FILES = ("lm", "lexicon", "hotwords")
"""The search options for which a string is the name of a file or a folder."""
SEARCH_MODELS = ("lm", "ensemble")
"""The search options that name other models."""


def reasons_for_trust(network: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    """Why a net dict, or the settings around it, cannot be used without trust. The folder's own files are `Path`s."""
    return [*_reasons(network, "network", in_network=True), *_reasons(settings, "settings", in_network=False)]


def with_paths(value: Any, place: str) -> Any:
    """A copy in which each option that names a file is a `Path`, so that saving copies the file into the folder."""
    if type(value) in (list, tuple):
        return type(value)(with_paths(item, place) for item in value)
    if not isinstance(value, Mapping):
        return value
    files = _file_options(value, place)
    return {key: Path(item) if key in files else with_paths(item, f"{place}/{key}") for key, item in value.items()}


def _file_options(options: Mapping[Any, Any], place: str) -> list[str]:
    """The keys of a dict that name files. `place` is where the dict stands in the model."""
    if place.endswith("search_options"):
        names = list(SEARCH_FILES)
    elif isinstance(options.get("class"), str):
        names = [name for name, declared in class_of(options).spellings().items() if takes_file(declared)]
    else:
        names = []
    return [name for name in names if isinstance(options.get(name), str | os.PathLike)]


def _reasons(value: Any, place: str, in_network: bool) -> Iterator[str]:
    if isinstance(value, str):
        if in_network and (part := beyond_an_initializer(value)):
            yield _uses(place, part)
    elif isinstance(value, Mapping):
        in_network = in_network or "class" in value
        expressions = {"eval": EXPRESSION_NAMES | _local_names(value), "max_seq_len": STEP_LIMIT_NAMES}
        outside = [name for name in _file_options(value, place) if isinstance(value[name], str)]
        for key, item in value.items():
            inner = f"{place}/{key}"
            models = _models_in(item) if place.endswith("search_options") and key in SEARCH_MODELS else []
            if key in outside or (key == "load_on_init" and item) or any(isinstance(x, str) for x in models):
                yield f"{inner!r} reads a file outside the folder"
            elif any(isinstance(x, os.PathLike) and has_config_suffix(x) for x in models):
                yield f"{inner!r} is a config"
            elif key in expressions and isinstance(item, str):
                if part := beyond_arithmetic(item, expressions[key]):
                    yield _uses(inner, part)
            else:
                yield from _reasons(item, inner, in_network)
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _reasons(item, place, in_network)


def _models_in(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def _local_names(options: Mapping[Any, Any]) -> set[str]:
    given = options.get("eval_locals")
    return {name for name in given if str(name).isidentifier()} if isinstance(given, Mapping) else set()


def _uses(place: str, part: str) -> str:
    return f"{place!r} uses {part!r:.80}, which is more than arithmetic"
