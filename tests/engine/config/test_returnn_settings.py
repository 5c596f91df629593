import math
import sys

import pytest

from rnnframe import Model
from rnnframe.engine.config.returnn_settings import IGNORED_SETTINGS, REFUSED_SETTINGS, is_known, switched_on
from rnnframe.engine.config.settings import Settings
from rnnframe.errors import ConfigError

NETWORK, INPUTS = {"output": {"class": "copy", "from": "data"}}, {"data": {"dim": 2}}


def test_a_name_has_one_meaning():
    groups = [Settings.spellings(), IGNORED_SETTINGS, REFUSED_SETTINGS]
    assert len(set().union(*groups)) == sum(map(len, groups))
    assert is_known("torch_amp")
    assert not is_known("torch")


@pytest.mark.parametrize(
    ("name", "off", "on"),
    [
        ("seq_drop", 0.0, 0.1),
        ("window", 1, 3),
        ("window", lambda: 3, 2),
        ("pretrain_greedy", True, False),
        ("max_pad_size", sys.maxsize, 0),
        ("inf_value", math.inf, 1e30),
        ("backend", "tensorflow-net-dict", "torch"),
        ("extra_updates", {}, {"W": print}),
        ("startup_callback", None, print),
    ],
)
def test_a_setting_is_refused_only_when_it_is_switched_on(name, off, on):
    Model(NETWORK, INPUTS, **{name: off})
    with pytest.raises(ConfigError, match=f"setting '{name}' is not supported"):
        Model(NETWORK, INPUTS, **{name: on})


def test_get_model_may_be_a_helper_of_a_config_with_a_net_dict():
    assert switched_on({"get_model": dict}) == ["get_model"]
    assert not switched_on({"get_model": dict, "network": NETWORK})


def test_a_stage_cannot_bring_a_refused_setting_in(frames):
    assert "'seq_drop' is not supported" in frames("network['#config'] = {'seq_drop': 0.5}").error()


def test_a_trained_model_refuses_only_what_would_change_its_results(speller, tmp_path):
    def config_with(line):
        (path := tmp_path / "config.py").write_text(f"{speller.config.read_text()}\n{line}\n")
        return path

    load = {"load": f"{speller.folder}/model.030"}
    Model.from_config(config_with("seq_drop = 0.5"), **load)
    with pytest.raises(ConfigError, match="'context_window' is not supported"):
        Model.from_config(config_with("context_window = 5"), **load)


def test_a_task_that_a_setting_cannot_change_only_warns(speller):
    assert "'seq_drop' is not supported" in speller.error(seq_drop=0.5)
    assert "warning: setting 'seq_drop' is not supported" in speller.run(task="search", seq_drop=0.5, eager=True).err


def test_from_python_a_refused_or_misspelt_keyword_is_named(speller, caplog):
    with pytest.raises(ConfigError, match="'seq_drop' is not supported"):
        Model.from_config(speller.config, seq_drop=0.5)
    Model.from_config(speller.config, search_output_layr="output", beam_size=2)
    (warning,) = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert "Did you mean 'search_output_layer'" in warning
