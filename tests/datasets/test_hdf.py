import os

import h5py
import numpy as np
import pytest

from rnnframe.datasets import Batching, HDFWriter, open_dataset, plan_batches
from rnnframe.datasets.templates import feature_template, label_template
from rnnframe.errors import DataError

ORDERINGS = "default reverse sorted sorted_reverse random laplace:2 laplace:.3 sort_bin_shuffle:.3 default_every_n:2"


def sequences(count=11, size=3, seed=0):
    random = np.random.default_rng(seed)
    return [
        {"data": random.random((n, size), np.float32), "classes": random.integers(4, size=n % 3, dtype=np.int32)}
        for n in random.integers(1, 9, count)
    ]


def by_hand(path, content, simple=False):
    """The old layout or, with `simple`, chunked arrays and tags of variable length."""
    storage = {"chunks": True, "compression": "gzip"} if simple else {}
    with h5py.File(path, "w") as file:
        file.attrs["inputPattSize"] = content[0]["data"].shape[1]
        for name, key in (("inputs", "data"), ("targets/data/classes", "classes")):
            file.create_dataset(name, data=np.concatenate([each[key] for each in content]), **storage)
        file["seqLengths"] = [[len(each["data"]), len(each["classes"])] for each in content]
        file["seqTags"] = np.array(
            [f"{path.stem}-{n}" for n in range(len(content))], h5py.string_dtype() if simple else "S"
        )
        file["targets/labels/classes"] = np.array(list("abcd"), "S")
        file.create_group("targets/size").attrs["classes"] = [4, 1] if simple else 4
    return str(path)


@pytest.mark.parametrize("size", [3, 600])
def test_both_layouts_are_read_in_any_order_across_files(tmp_path, size):
    first, second = sequences(size=size), sequences(200, size, seed=1)
    dataset = open_dataset([by_hand(tmp_path / "a.hdf", first), by_hand(tmp_path / "b.hdf", second, simple=True)])
    indices = np.array([210, 3, 11, 0, 210, 10])
    for key, (values, lengths) in dataset.read(indices, ["data", "classes"]).items():
        for index, row, length in zip(indices, values, lengths, strict=True):
            np.testing.assert_array_equal(row[:length], (first + second)[index][key])
            assert not row[length:].any()
    assert dataset.tags_of(indices) == ["b-199", "a-3", "b-0", "a-0", "b-199", "a-10"]
    assert dataset.vocabularies["classes"].labels == list("abcd")


@pytest.mark.parametrize("ordering", ORDERINGS.split())
def test_each_sequence_comes_once_in_a_pass_of_sub_epochs(tmp_path, ordering):
    path = by_hand(tmp_path / "a.hdf", sequences())
    dataset = open_dataset({"class": "HDFDataset", "files": [path], "partition_epoch": 3, "seq_ordering": ordering})
    for epochs in ((1, 2, 3), (4, 5, 6)):
        plans = [plan_batches(dataset, Batching({"max_seqs": 2}), epoch=epoch) for epoch in epochs]
        tags = [tag for plan in plans for batch in plan.batches() for tag in batch.tags]
        assert sorted(tags) == sorted(f"a-{n}" for n in range(11))


def test_no_tag_is_read_for_a_batch(tmp_path, monkeypatch):
    read, original = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda self, at: read.append(self.name) or original(self, at))
    batch = plan_batches(open_dataset(by_hand(tmp_path / "a.hdf", sequences())), Batching({"batching": "laplace:2"}))[0]
    assert "/seqTags" not in read
    assert len(batch.tags) == 11
    assert read.count("/seqTags") == 1


def add(writer, sequence, tag):
    writer.add_batch({key: (values[None], [len(values)]) for key, values in sequence.items()}, [tag])


def test_what_is_written_is_read_back(tmp_path):
    templates = {"data": feature_template("data", 3), "classes": label_template("classes", 4)}
    with HDFWriter(tmp_path / "out.hdf", templates, {"classes": list("aäcd")}) as writer:
        for number, sequence in enumerate(sequences()):
            add(writer, sequence, f"tåg-{number}")
    dataset = open_dataset(tmp_path / "out.hdf")
    np.testing.assert_equal([dataset.sequence(index) for index in range(11)], sequences())
    assert (dataset.tag(10), dataset.vocabularies["classes"].labels) == ("tåg-10", list("aäcd"))


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "out.hdf").write_text("earlier")
    with pytest.raises(DataError, match="only the time axis may vary"):  # noqa: SIM117
        with HDFWriter(tmp_path / "out.hdf", {"data": feature_template("data", 3)}) as writer:
            add(writer, {"data": np.ones((2, 3))}, "a")
            add(writer, {"data": np.ones((2, 4))}, "b")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_bad_files_are_named(tmp_path, write):
    good = by_hand(tmp_path / "good.hdf", sequences())
    with h5py.File(overlong := by_hand(tmp_path / "overlong.hdf", sequences()), "r+") as file:
        file["seqLengths"][0, 0] += 1
    for files, message in (
        ([write("cut.hdf", (tmp_path / "good.hdf").read_bytes()[:3000])], "cut.hdf is damaged"),
        ([write("text.hdf", "a\tb")], "text.hdf is damaged or no HDF file"),
        ([tmp_path / "god.hdf"], "does not exist. Did you mean 'good.hdf'"),
        ([overlong], "overlong.hdf: 'seqLengths' gives 'data'"),
        ([good, by_hand(tmp_path / "wide.hdf", sequences(size=4))], r"wide.hdf holds .*\[time, 4\].*\[time, 3\]"),
        ([], "has no sequences"),
    ):
        with pytest.raises(DataError, match=message):
            open_dataset(files)


