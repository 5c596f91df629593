"""What the tools that read a config have in common."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rnnframe.compat import Config, load_config, parse_overrides
from rnnframe.compat.config_file import literal
from rnnframe.engine.config.settings import best_reading
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.output_guard import protect_inputs
from rnnframe.errors import ConfigError, unknown
from rnnframe.options import Configurable

OVERRIDES_HELP = "`++key value` changes a variable of the config."


def add_bind_option(parser: argparse.ArgumentParser, purpose: str) -> None:
    """Add `--bind`.

    `parse_with_overrides` lets it take several NAME=SIZE words. With `nargs`, argparse would also consume the config's
    path.
    """
    parser.add_argument("--bind", action="append", default=[], metavar="NAME=SIZE ...", help=f"{purpose}: B=32 T=500")


def add_trust_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust-code", action="store_true", help="allow a model folder's own code to run")


def parse_with_overrides(parser: argparse.ArgumentParser, words: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """The tool's own arguments, and the words of the `++key value` among them."""
    own: list[str] = []
    overrides, remaining, binds = [], iter(words), False
    for word in remaining:
        if word.startswith("++"):
            overrides += [word, *itertools.islice(remaining, "=" not in word)]
        elif binds and "=" in word and not word.startswith("-") and own[-1] != "--bind":
            own += ["--bind", word]
        else:
            binds = word.startswith("--bind") or own[-1:] == ["--bind"]
            own.append(word)
    return parser.parse_intermixed_args(own), overrides


def typed_overrides(words: Sequence[str], *owners: type[Configurable]) -> dict[str, Any]:
    """`++key value` where there is no config. Each key is an option of one of `owners`, and gets its type."""
    declared = {name: option for owner in reversed(owners) for name, option in owner.spellings().items()}
    values = {}
    for name, text in parse_overrides(words).items():
        if name not in declared:
            raise ConfigError(unknown("option", name, declared))
        values[name] = best_reading(declared[name], literal(text), text)
    return values


def parse_bindings(words: Sequence[str]) -> dict[str, int]:
    bindings: dict[str, int] = {}
    for word in filter(None, map(str.strip, ",".join(words).split(","))):
        match = re.fullmatch(r"(.+?)\s*=\s*(\d{1,18})", word)
        if not match:
            raise ConfigError(f"--bind takes a name and a whole number, such as T=500, not {word!r}")
        if bindings.setdefault(match[1], int(match[2])) != int(match[2]):
            raise ConfigError(f"--bind gives {match[1]} two values")
    return bindings


@contextlib.contextmanager
def opened_config(path: str, overrides: Sequence[str], trains: bool | None = None) -> Iterator[Experiment]:
    """Open a config. Within the block, its printing goes to standard error, and errors name the file."""
    with contextlib.redirect_stdout(sys.stderr):
        config = load_config(path, parse_overrides(overrides))
        with errors_naming(config):
            protect_inputs(experiment := Experiment(config, trains))
            yield experiment


@contextlib.contextmanager
def errors_naming(config: Config) -> Iterator[None]:
    """Within the block, the message of a `ConfigError` starts with the config's file."""
    try:
        with config.blamed():
            yield
    except ConfigError as error:
        if not (error.place or "").startswith(config.path):
            error.place = f"{config.path}: {error.place}" if error.place else config.path
        raise


def picture_format(path: str, formats: Sequence[str]) -> str:
    """The picture format that the path's suffix names. Call it early, so that a mistyped path overwrites nothing."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in formats:
        raise ConfigError(f"the name of the picture {path!r} must end in one of: {', '.join(f'.{x}' for x in formats)}")
    return suffix
