import json

import pytest
import sacrebleu

from rnnframe.engine.checkpoints.history import EpochRecord
from rnnframe.engine.checkpoints.ranking import metric_of, ranked_epochs
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.training.early_stopping import has_stalled
from rnnframe.engine.training.learning_rate import epoch_rate
from tests.support.runs import SPELLING, WORDS, Project

WATCHING = """
learning_rate_control_error_measure = "dev_chrf"
dev_metrics, dev_metrics_interval = ["wer", "ser"], 3
num_epochs, save_interval, search_merge_subwords = 7, 1, True
lora = {"matrices": "*/probs/W", "rank": 2, "also_train": ["letters/*", "*/mixed/*"]}
"""


def test_the_metrics_are_those_of_a_search_with_that_epoch_s_checkpoint(tmp_path):
    project = Project(tmp_path, SPELLING, WATCHING)
    project.run()
    decoded = {epoch: record.scores for epoch, record in project.history().items() if "dev_chrf" in record.scores}
    assert list(decoded) == [3, 6, 7] and len({scores["dev_chrf"] for scores in decoded.values()}) > 1
    best = max(decoded, key=lambda epoch: decoded[epoch]["dev_chrf"])
    search = project.run(task="search", load_epoch="best", eval_output_file=tmp_path / "rates.json")
    assert f"model.00{best}" in search.err
    texts, rates = search.out.splitlines(), json.loads((tmp_path / "rates.json").read_text())["best"]
    assert decoded[best]["dev_chrf"] == pytest.approx(sacrebleu.corpus_chrf(texts, [list(WORDS.values())]).score)
    assert decoded[best]["dev_wer"] == pytest.approx(rates["label error rate"])
    assert decoded[best]["dev_ser"] == 20 * sum(a != b for a, b in zip(texts, WORDS.values(), strict=True))
    project.run(task="eval", load_epoch=3, eval_output_file=tmp_path / "eval.json")
    assert json.loads((tmp_path / "eval.json").read_text())["dev_wer"] == pytest.approx(decoded[3]["dev_wer"])

    (tmp_path / "few.tsv").write_text("cat\tK AE T\n")
    sets = {"all": "dev", "few": {"class": "TextPairsDataset", "file": f"{tmp_path}/few.tsv"}}
    outputs = {"search_output_file": tmp_path / "found.txt", "eval_output_file": tmp_path / "rates.json"}
    project.run(task="search", load_epoch="best", search_data=sets, **outputs)
    assert [(tmp_path / f"found.{name}.txt").read_text().splitlines() for name in sets] == [texts, texts[:1]]
    assert json.loads((tmp_path / "rates.json").read_text())["all"]["best"] == rates


@pytest.mark.parametrize(("key", "sign"), [("dev_wer", 1), ("dev_bleu", -1), ("dev_chrf", -1)])
def test_each_metric_steers_in_its_own_direction_and_only_after_decoding(key, sign):
    costs = {2: 30.0, 4: 20.0, 6: 25.0}
    history = {
        n: EpochRecord(1.0, {key: 50 + sign * costs[n]} if n in costs else {"dev_score": 1}) for n in range(1, 8)
    }
    settings = Settings({"learning_rate_control": "newbob", "early_stopping": 1})
    assert ranked_epochs(history, key) == [4, 6, 2]
    rates = [epoch_rate(settings, {n: history[n] for n in range(1, epoch)}, key, epoch) for epoch in range(3, 9)]
    assert rates == [1, 1, 1, 1, 0.5, 1]
    assert [has_stalled(settings, history, key, epoch, 0) for epoch in (4, 5, 6)] == [False, False, True]


def test_a_layer_that_is_named_like_a_metric_has_an_ordinary_score():
    assert [metric_of(key) for key in ("dev_score_bleu", "dev_error_my_bleu", "my_test_bleu")] == [None, None, "bleu"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"dev_metrics": "['blue']"}, "setting 'dev_metrics' must be"),
        ({"dev_metrics": "wer", "dev": None}, "needs the dataset 'dev'"),
        ({"dev_metrics": "wer", "search_output_layer": "bst"}, "unknown layer 'bst'"),
        ({"dev_metrics": "wer", "dev_search_options": {"beam": 1}}, "Did you mean 'beam_size'"),
    ],
)
def test_a_mistake_is_found_before_training(tmp_path, overrides, message):
    project = Project(tmp_path, SPELLING)
    assert message in project.error(**overrides)
    assert not project.epochs()
