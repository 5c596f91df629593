import numpy as np
import pytest
import tensorflow as tf

from rnnframe.cli import main
from rnnframe.deploy.gpu_check import Run, compared
from rnnframe.deploy.gpu_check_models import FAMILIES, of_family
from rnnframe.engine.config.settings import Settings
from rnnframe.kernels.policy import DevicePolicy
from rnnframe.network.input_validation import InputValidator
from rnnframe.network.results import Result
from tests.support.runs import FRAMES, SPELLING, Project


def rows_of(report):
    return [[cell.strip() for cell in line.split("|")[2:4]] for line in report.splitlines() if line.startswith("| ")][
        1:
    ]


def test_a_config_is_compared_and_the_report_says_where_it_ran(tmp_path, capsys):
    project = Project(tmp_path, SPELLING, "print('from the config')")
    assert main(["check-gpu", str(project.config), "--runs", "1"]) == 0
    report = capsys.readouterr().out
    assert rows_of(report) == [["outputs", "ok"], ["gradients", "ok"], ["search", "ok"]]
    assert ("sees no GPU" in report) == (not tf.config.list_physical_devices("GPU"))
    assert f"TensorFlow {tf.__version__}" in report and "initial weights and a batch of 'dev'" in report
    assert "from the config" not in report
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    assert {path.name for path in tmp_path.iterdir()} == {"config.py", "words.tsv"}


def test_a_wrong_product_on_the_gpu_fails_the_check(tmp_path, capsys, monkeypatch):
    product = DevicePolicy.product
    monkeypatch.setattr(
        DevicePolicy, "product", lambda self, *x, **y: product(self, *x, **y) * (1 if self.shortlists else 1.05)
    )
    assert main(["check-gpu", *Project(tmp_path, FRAMES).arguments(eager=True), "--runs", "1"]) == 1
    output = capsys.readouterr()
    assert [result.split()[0] for _, result in rows_of(output.out)] == ["**differs**"] * 2
    assert "the check failed for" in output.err


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_has_all_jobs_and_a_batch_that_fits(name):
    subject = of_family(name, Settings({}))
    assert list(subject.plans) == ["outputs", "gradients", "search"]
    for plan in subject.plans.values():
        assert len(set(InputValidator(plan, buckets=False)(subject.batch(plan))["data"][1])) > 1


def test_a_rare_tie_passes_but_other_labels_scores_or_nan_do_not():
    def searched(changed=0, shift=0.0):
        labels, scores = np.ones((10, 2, 3), "int32"), np.full((10, 2), -2.0 + shift)
        labels[:changed], scores[:changed] = 2, -5
        return Run({}, {}, {"output": Result(labels, np.full((10, 2), 3), scores)}, 0, 0)

    cases = [searched(1), searched(2), searched(shift=0.1), searched(shift=np.nan)]
    assert [compared(found, searched()).passes(1e-3) for found in cases] == [True, False, False, False]
