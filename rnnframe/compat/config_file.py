"""Runs a Python config file, with `++key value` overrides. A config is trusted code."""

from __future__ import annotations

import ast
import builtins
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from rnnframe.compat.config_detection import is_config
from rnnframe.compat.dialect import ReturnnDialect
from rnnframe.compat.own_variables import shadowed_settings
from rnnframe.compat.tensorflow_names import ForVersion1
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.errors import ConfigError, UserError, blame
from rnnframe.pretrained.sources import open_model
from rnnframe.registry import Classes
from rnnframe.storage import has_config_suffix

WORDS = {"true": True, "false": False, "none": None}
FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def parse_overrides(words: Sequence[str]) -> dict[str, str]:
    """The texts of `++key value` and `++key=value` arguments, by key."""
    overrides, remaining = {}, list(words)
    while remaining:
        word = remaining.pop(0)
        key, equals, text = word.removeprefix("++").partition("=")
        if not word.startswith("++") or not key:
            raise ConfigError(f"expected '++key value' after the config file, not {word!r}")
        if not equals and (not remaining or remaining[0].startswith("++")):
            raise ConfigError(f"{word} needs a value")
        overrides[key] = text if equals else remaining.pop(0)
    return overrides


def load_config(path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Config:
    """Run the file. An override is a value, or its text as typed on the command line."""
    config = Config(os.fspath(path), overrides or {})
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read the config file {config.path}: {error.strerror}") from error
    if not is_config(config.path, source):
        raise ConfigError(f"{config.path} does not look like a config, so it is not run. If it is one, name it *.py")
    config.run(source)
    return config


class _Variables(dict[str, Any]):
    """A config's globals. Each top-level assignment passes through `filter`, so an override can replace it."""

    filter: Callable[[str, Any], Any]

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, self.filter(name, value))


