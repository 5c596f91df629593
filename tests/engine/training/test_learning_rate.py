import math

import pytest

from rnnframe.engine.checkpoints.cleanup import Cleanup
from rnnframe.engine.checkpoints.history import EpochRecord, format_history, parse_history
from rnnframe.engine.checkpoints.ranking import monitored_key
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.training.learning_rate import StepRate, epoch_rate
from rnnframe.errors import ConfigError, DataError

PLATEAU = [4, 3, 2, 2, 2, 2, 1]


def rates(scores, pretraining=0, **settings):
    history = {}
    for epoch, score in enumerate(scores, 1):
        rate = epoch_rate(Settings(settings), history, "dev_score_output", epoch, pretraining)
        history[epoch] = EpochRecord(rate, {"dev_score": score})
    return [record.rate for record in history.values()]


@pytest.mark.parametrize(
    ("control", "settings", "wanted"),
    [
        ("constant", {"learning_rates": {2: 0.1, 4: 0.3}, "min_learning_rate": 0.2}, [1, 0.1, 0.1, 0.3, 0.3, 0.3, 0.3]),
        ("newbob", {}, [1, 1, 1, 1, 0.5, 0.25, 0.125]),
        ("newbob", {"min_learning_rate": 0.3, "learning_rates": [0.1, 2]}, [0.1, 2, 2, 2, 1, 0.5, 0.3]),
        ("newbob", {"newbob_relative_error_threshold": -0.3}, [1, 1, 1, 1, 0.5, 0.25, 0.125]),
        (
            "newbob",
            {"newbob_relative_error_threshold": -0.3, "newbob_relative_error_div_by_old": True},
            [1, 1, 0.5, 0.5, 0.25, 0.125, 0.0625],
        ),
        ("newbob", {"learning_rate_control_min_num_epochs_per_new_lr": 2}, [1, 1, 1, 1, 0.5, 0.5, 0.25]),
        ("newbob_abs", {"newbob_learning_rate_growth": 2}, [1, 1, 2, 4, 2, 1, 0.5]),
        ("newbob_multi_epoch", {"newbob_multi_num_epochs": 2}, [1, 1, 1, 1, 1, 1, 0.5]),
        (
            "newbob_multi_epoch",
            {
                "newbob_multi_num_epochs": 1,
                "newbob_learning_rate_growth": 2,
                "newbob_relative_error_grow_threshold": -0.4,
            },
            [1, 1, 1, 2, 1, 0.5, 0.25],
        ),
        (
            "newbob_multi_epoch",
            {"newbob_multi_num_epochs": 2, "newbob_multi_update_interval": 1},
            [1, 1, 1, 1, 1, 0.5, 0.25],
        ),
    ],
)
def test_the_rate_follows_the_score(control, settings, wanted):
    assert rates(PLATEAU, learning_rate_control=control, **settings) == pytest.approx(wanted)


def test_a_small_gain_suffices_at_a_small_rate():
    scores, settings = [2, 2, 1.985, 1.97], {"learning_rate_control": "newbob"}
    assert rates(scores, **settings)[-1] == 0.25
    assert rates(scores, learning_rate_control_relative_error_relative_lr=True, **settings)[-1] == 0.5


def test_pretraining_has_its_own_rate_unless_the_control_always_acts():
    settings = {"learning_rate_control": "newbob", "pretrain_learning_rate": 0.1}
    assert rates([1] * 5, 3, **settings) == [0.1, 0.1, 0.1, 1, 0.5]
    assert rates([1] * 5, 3, use_learning_rate_control_always=True, **settings) == [1, 1, 0.5, 0.25, 0.125]


def test_scores_of_nan_or_zero_do_not_break_the_control():
    assert rates([1, math.nan, 1, 0, 0, 0], learning_rate_control="newbob") == [1, 1, 1, 1, 1, 0.5]


@pytest.mark.parametrize(
    ("decay", "after_warmup"),
    [(None, [1, 1, 1]), ("linear", [1, 0.75, 0.5]), ("cosine", [1, 0.8536, 0.5]), ("inverse_sqrt", [0.8165, 0.7071])],
)
def test_warmup_and_decay(decay, after_warmup):
    settings = Settings({"learning_rate_warmup_steps": 2, "learning_rate_step_decay": decay, "num_epochs": 2})
    rate, wanted = StepRate(settings, 1.0, 1, 0, 3), [0.5, 1, *after_warmup]
    assert [rate(step) for step in range(len(wanted))] == pytest.approx(wanted, abs=1e-4)


def test_the_rate_file_is_read_as_returnn_spells_it_and_written_back():
    text = "{\n1: EpochData(learningRate=0.5, error={\n':meta:x': np.float32(0.25),\n'dev_score': nan,\n'e': -1,}),\n}"
    history = parse_history(format_history(parse_history(text, "rates")), "rates")
    assert (history[1].rate, history[1].entries[":meta:x"], history[1].scores["e"]) == (0.5, 0.25, -1)
    assert math.isnan(history[1].scores["dev_score"])


def test_the_rate_file_is_never_executed(tmp_path):
    with pytest.raises(DataError, match="rates, line 2"):
        parse_history(f"{{\n1: open({str(tmp_path / 'made')!r}, 'w')}}", "rates")
    assert not list(tmp_path.iterdir())


def test_a_score_is_found_with_or_without_its_layer():
    def watched(name, keys):
        return monitored_key(Settings({"learning_rate_control_error_measure": name}), keys, keys)

    one, two = {"dev_score": "dev_score_output"}, {key: key for key in ("dev_score_aux", "dev_score_output")}
    assert watched("dev_score_output", one) == "dev_score"
    assert watched("dev_score", two) == watched(None, two) == "dev_score_output"
    assert watched(["dev_error", "dev_score_aux"], two) == "dev_score_aux"
    assert watched("dev_error_aux", two) == "dev_score_aux"
    with pytest.raises(ConfigError, match="unknown score 'dev_score_aux'"):
        watched("dev_score_aux", one)


def test_cleanup_keeps_the_last_the_best_and_the_milestones():
    history = {n: EpochRecord(1, {"dev_score": abs(n - 7), "train_score": abs(n - 2), "e": 0}) for n in range(1, 13)}
    assert Cleanup({"keep_best_n": 1}).kept(history, history) & set(history) == {2, 5, 7, 10, 11, 12}
    chosen = Cleanup({"keep_best_n": 1, "keep_last_n": 1, "keep": [3], "ignore_score_keys": ["train_score_output"]})
    assert chosen.kept(history, history) & set(history) == {3, 7, 12}
