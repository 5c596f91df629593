"""`Repository`: the files of a published model, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import functools
import json
import os
import re
from pathlib import Path
from typing import Any

from rnnframe.datasets.io.optional_packages import needed
from rnnframe.errors import DataError

CONFIG = "config.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def names_repository(source: str) -> bool:
    """Whether `source` is a folder in Hugging Face's format, or no file but a name that the hub could have."""
    return Path(source, CONFIG).is_file() if os.path.lexists(source) else bool(_HUB_NAME.fullmatch(source))


class Repository:
    """A file of the hub is downloaded when it is first asked for, and all files come from one revision."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._is_on_hub = names_repository(source) and not os.path.lexists(source)
        self._revision: str | None = None
        self._unreachable = ""

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        self._revision = self.file(CONFIG).parent.name
        return self.json(CONFIG)

    def find(self, name: str) -> Path | None:
        if Path(name).name != name:
            raise DataError(f"it names the file {name!r:.80}, which is outside its folder")
        path = self._downloaded(name) if self._is_on_hub else Path(self.source, name)
        return path if path and path.is_file() else None

    def file(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise self.lacks(repr(name))
        return path

    def lacks(self, what: str) -> DataError:
        return DataError(self._unreachable or f"it has no file {what}")

    def json(self, name: str) -> dict[str, Any]:
        """The entries of a file, or none if there is no such file."""
        if (path := self.find(name)) is None:
            return {}
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise DataError(f"cannot read {name!r}: {error}") from error
        if not isinstance(content, dict):
            raise DataError(f"expected an object in {name!r}, found {content!r:.80}")
        return content

    def lists(self, name: str) -> bool:
        """Whether it has a file, which is not downloaded."""
        if not self._is_on_hub:
            return self.find(name) is not None
        return not self._unreachable and _hub().file_exists(self.source, name, revision=self._revision)

    def _downloaded(self, name: str) -> Path | None:
        hub = _hub()
        try:
            return Path(hub.hf_hub_download(self.source, name, revision=self._revision))
        except hub.errors.LocalEntryNotFoundError:
            self._unreachable = (
                f"it is no folder here, the Hugging Face hub cannot be reached, and its cache lacks {name!r}"
            )
        except hub.errors.EntryNotFoundError:
            pass
        except hub.errors.GatedRepoError as error:
            raise DataError(
                "it is gated: accept its terms on the Hugging Face hub, then run `hf auth login`"
            ) from error
        except (hub.errors.RepositoryNotFoundError, hub.errors.HFValidationError) as error:
            raise DataError("it is neither a folder here nor a model on the Hugging Face hub") from error
        except (OSError, hub.errors.HfHubHTTPError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise DataError(f"it is no folder here, and downloading its {name!r} failed: {reason}") from error
        return None


def _hub() -> Any:
    needed("huggingface_hub.errors", "pretrained")
    return needed("huggingface_hub", "pretrained")