class Config:
    """A config file's variables. The file itself knows this object as `config`."""

    def __init__(self, path: str, overrides: Mapping[str, Any]) -> None:
        self.path = path
        self.overrides = dict(overrides)
        self.typed_dict = _Variables(config=self, __file__=os.path.abspath(path), __name__="__config__")
        self.typed_dict.filter = self._assigned
        self.classes: Classes = {}
        """The layers, units and losses that it registers."""
        self.dialect = ReturnnDialect(self.typed_dict, self.classes)
        self.typed_dict.update(__builtins__=self.dialect.builtins)
        self.own_task = "train"
        """The task that the file itself sets, which `++task check` would hide."""
        self._reads_task = False
        self._pretrained: tuple[Any, ModelDescription] | None = None
        self._defined: set[str] = set()
        self._loaded: set[str] = set()
        self._quoted: set[str] = set()
        self._read: set[str] = set()
        self._asked: set[str] = set()

    def run(self, source: bytes) -> None:
        if self.overrides.get("task") != "check":
            self._run(source)
            return
        # A file may build one network for training and another for any other task, so it must not see "check".
        del self.overrides["task"]
        self.typed_dict.update(task=self.own_task)
        self._run(source)
        self.own_task = self.typed_dict["task"] if self.typed_dict["task"] != "check" else self.own_task
        self.overrides["task"] = self.typed_dict["task"] = "check"

    def for_task(self, task: str) -> Config | None:
        """This config as it is for `task`, or None if its code never looks at the task."""
        if not self._reads_task:
            return None
        if task != self.own_task:
            return load_config(self.path, {**self.overrides, "task": task})
        self.overrides["task"] = self.typed_dict["task"] = task
        return self

    def _run(self, source: bytes) -> None:
        self.typed_dict.update({key: self._override(key) for key in self.overrides if self._is_plain_variable(key)})
        with self.blamed():
            try:
                tree = ast.parse(source, self.path)
                code = compile(tree, self.path, "exec", dont_inherit=True)
            except SyntaxError as error:
                problem = ConfigError(f"not valid Python: {error.msg}")
                problem.place = f"{self.path}, line {error.lineno or 1}"
                raise problem from error
            self._loaded.update(_names_loaded(tree))
            self._quoted.update(_words_in_strings(tree))
            self._reads_task = any(map(_is_task, ast.walk(tree)))
            self.dialect.adapt_to(tree)
            exec(code, self.typed_dict)
            for key in self.overrides:
                self.typed_dict.update(
                    {key: self._override(key, self.typed_dict.get(key) if key in self._defined else None)}
                )

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Make the config's classes and helper modules visible, and give any exception from its code its line."""
        try:
            with self.dialect.modules.active():
                yield
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename == self.path]
            if not lines:
                raise
            place = f"{self.path}, line {lines[-1]}"
            if isinstance(error, UserError):
                error.place = error.place or place
                raise
            problem = ConfigError(traceback.format_exception_only(error)[-1].strip().splitlines()[0])
            problem.place = place
            raise problem from error

    def unused_variables(self) -> builtins.set[str]:
        """The variables and overrides that the file's own code never reads."""
        names = (self._defined | self.overrides.keys()) - self._loaded - self._quoted - self._read - self._asked
        return {name for name in names if not callable(self.typed_dict.get(name))}

    def own_variables(self) -> builtins.set[str]:
        """The names that the file assigns, or asks `config` for."""
        return self._defined | self._read | self._asked

    def shadowed_settings(self) -> dict[str, str]:
        """The file's own variables that have the name of a setting, each with the reason why it is not that."""
        return shadowed_settings(self.typed_dict, self._loaded | self._read | self._asked)

    def pretrained_model(self, given: Any) -> ModelDescription:
        """The model that the setting `pretrained` names, or is. It is opened once."""
        if self._pretrained is None or self._pretrained[0] != given:
            with blame("setting 'pretrained'"):
                if isinstance(given, str):
                    model = open_model(given)
                elif hasattr(given, "_as_pretrained"):  # `Model` cannot be imported here.
                    model = given._as_pretrained()
                else:
                    raise ConfigError(
                        f"expected a folder, a name on the Hugging Face hub or a Model, not {given!r:.80}"
                    )
            self.adopt_code(model)
            self._pretrained = given, model
        return self._pretrained[1]

    def of_other_model(self, source: Any) -> Config:
        """The config of a model that a search option names: its config file, or one whose `pretrained` it is."""
        source = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else source
        if isinstance(source, str) and has_config_suffix(source) and not os.path.isdir(source):
            with redirect_stdout(sys.stderr):  # Standard output may be taking the hypotheses.
                return load_config(source)
        config = Config(source if isinstance(source, str) else "<Model>", {})
        config.update({"pretrained": source})
        config._pretrained = source, open_model(source) if isinstance(source, str) else source._as_pretrained()
        config.adopt_code(config._pretrained[1])
        return config

    def adopt_code(self, model: ModelDescription) -> None:
        """Give a model's network the classes and variables that it was saved with, where the config has none."""
        self.classes.update({**model.classes, **self.classes})
        self.typed_dict.update({**model.variables, **self.typed_dict})
        if model.tensorflow_1:
            self.dialect.tf = ForVersion1()

    def has(self, key: str) -> builtins.bool:
        self._asked.add(key)
        return key in self.overrides or key in self.typed_dict

    def typed_value(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return self._override(key, default) if key in self.overrides else self.typed_dict.get(key, default)

    def value(self, key: str, default: Any = None) -> Any:
        """Like `typed_value`, but an override stays text unless the default is of another type."""
        value = self.typed_value(key, default)
        return self.overrides.get(key, value) if default is None or isinstance(default, str) else value

    def int(self, key: str, default: Any = None) -> Any:
        return self._converted(key, default, builtins.int, "an integer")

    def float(self, key: str, default: Any = None) -> Any:
        return self._converted(key, default, builtins.float, "a number")

    def bool(self, key: str, default: Any = None) -> Any:
        return self._converted(key, default, lambda value: FLAGS[str(value).lower()], "True or False")

    def set(self, key: str, value: Any) -> None:
        self.typed_dict[key] = value

    def update(self, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            self.set(key, value)

    def _converted(self, key: str, default: Any, convert: Callable[[Any], Any], expected: str) -> Any:
        value = self.typed_value(key)
        try:
            return default if value is None else convert(value)
        except (KeyError, TypeError, ValueError):
            raise ConfigError(f"{key!r} must be {expected}, not {value!r}") from None

    def _is_plain_variable(self, key: str) -> builtins.bool:
        """Whether an override stands in for the variable while the file runs."""
        return key in self.overrides and not str(self.overrides[key]).startswith("config:")

    def _assigned(self, key: str, value: Any) -> Any:
        self._defined.add(key)
        # A file that has asked `config` for the key deals with the override itself.
        return self._override(key, value) if self._is_plain_variable(key) and key not in self._read else value

    def _override(self, key: str, replaced: Any = None) -> Any:
        """An override's value. Text is parsed to suit the type of the value that it replaces."""
        text = self.overrides[key]
        if not isinstance(text, str):
            return text
        if text.startswith("config:"):
            try:
                return eval(text.removeprefix("config:"), self.typed_dict)
            except (NameError, SyntaxError) as error:
                raise ConfigError(f"++{key} {text}: {error.args[0]}") from error
        if isinstance(replaced, str):
            return text
        value = literal(text)
        return builtins.float(value) if isinstance(replaced, builtins.float) and type(value) is builtins.int else value


def literal(text: str) -> Any:
    """The value that a word on the command line spells, or else the word itself."""
    try:
        return WORDS[text.lower()] if text.lower() in WORDS else ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text


def _is_task(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id == "task" and isinstance(node.ctx, ast.Load)
    return isinstance(node, ast.Constant) and node.value == "task"


def _names_loaded(tree: ast.AST) -> Iterator[str]:
    return (node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))


def _words_in_strings(tree: ast.AST) -> Iterator[str]:
    """Code can look a variable up through these too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from re.findall(r"\w+", node.value)
