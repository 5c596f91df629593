"""Selecting, folding and slicing per frame, against NumPy."""

import numpy as np
import pytest

from rnnframe.network import Mode
from tests.support.examples.shapes import LABELS, layer
from tests.support.examples.smaller_classes import EXAMPLES
from tests.support.families import subnetwork
from tests.support.registry import KEYS
from tests.support.running import Runner, assert_close, make_batch

BATCH = make_batch(frames=(5, 3))


def folded(data):
    """With a stride of 2, an odd length leaves one more place, which the last window's padding fills."""
    return np.pad(data, [(0, len(data) % 2), (0, 0)])


def shrunk(data):
    places = np.linspace(0, len(data), int(np.ceil(0.7 * len(data))), endpoint=False)
    return np.transpose([np.interp(places, np.arange(len(data)), column) for column in data.T])


def cosine_transform(data):
    size = data.shape[1]
    basis = np.cos(np.pi * (np.arange(size)[:, None] + 0.5) * np.arange(size) / size) * np.sqrt(2 / size)
    return data @ (basis / np.where(np.arange(size) == 0, np.sqrt(2), 1))


EXPECTED = {
    "remove": lambda x: x["labels"][x["labels"] != 2],
    "boolean_mask": lambda x: x["grid"][x["labels"] > 1].transpose(1, 0, 2).reshape(-1, 3),
    "fold": lambda x: folded(x["data"]),
    "unflatten_batch": lambda x: x["data"],
    "unflatten_nd": lambda x: x["data"][None, :2],
    "resize": lambda x: shrunk(x["data"]),
    "dct": lambda x: cosine_transform(x["data"]),
    "slice_nd": lambda x: [x["data"][i:].mean(0) if i < len(x["data"]) else np.zeros(6) for i in x["labels"]],
}


@pytest.fixture(scope="module")
def outputs():
    sources = [f"data:{key}" for key in KEYS]
    network = {name: subnetwork(EXAMPLES[name][0], ["data", *sources[1:]], concat_sources=False) for name in EXPECTED}
    return Runner(network, Mode.FORWARD, list(EXPECTED), eager=True).outputs(BATCH)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_sequence_gives_what_numpy_gives(outputs, name):
    for row, length in enumerate(BATCH["data"][1]):
        expected = EXPECTED[name]({key: BATCH[key][0][row, :length] for key in ("data", "grid", "labels")})
        assert_close(outputs[name].values[row], np.array(expected), name)
        assert outputs[name].lengths[row] == len(expected)


def test_a_mask_over_the_batch_keeps_no_padding():
    network = {
        "flags": layer("compare", LABELS, kind="not_equal", value=1),
        "output": layer("boolean_mask", LABELS, mask="flags", dims=["B", "T"]),
    }
    expected = [
        label for labels, length in zip(*BATCH["labels"], strict=True) for label in labels[:length] if label != 1
    ]
    assert Runner(network, Mode.FORWARD, eager=True).outputs(BATCH)["output"].values.tolist() == expected


def test_two_layers_that_merge_time_into_the_batch_can_be_combined():
    network = {name: layer("flatten_batch") for name in "ab"}
    network |= {"sum": layer("combine", ["a", "b"], kind="add"), "output": layer("unflatten_batch", "sum")}
    assert_close(
        Runner(network, Mode.FORWARD, eager=True).outputs(BATCH)["output"].values[1], 2 * BATCH["data"][0][1, :3]
    )


def test_fold_undoes_windows_that_lie_within_the_sequence():
    options = {"padding": "valid", "stride": 2}
    network = {
        "windows": layer("window", window_size=3, **options),
        "output": layer("fold", "windows", mode="mean", in_spatial_dim="T", window_dim="dim:3", **options),
    }
    found = Runner(network, Mode.FORWARD, eager=True).outputs(BATCH)["output"]
    assert found.lengths.tolist() == [5, 3]
    assert_close(found.values, np.nan_to_num(BATCH["data"][0]))


def test_edit_distance_compares_the_axes_that_it_is_told():
    network = {
        "timeless": layer("reinterpret_data", LABELS, set_axes={"T": None}),
        "output": {"class": "edit_distance", "a": "timeless", "b": "data:classes", "a_spatial_dim": "dyn"},
        "plain": {"class": "edit_distance", "a": LABELS, "b": "data:classes"},
    }
    found = Runner(network, Mode.FORWARD, ["output", "plain"], eager=True).outputs(BATCH)
    assert found["output"].values.tolist() == found["plain"].values.tolist()
