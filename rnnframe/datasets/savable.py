"""What a vocabulary or a feature extractor implements to travel in a model folder."""

from __future__ import annotations

import dataclasses
import os
import typing
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from rnnframe.errors import DataError
from rnnframe.options import Configurable, Option

SAVABLE_CLASSES: dict[str, type[Savable]] = {}
"""The package's own classes, by name. A folder that names any other class needs code."""


@dataclasses.dataclass(frozen=True)
class SavedFile:
    """The value of an option that names a file. Loading gives the file's path in its place."""

    name: str
    content: bytes


class Savable(Configurable):
    """An object that can be made again from its options. A class whose options name files overrides `saved`."""

    keywords: ClassVar[tuple[str, ...]] = ()
    """The strings that are not file names, although their options can take one."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("rnnframe."):
            SAVABLE_CLASSES[cls.__name__] = cls

    def saved(self) -> dict[str, Any]:
        """The options that give an equal object anywhere: plain values, other `Savable`s and `SavedFile`s."""
        return {name: getattr(self, name) for name in self.options() if name in self.given_options}

    @classmethod
    def restored(cls, options: Mapping[str, Any]) -> Self:
        """The object for what `saved` gave. A file arrives as a path, so a string would name one outside the folder."""
        for name, declared in cls.spellings().items():
            if takes_file(declared) and isinstance(value := options.get(name), str) and value not in cls.keywords:
                raise DataError(f"{name!r} names {value!r:.80}, which is not a file of the folder")
        return cls(options)


def takes_file(declared: Option) -> bool:
    return any((typing.get_origin(kind) or kind) is os.PathLike for kind in typing.get_args(declared.type))
