import inspect
from pathlib import Path

import pytest

from rnnframe import ConfigError
from rnnframe.core.registry import LAYERS
from rnnframe.inspection.reference import NOT_COMPILED, reference_page
from rnnframe.losses import LOSSES
from tests.support.running import plan_of


def test_the_page_is_up_to_date():
    page = (Path(__file__).parent.parent / "docs" / "layers.md").read_text(encoding="utf-8")
    assert page == reference_page(), "run: python tools/write_layer_reference.py"


def test_each_class_states_its_purpose_its_output_and_its_options():
    for name, kind in LAYERS.entries.items():
        if kind.__module__.startswith("rnnframe."):
            purpose, *rest = inspect.cleandoc(kind.__doc__ or "").split("\n\n")
            assert purpose and any(text.startswith("Output:") for text in rest), name
            assert all(declared.help for declared in kind.options().values()), name


def test_the_list_of_what_is_not_compiled_names_real_classes():
    assert [name for name in NOT_COMPILED if name not in LAYERS and name not in LOSSES] == []


def test_each_refused_class_is_refused_by_name():
    for name in LAYERS.refused:
        sources = ["data"] * (2 if name == "twod_lstm" else 1)
        with pytest.raises(ConfigError, match=f"'{name}' is not supported: "):
            plan_of({"output": {"class": name, "from": sources, "n_out": 6}}).check_runnable()
    for name in LOSSES.refused:
        with pytest.raises(ConfigError, match=f"'{name}' is not supported: "):
            plan_of({"output": {"class": "copy", "loss": name}}).check_runnable()


def test_each_refused_option_is_refused_by_name():
    refused = [(name, key) for name, kind in LAYERS.entries.items() for key in kind.refused_options]
    assert refused
    for name, key in refused:
        with pytest.raises(ConfigError, match=f"option '{key}' is not supported: "):
            plan_of({"output": {"class": name, key: 1}})


@pytest.mark.parametrize(
    ("key", "value"),
    [("spatial_smoothing", 0.1), ("custom_param_importer", "subset"), ("copy_output_loss_from_source_idx", 0)],
)
def test_an_option_that_changes_no_shape_is_refused_when_it_runs(key, value):
    plan_of({"output": {"class": "copy", key: None}}).check_runnable()
    plan = plan_of({"output": {"class": "copy", key: value}})
    with pytest.raises(ConfigError, match=f"option '{key}' is not supported: "):
        plan.check_runnable()
