"""Reads a model folder. Without trust, nothing in it is executed and no file outside it is read."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors

from rnnframe.datasets import Vocabulary
from rnnframe.engine.model_folder.code import PYTHON, Surroundings, unpickled
from rnnframe.engine.model_folder.description import MODEL_SETTINGS, LazyWeights, ModelDescription
from rnnframe.engine.model_folder.int8_weights import unpacked
from rnnframe.engine.model_folder.manifest import CODE_FILE, DATASET_FILES, WEIGHTS_FILE, Manifest
from rnnframe.engine.model_folder.trust import reasons_for_trust
from rnnframe.engine.model_folder.values import Symbols, ValueReader
from rnnframe.errors import DataError
from rnnframe.storage import PathLike


def read_folder(path: PathLike, trust_code: bool = False, surroundings: Surroundings | None = None) -> ModelDescription:
    manifest, symbols = Manifest(path), Symbols()
    content = manifest.content

    @functools.cache
    def code() -> list[Any]:
        if not trust_code:
            raise _untrusted([f"it has code in {CODE_FILE}"])
        if content["python"] != PYTHON:
            raise DataError(f"its code was saved by Python {content['python']}, and cannot run on Python {PYTHON}")
        return unpickled(manifest.checked(CODE_FILE).read_bytes(), surroundings or {}, symbols)

    with manifest.reading():
        if not trust_code and content.get("needs_trust"):
            raise _untrusted(content["needs_trust"])
        read = ValueReader(symbols, functools.cache(manifest.checked), lambda number: code()[number]).read
        network, settings = dict(read(content["network"])), dict(read(content["settings"]))
        # What the folder says of itself counts for nothing here, since anyone can edit it.
        reasons = reasons_for_trust(network, settings)
        if reasons and not trust_code:
            raise _untrusted(reasons)
        model = ModelDescription(
            network=network,
            extern_data=dict(read(content["extern_data"])),
            weights=_weights(manifest),
            settings=settings,
            vocabularies=dict(read(content["vocabularies"])),
            input_encoder=read(content["input_encoder"]),
            global_step=int(content["global_step"]),
            dataset_files=_dataset_files(manifest),
            classes=dict(read(content.get("classes", {}))) if trust_code else {},
            variables=dict(read(content.get("variables", {}))) if trust_code else {},
            tensorflow_1=bool(content["tensorflow_1"]),
        )
        _check_parts(model)
    return model


def read_weights(path: PathLike) -> tuple[Mapping[str, np.ndarray], int]:
    """The weights alone, and the global step. They need no trust."""
    manifest = Manifest(path)
    with manifest.reading():
        return _weights(manifest), int(manifest.content["global_step"])


def read_preprocessing(path: PathLike) -> ModelDescription:
    """A folder without its network and its weights. A vocabulary or an input encoder that needs code is left out."""
    manifest = Manifest(path)

    class NeedsCode(Exception):
        pass

    def refuse(number: int) -> None:
        raise NeedsCode

    def read(value: Any) -> Any:
        try:
            return ValueReader(Symbols(), manifest.checked, refuse).read(value)
        except NeedsCode:
            return None

    with manifest.reading():
        found = {key: read(value) for key, value in manifest.content["vocabularies"].items()}
        model = ModelDescription(
            network={},
            extern_data={},
            weights={},
            vocabularies={key: value for key, value in found.items() if value is not None},
            input_encoder=read(manifest.content["input_encoder"]),
            dataset_files=_dataset_files(manifest),
        )
        _check_parts(model)
    return model


def _weights(manifest: Manifest) -> LazyWeights:
    """The file stays open, so that the folder can be moved or replaced. It is not mapped, which would take memory."""

    def read(name: str) -> np.ndarray:
        try:
            return file.get_tensor(name)
        except safetensors.SafetensorError as error:
            raise DataError(f"cannot read {name!r} from {manifest.folder / WEIGHTS_FILE}: {error}") from error

    try:
        file = safetensors.safe_open(manifest.checked(WEIGHTS_FILE), "numpy", backend="pread")
    except safetensors.SafetensorError as error:
        raise DataError(f"{WEIGHTS_FILE!r} is damaged: {error}") from error
    return unpacked(LazyWeights(file.keys(), read), file)


def _dataset_files(manifest: Manifest) -> dict[str, bytes]:
    names = [name for name in manifest.files if name.startswith(DATASET_FILES)]
    return {name.removeprefix(DATASET_FILES): manifest.checked(name).read_bytes() for name in names}


def _check_parts(model: ModelDescription) -> None:
    """Refuse what `save` never writes, and what would let a folder choose settings or files of the run."""
    if stray := model.settings.keys() - set(MODEL_SETTINGS):
        raise DataError(f"it has the setting {min(stray)!r:.80}, which this rnnframe does not take from a folder")
    if "#config" in model.network:
        raise DataError("its network has a '#config', which cannot stand in a folder")
    if any(isinstance(entry, Mapping) and "vocab" in entry for entry in model.extern_data.values()):
        raise DataError("its 'extern_data' has a 'vocab', which belongs under 'vocabularies'")
    if not all(isinstance(vocabulary, Vocabulary) for vocabulary in model.vocabularies.values()):
        raise TypeError("expected vocabularies")
    if model.input_encoder is not None and not hasattr(model.input_encoder, "encode_input"):
        raise TypeError("expected an input encoder")


def _untrusted(reasons: list[str]) -> DataError:
    others = f" (and {len(reasons) - 1} more)" if len(reasons) > 1 else ""
    reason = "".join(each for each in str(reasons[0])[:300] if each.isprintable())
    return DataError(
        f"it needs code: {reason}{others}. If you trust its author, load it with trust_code=True or --trust-code"
    )