def stored_as(kind, tmp_path):
    """A file whose inputs are stored in an unusual way, maybe in `features.hdf`. Its values are small integers."""
    content = [{**each, "data": np.round(each["data"] * 99)} for each in sequences()]
    frames = np.concatenate([each["data"] for each in content])
    with h5py.File(tmp_path / "features.hdf", "w") as file:
        file["x"] = frames
    with h5py.File(by_hand(tmp_path / "a.hdf", content), "r+") as file:
        del file["inputs"]
        if kind == "link":
            file["inputs"] = h5py.ExternalLink("features.hdf", "/x")
        elif kind == "virtual":
            layout = h5py.VirtualLayout(frames.shape, frames.dtype)
            layout[:] = h5py.VirtualSource("features.hdf", "x", frames.shape)
            file.create_virtual_dataset("inputs", layout)
        elif kind == "big-endian":
            file["inputs"] = frames.astype(">f4")
        elif kind == "raw file":
            file.create_dataset("inputs", data=frames, external=str(tmp_path / "raw"))
        else:
            shifted = h5py.h5t.STD_I32LE.copy()
            shifted.set_precision(12)
            shifted.set_offset(4)
            h5py.h5d.create(file.id, b"inputs", shifted, h5py.h5s.create_simple(frames.shape))
            file["inputs"][...] = frames
    return content


@pytest.mark.parametrize("kind", ["link", "virtual", "big-endian", "raw file", "12 bits"])
def test_an_array_is_read_however_it_is_stored(tmp_path, kind):
    content = stored_as(kind, tmp_path)
    dataset = open_dataset(tmp_path / "a.hdf")
    np.testing.assert_equal([dataset.sequence(index) for index in range(11)], content)
    assert dataset.sequence(0)["data"].dtype.isnative


@pytest.mark.parametrize("kind", ["link", "virtual"])
def test_a_missing_linked_file_is_named(tmp_path, kind):
    stored_as(kind, tmp_path)
    (tmp_path / "features.hdf").unlink()
    with pytest.raises(DataError, match=r"'inputs' .* in features\.hdf, which cannot be opened"):
        open_dataset(tmp_path / "a.hdf")


def test_files_that_number_their_labels_differently_are_refused(tmp_path):
    files = [by_hand(tmp_path / name, sequences()) for name in ("a.hdf", "b.hdf")]
    with h5py.File(files[1], "r+") as file:
        file["targets/labels/classes"][:2] = [b"b", b"a"]
    with pytest.raises(DataError, match=r"b\.hdf has the labels of 'classes' in another order"):
        open_dataset(files)


def test_more_files_than_a_process_may_open(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = [by_hand(tmp_path / f"{n}.hdf", sequences(3, seed=n), simple=n % 2) for n in range(60)]
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 40, limits[1]))
    try:
        dataset = open_dataset(files)
        np.testing.assert_equal(dataset.sequence(4), sequences(3, seed=1)[1])
        assert plan_batches(dataset, Batching({"max_seqs": 180}))[0].tags[::3] == [f"{n}-0" for n in range(60)]
        by_hand(tmp_path / "0.hdf", sequences(4))
        with pytest.raises(DataError, match=r"0\.hdf was changed"):
            dataset.sequence(0)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize(("labels", "text"), [(["a", "b", " "], "ab a"), (["a", "b", "ch"], "a b ch a")])
def test_labels_of_one_character_are_joined_without_spaces(tmp_path, labels, text):
    templates = {"data": feature_template("data", 1), "classes": label_template("classes", 3)}
    with HDFWriter(tmp_path / "x.hdf", templates, {"classes": labels}) as writer:
        add(writer, {"data": np.zeros((2, 1), "float32"), "classes": np.array([0, 1, 2, 0])}, "tag")
    assert open_dataset(str(tmp_path / "x.hdf")).text(0, "classes") == text
