import shutil

import pytest

from rnnframe import Model
from rnnframe.engine.checkpoints.abandoned import current_checkpoints
from tests.support.runs import FRAMES, Project, assert_same_weights

QUICK = "eager, max_seqs, num_epochs = True, 13, 3"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    (project := Project(tmp_path_factory.mktemp("trained"), FRAMES, QUICK)).run()
    return project


@pytest.fixture
def copy(trained, tmp_path):
    return lambda *lines: Project(shutil.copytree(trained.folder, tmp_path / "run"), FRAMES, QUICK, *lines)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("random_seed = 7", "'random_seed' from"),
        ("network['hidden']['activation'] = 'relu'", "the layer 'hidden'"),
        ("dev = corpus(5, 3)", "the dataset 'dev'"),
        ("train['data']['data'] = [2 * x for x in train['data']['data']]", "the dataset 'train'"),
    ],
)
def test_a_change_at_resume_is_named(copy, line, named):
    (warning,) = copy(line).run().err.splitlines()
    assert named in warning


def test_a_moved_and_prolonged_run_has_no_change(copy):
    assert not copy().run(num_epochs=4, log_verbosity=5).err


def test_an_abandoned_checkpoint_is_used_only_by_name(copy):
    (project := copy()).run(start_epoch=2, num_epochs=2, learning_rates={2: 0.001})
    (project.folder / "model.state").unlink()

    def used(**settings):
        return Model.from_config(project.config, **settings).params["output/W"]

    first, second, third = (project.weights(epoch)["output/W"] for epoch in (1, 2, 3))
    assert_same_weights({"last": used(), "named": used(epoch=3)}, {"last": second, "named": third})
    assert used(averaged_epochs=3) == pytest.approx((first + second) / 2)
    assert "abandoned" in project.run(task="eval", load_epoch=3).err
    assert "model.002, after epoch 2" in project.run().out
    assert list(current_checkpoints(f"{project.folder}/model")) == [1, 2, 3]


def test_the_last_update_saves_no_nonfinite_weights(copy, trained):
    project = copy()
    assert "is not finite after step 1 of epoch 4" in project.error(num_epochs=4, learning_rates={4: 1e39})
    assert project.epochs() == [1, 2, 3]
    assert (project.folder / "model.state").read_bytes() == (trained.folder / "model.state").read_bytes()
