import importlib
import sys

import pytest

from rnnframe.compat import load_config
from rnnframe.core.registry import LAYERS

HELPERS = """
from __future__ import annotations
import dataclasses
from returnn.config import get_global_config
from rnnframe import Layer, option, register_layer_class

NAME = {name!r}
rate = get_global_config().float("rate", 0)

@dataclasses.dataclass
class Record:
    size: int

@register_layer_class
class Mine(Layer):
    layer_class = "of_a_helper"
    owner: str = option(NAME)
"""
CONFIG = """
import importlib, os, sys
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "code"))
import helpers, recipe.parts
dynamic = importlib.import_module("on_path")
def later():
    import helpers as again, late_on_path
    from recipe import late
    assert again is helpers
    return late.NAME, late_on_path.NAME
"""


def write(folder):
    for file in ("recipe/__init__", "recipe/parts", "recipe/late", "code/on_path", "code/late_on_path"):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{file}.py").write_text(f"NAME = {folder.name!r}")
    (folder / "helpers.py").write_text(HELPERS.format(name=folder.name))
    (folder / "config.py").write_text(CONFIG)
    return folder / "config.py"


@pytest.mark.parametrize("first_is_on_the_path", [False, True])
def test_each_config_has_its_own_modules_and_classes(tmp_path, monkeypatch, first_is_on_the_path):
    first, second = write(tmp_path / "first"), write(tmp_path / "second")
    if first_is_on_the_path:
        monkeypatch.syspath_prepend(first.parent)
    path = list(sys.path)
    configs = [load_config(file, {"rate": rate}) for rate, file in enumerate([first, second, first])]
    for rate, (config, name) in enumerate(zip(configs, ["first", "second", "first"], strict=True)):
        found = config.typed_dict
        assert {found["helpers"].NAME, found["recipe"].parts.NAME, found["dynamic"].NAME, *found["later"]()} == {name}
        assert found["helpers"].rate == rate
        assert found["helpers"].Mine.options()["owner"].type is str
        with config.blamed():
            assert LAYERS["of_a_helper"] is found["helpers"].Mine
            assert load_config(second).typed_dict["helpers"].NAME == "second"
            assert sys.modules["helpers"] is found["helpers"]
    assert "of_a_helper" not in LAYERS
    assert not {"helpers", "recipe", "recipe.parts", "recipe.late", "on_path", "late_on_path"} & sys.modules.keys()
    assert sys.path == path


def test_a_module_of_the_program_is_shared_only_if_it_is_the_same_file(tmp_path, monkeypatch):
    first, second = write(tmp_path / "first"), write(tmp_path / "second")
    monkeypatch.syspath_prepend(first.parent)
    parts = importlib.import_module("recipe.parts")
    try:
        assert load_config(first).typed_dict["recipe"].parts is parts
        other = load_config(second).typed_dict
        assert (other["recipe"].parts.NAME, other["later"]()[0]) == ("second", "second")
        assert sys.modules["recipe.parts"] is parts
    finally:
        del sys.modules["recipe"], sys.modules["recipe.parts"]
