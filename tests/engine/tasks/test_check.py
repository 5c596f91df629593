from tests.support.runs import SPELLING, Project

NO_FILES = """
train = dev = search_data = {"class": "HDFDataset", "files": ["missing.hdf"]}
extern_data = {"data": {"dim": 9, "sparse": True}, "classes": {"dim": 7, "sparse": True}}
preload_from_files = {"base": {"filename": "missing.001", "init_for_train": True}}
log, tf_log_dir = f"{here}/log", f"{here}/events"
"""
ALIGNED_AFTER_POOLING = """
num_inputs, num_outputs = 3, {"classes": [4, 1]}
network = {
    "pooled": {"class": "pool", "from": "data", "mode": "max", "pool_size": (30,)},
    "output": {"class": "softmax", "from": "pooled", "loss": "ce"},
}
"""


def test_check_trains_and_searches_without_reading_or_writing(tmp_path):
    project = Project(tmp_path, SPELLING, NO_FILES)
    before = set(tmp_path.iterdir())
    output = project.run(task="check").out
    assert "one training step" in output
    assert "one search" in output
    assert set(tmp_path.iterdir()) == before


def test_made_up_lengths_fit_the_network(tmp_path):
    assert "the config works" in Project(tmp_path, ALIGNED_AFTER_POOLING).run(task="check").out


def test_check_finds_what_would_fail_later(frames):
    poisoned = frames('network["hidden"]["activation"] = "log"', 'network["hidden"]["bias_init"] = -9')
    assert "layer 'hidden' is the first to give inf or NaN" in poisoned.error(task="check")
    stage = "lambda idx, net_dict: None if idx else net_dict | {'hidden': {'class': 'lineer'}}"
    assert "Did you mean 'linear'" in frames(f"pretrain = {{'construction_algo': {stage}}}").error(task="check")
    assert "Did you mean 'keep_last_n'" in frames("cleanup_old_models = {'keep_last': 1}").error(task="check")
