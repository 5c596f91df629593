import collections

import numpy as np
import pytest

from rnnframe.datasets import Batching, describe_dataset, model_files_for, open_dataset, plan_batches
from rnnframe.errors import UserError

SIZES = {"a": 5, "b": 3, "c": 8}
RANDOM = {"seq_ordering": "random"}


def part(name, size=None, **options):
    count = size or SIZES[name]
    data = [{"data": [number] * ((7 * number + ord(name)) % 6 + 1)} for number in range(count)]
    tags = [f"{name}{number}" for number in range(count)]
    return {"class": "ArrayDataset", "data": data, "seq_tags": tags, "labels": {"data": 100}, **options}


def combined(names="ba", each=None, **options):
    return {"class": "CombinedDataset", "datasets": {name: part(name, **(each or {})) for name in names}, **options}


def concat(*parts, **options):
    return {"class": "ConcatDataset", "datasets": list(parts), **options}


def tags(dataset, epoch=1, purpose="train"):
    return plan_batches(dataset, Batching(), epoch=epoch, purpose=purpose)[0].tags


@pytest.mark.parametrize(
    ("spec", "second_epoch"),
    [
        (concat(part("a", **RANDOM), part("c", **RANDOM, partition_epoch=2)), "a2 a4 a1 a3 a0 c0 c4 c3 c5"),
        (combined(data_map={("a", "data"): "data", ("b", "data"): "data"}), "a0 a1 a2 a3 a4 b0 b1 b2"),
        (combined(each=RANDOM, **RANDOM), "a0 a4 b1 a1 a3 b0 b2 a2"),
        (combined(each=RANDOM, random_seed_offset=3), "a4 a0 a1 a2 a3 b0 b1 b2"),
        (combined(each=RANDOM, seq_ordering="laplace:2"), "a0 a1 b1 a4 a3 b2 a2 b0"),
        (combined(**RANDOM, partition_epoch=2), "a0 a4 a3 b0"),
        (combined("abc", seq_ordering="interleave"), "c0 a0 c1 b0 c2 a1 c3 a2 c4 b1 c5 a3 c6 a4 b2 c7"),
        (combined("abc", seq_ordering="random_dataset"), "c0 c1 b0 c2 b1 a0 c3 a1 c4 a2 c5 a3 b2 c6 c7 a4"),
        (combined(**RANDOM, sampling_sizes={"a": 2, "b": 4}), "b0 a3 b2 b1 b1 a2"),
        (combined(each=RANDOM, sampling_sizes=2), "a1 a3 b0 b2"),
    ],
)
def test_the_order_is_the_one_that_returnn_gave(spec, second_epoch):
    assert tags(open_dataset(spec), 2) == second_epoch.split()


@pytest.mark.parametrize(
    ("options", "counts"),
    [({"weights": {"a": 1, "b": 4}}, (20, 80)), ({"temperature": 2}, (75, 25)), ({"temperature": 1}, (90, 10))],
)
def test_weights_and_temperature_set_the_shares_in_training(options, counts):
    spec = {"class": "CombinedDataset", "datasets": {"a": part("a", 90), "b": part("b", 10)}, **options}
    dataset = open_dataset(spec)
    epochs = [tags(dataset, epoch) for epoch in range(1, 8)]
    assert all(collections.Counter(tag[0] for tag in each) == dict(zip("ab", counts, strict=True)) for each in epochs)
    assert {tag[0] for tag in epochs[0][:50]} == {"a", "b"}
    seen = collections.Counter(tag for each in epochs for tag in each)
    assert len(seen) == 100
    assert all(np.ptp([count for tag, count in seen.items() if tag[0] == name]) <= 1 for name in "ab")
    assert tags(open_dataset(spec), 5) == epochs[4] != epochs[3]
    assert sorted(tags(dataset, 3, "eval")) == sorted(tags(dataset, 3, "search")) == sorted(seen)


def test_a_key_that_a_part_lacks_is_empty():
    dataset = open_dataset(combined(data_map={("a", "data"): "x", ("b", "data"): "y"}))
    batch = dataset.read(np.array([6, 1]), ["x", "y"])
    assert (batch["x"][0].tolist(), batch["y"][0].tolist()) == ([[0] * 3, [1] * 3], [[1] * 4, [0] * 4])
    assert (batch["x"][1].tolist(), dataset.lengths("y")[[6, 1]].tolist()) == ([0, 3], [4, 0])


def test_the_vocabulary_is_built_from_all_parts_and_serves_other_datasets(write, tmp_path):
    first, second = ({"class": "TextPairsDataset", "file": write(f"{x}.tsv", f"{x}\t{x.upper()}\n")} for x in "ab")
    text = {"class": "LmDataset", "corpus_file": write("text.txt", "C C\n"), "orth_vocab": "words"}
    data_map = {("pairs", "data"): "data", ("pairs", "classes"): "classes", ("text", "data"): "classes"}
    spec = {"class": "CombinedDataset", "datasets": {"pairs": concat(first, second), "text": text}}
    files = model_files_for(spec := {**spec, "data_map": data_map})
    train = open_dataset(spec, "train", files)
    assert open_dataset(second, "dev", files).vocabularies["classes"].labels == ["</s>", "<unk>", "C", "A", "B"]
    assert train.read(np.arange(3), ["classes"])["classes"][0].tolist() == [[3, 0, 0], [4, 0, 0], [2, 2, 0]]
    assert list(train.tags()) == ["part1/line-0", "part2/line-0", "line-0"]
    assert (train.references(1, "classes"), train.place(1)) == (["B"], f"{second['file']}, line 1")
    files.store(model := str(tmp_path / "model"))
    (tmp_path / "b.tsv").unlink()
    assert describe_dataset(spec, "train", model_files_for(None, model)).encode_input("ba").tolist() == [3, 2, 0]


def test_speech_of_two_rates_gets_one(write, sound):
    for name, rate in (("a", 16000), ("b", 8000)):
        write(f"{name}.wav", sound(rate // 10, rate))
    paths = [write(f"{name}.json", f'{{"audio_filepath": "{name}.wav", "text": "{name}"}}') for name in "ab"]
    dataset = open_dataset(concat(*paths))
    assert [each.input_encoder().sample_rate for each in dataset.parts] == [16000, 16000]
    assert dataset.vocabularies["classes"].labels[2:] == ["a", "b"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (concat(), "'datasets' is empty"),
        (concat(part("a"), part("b", labels={"data": 7})), "other labels for 'data'"),
        (concat(part("a"), {"class": "ArrayDataset", "data": [{"x": [1]}]}), r"has the keys \['x'\]"),
        (concat(part("a"), {"class": "ArrayDataset", "data": [{"data": [[1.0]]}]}), "'data' holds features"),
        (combined(weights={"a": 1}), "'weights' has no entry for the dataset 'b'"),
        (combined(weights={"a": 0, "b": 0}), "not all 0"),
        (combined(sampling_sizes={"a": 1, "b": 1, "z": 1}), "sampling_sizes: .*'z'"),
        (combined(temperature=2, sampling_sizes=2), "either 'temperature' or 'sampling_sizes'"),
    ],
)
def test_mistakes(spec, message):
    with pytest.raises(UserError, match=message):
        open_dataset(spec)
