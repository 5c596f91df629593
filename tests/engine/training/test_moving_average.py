import json

import pytest

from rnnframe.engine.checkpoints.training_state import read_state
from tests.support.runs import assert_same_weights

ONE_STEP_AN_EPOCH = "max_seqs, num_epochs, eager = 20, 3, True"
EMA = "optimizer = {'class': 'adam', 'use_ema': True, 'ema_momentum': 0.75}"


def test_checkpoints_and_scores_are_of_the_average_and_resuming_is_exact(frames, tmp_path):
    plain, averaged = frames(ONE_STEP_AN_EPOCH, name="plain"), frames(ONE_STEP_AN_EPOCH, EMA, name="averaged")
    plain.run()
    averaged.run(num_epochs=2)
    averaged.run()
    wanted = plain.weights(1)
    for epoch in (2, 3):
        wanted = {name: 0.75 * wanted[name] + 0.25 * value for name, value in plain.weights(epoch).items()}
    assert_same_weights(averaged.weights(3), wanted | {"global_step": 3}, 1e-6)
    assert_same_weights(*(read_state(f"{each.folder}/model.state").weights for each in (plain, averaged)))

    averaged.run(task="eval", eval_output_file=tmp_path / "scores.json")
    in_training = averaged.history()[3].scores["dev_score"]
    assert json.loads((tmp_path / "scores.json").read_text())["dev_score"] == pytest.approx(in_training)
    assert in_training != pytest.approx(plain.history()[3].scores["dev_score"])


def test_switching_the_average_keeps_the_optimizer_and_the_checkpoints(frames):
    project = frames(ONE_STEP_AN_EPOCH)
    project.run(num_epochs=1)
    assert "afresh" not in frames(ONE_STEP_AN_EPOCH, EMA).run().err
    average = project.weights(3)
    assert "afresh" not in frames(ONE_STEP_AN_EPOCH).run(num_epochs=4).err
    assert_same_weights(project.weights(3), average)
