from pathlib import Path

import pytest

from rnnframe.compat import load_config
from rnnframe.engine.config.settings import GROUPS, Settings
from rnnframe.engine.experiment import Experiment
from rnnframe.inspection.settings_page import settings_page
from tests.support.runs import Project


def test_the_reference_page_is_current_and_complete():
    page = (Path(__file__).parents[3] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert page == settings_page(), "run: python -m rnnframe.inspection.settings_page > docs/settings.md"
    assert {name for group in GROUPS.values() for name in group.options()} == set(Settings.options())
    assert all(declared.help for declared in Settings.options().values())


@pytest.mark.parametrize(
    ("line", "name", "text", "wanted"),
    [
        ("", "model", "7", "7"),
        ("", "model", "None", None),
        ('start_epoch = "auto"', "start_epoch", "7", 7),
        ("epoch = 3", "load_epoch", "best", "best"),
        ('search_output_layer = "a"', "search_output_layer", "['a', 'b']", ("a", "b")),
        ('train = "a.hdf"', "train", "{'class': 'DummyDataset'}", {"class": "DummyDataset"}),
        ("", "profile", "true", True),
    ],
)
def test_an_override_takes_the_type_of_its_setting(tmp_path, line, name, text, wanted):
    assert getattr(Experiment(load_config(Project(tmp_path, line).config, {name: text})).settings, name) == wanted


@pytest.mark.parametrize(
    "declaration",
    [
        "num_inputs, num_outputs = 5, 7",
        "num_inputs, num_outputs = 5, {'classes': [7, 1]}",
        "num_outputs = {'data': (5, 2), 'classes': {'dim': 7, 'sparse': True}}",
        "train = {'class': 'DummyDataset', 'input_dim': 5, 'output_dim': 7, 'num_seqs': 2}",
    ],
)
def test_old_ways_to_declare_the_inputs(tmp_path, declaration):
    network = "network = {'output': {'class': 'softmax', 'loss': 'ce'}}"
    theano = "update_on_device, multiprocessing, truncation, cache_size, window = True, True, -1, '0', 1"
    plan = Experiment(load_config(Project(tmp_path, declaration, network, theano).config)).final_plan()
    assert plan.params["output/W"].shape == (5, 7)
    assert [each.sparse for _, each in sorted(plan.inputs.items())] == [True, False]
