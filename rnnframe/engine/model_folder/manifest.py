"""The file that makes a folder a model folder: its format, and the size and the checksum of each other file."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rnnframe.errors import DataError
from rnnframe.search.ngram import cache
from rnnframe.storage import PathLike, StorageError
from rnnframe.storage.guard import claim_output, reading_as
from rnnframe.version import __version__

MANIFEST_FILE, WEIGHTS_FILE, CODE_FILE = "model.json", "weights.safetensors", "code.pickle"
DATASET_FILES = "datasets/"
"""The start of the names of the files that datasets have derived from the training corpus."""
EXPORT_ADVICE = "Make one with `rnnframe export CONFIG FOLDER --model`, or open the config with Model.from_config"
FORMAT, FORMAT_VERSION = "rnnframe model folder", 1
_REPLACED = "is the model folder that is being written"
_LEFT_BY_FILE_MANAGERS = (".DS_Store", "Thumbs.db")


def is_model_folder(path: PathLike) -> bool:
    """Whether the path is meant as a model folder, even if that is damaged."""
    return any(Path(path, name).is_file() for name in (MANIFEST_FILE, WEIGHTS_FILE))


def write_manifest(folder: Path, content: Mapping[str, Any]) -> None:
    """List the files that are in the folder by now."""
    files = {name: {"bytes": x.stat().st_size, "sha256": _checksum(x)} for name, x in _files_in(folder).items()}
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, "rnnframe": __version__, **content, "files": files}
    text = json.dumps(manifest, ensure_ascii=False, allow_nan=False, indent=1)
    (folder / MANIFEST_FILE).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def check_replaceable(folder: Path) -> None:
    """Only a folder that holds nothing but a model may be replaced."""
    if Path.cwd().is_relative_to(folder.resolve()):
        raise StorageError(f"{folder} holds the working directory; choose a new or empty folder")
    present = {name for name, path in _files_in(folder).items() if not _is_disposable(path)}
    own: set[str] = set()
    claim_output(folder, role=_REPLACED)
    with contextlib.suppress(DataError), reading_as(_REPLACED):
        own = {MANIFEST_FILE, *Manifest(folder).files}
    if folder.is_file() or present - own:
        problem = "is a file" if folder.is_file() else f"holds {min(present - own)!r}"
        raise StorageError(f"{folder} {problem}; choose a new or empty folder, or an earlier model folder")


def _is_disposable(path: Path) -> bool:
    """Merely using a folder leaves such files in it."""
    return path.name in _LEFT_BY_FILE_MANAGERS or path.name.endswith(cache.SUFFIX)


class Manifest:
    """The manifest of a folder that this version can read."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        if not self.folder.is_dir():
            is_other = self.folder.is_file() or os.path.isfile(f"{folder}.index")
            advice = f". {EXPORT_ADVICE}" * is_other
            raise DataError(f"there is no model folder {folder}{advice}")
        if not (self.folder / MANIFEST_FILE).is_file():
            raise DataError(f"{folder} is not a model folder, or is incomplete: it has no {MANIFEST_FILE}")
        with self.reading():
            self.content: dict[str, Any] = json.loads((self.folder / MANIFEST_FILE).read_bytes())
            if self.content.get("format") != FORMAT:
                raise DataError(f"its {MANIFEST_FILE} was not written by rnnframe")
            if (version := self.content["format_version"]) > FORMAT_VERSION:
                raise DataError(f"it has format {version}, but this rnnframe reads up to {FORMAT_VERSION}. Upgrade it")
            self.files: dict[str, Any] = dict(self.content["files"])

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Whatever is wrong with the folder's content becomes one message."""
        try:
            yield
        except DataError as error:
            raise DataError(f"cannot load the model folder {self.folder}: {error}") from error
        except OSError as error:
            raise DataError(f"cannot read {error.filename or self.folder}: {error.strerror or error}") from error
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            problem = f"{MANIFEST_FILE} is damaged ({type(error).__name__}: {error!s:.200})"
            raise DataError(f"cannot load the model folder {self.folder}: {problem}") from error

    def checked(self, name: str) -> Path:
        """The path of a file, or of a folder of files, after checking that it is as it was written."""
        inside = [each for each in self.files if each == name or each.startswith(f"{name}/")]
        if not inside:
            raise DataError(f"{name!r:.80} is not among its files")
        for each in inside:
            path = self.folder / each
            if os.path.isabs(each) or os.pardir in Path(each).parts:
                raise DataError(f"{each!r:.80} lies outside the folder")
            if not path.is_file():
                raise DataError(f"it is incomplete: {each!r} is missing")
            if path.stat().st_size != self.files[each]["bytes"] or _checksum(path) != self.files[each]["sha256"]:
                raise DataError(f"{each!r} is damaged or cut short")
        return (self.folder / name).absolute()


def _files_in(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if not path.is_dir()}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
