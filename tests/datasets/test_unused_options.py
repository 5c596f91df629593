import pytest

from rnnframe import open_dataset
from rnnframe.datasets.audio.features import AudioFeatures

ARRAYS = {"class": "ArrayDataset", "data": {"data": [[1], [2]]}}


def test_an_option_that_others_leave_without_effect_is_named(tmp_path):
    (lines := tmp_path / "lines.txt").write_text("a b\n")
    pairs = {"class": "TextPairsDataset", "source_file": lines, "target_file": lines, "header": True}
    joined = {
        "class": "MetaDataset",
        "datasets": {"a": ARRAYS | {"partition_epoch": 2}},
        "data_map": {"data": ("a", "data")},
    }
    for name, make in {
        "header": lambda: open_dataset(pairs),
        "partition_epoch": lambda: open_dataset(joined),
        "date": lambda: open_dataset(ARRAYS | {"output_dim": {"date": (3, 1)}}),
        "n_mels": lambda: AudioFeatures({"features": "log_mel_filterbank", "feature_options": {"n_mels": 80}}),
    }.items():
        with pytest.warns(UserWarning, match=f"'{name}' has no effect"):
            make()


@pytest.mark.filterwarnings("error")
def test_the_options_of_the_controlling_part_act():
    parts = {"a": ARRAYS | {"partition_epoch": 2}}
    spec = {"datasets": parts, "data_map": {"data": ("a", "data")}, "seq_order_control_dataset": "a"}
    assert open_dataset({"class": "MetaDataset", **spec}).partition_epoch == 2
