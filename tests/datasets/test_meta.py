import pickle

import pytest

from rnnframe.datasets import Batching, describe_dataset, open_dataset, plan_batches
from rnnframe.errors import ConfigError, DataError


def part(sequences, **options):
    return {"class": "ArrayDataset", "data": {"data": list(sequences.values())}, "seq_tags": list(sequences), **options}


SPEECH = part({"a": [1], "b": [2, 2], "c": [3, 3, 3]})
TEXT = {"c": [6], "x": [9], "a": [4, 4], "b": [5]}


def meta(text, **options):
    data_map = {"data": ("speech", "data"), "classes": ("text", "data")}
    return {"class": "MetaDataset", "datasets": {"speech": SPEECH, "text": text}, "data_map": data_map, **options}


def first_labels(spec, epoch=1):
    batch = plan_batches(open_dataset(spec), Batching(), epoch=epoch)[0]
    return list(zip(batch.tags, *(values[:, 0].tolist() for values, _ in batch.inputs.values()), strict=True))


def test_sequences_match_by_tag():
    assert first_labels(meta(part(TEXT), seq_ordering="sorted_reverse")) == [("c", 3, 6), ("b", 2, 5), ("a", 1, 4)]
    assert describe_dataset(meta(part(TEXT))).templates["classes"].dim == 10


def test_the_control_dataset_chooses_orders_and_partitions(write):
    text = part(TEXT, seq_list_filter_file=write("list", "a\nb\nc\n"), seq_ordering="sorted", partition_epoch=2)
    spec = meta(text, seq_order_control_dataset="text")
    assert (first_labels(spec, 1), first_labels(spec, 2)) == ([("c", 3, 6), ("b", 2, 5)], [("a", 1, 4)])


def test_the_whole_keeps_an_order_option_that_the_control_dataset_leaves_out():
    text = part({"a": [4, 4, 4, 4], "b": [5], "c": [6]})
    spec = meta(text, seq_order_control_dataset="speech", seq_ordering="sorted", sort_by_longest=True)
    assert [tag for tag, *_ in first_labels(spec)] == ["b", "c", "a"]


def test_a_list_pairs_different_tags(write):
    lists = write("list.pkl", pickle.dumps({"speech": ["b", "a"], "text": ["x", "c"]}))
    assert first_labels(meta(part(TEXT), seq_list_file=lists, seq_lens_file="")) == [("b", 2, 9), ("a", 1, 6)]


def test_mistakes():
    with pytest.raises(DataError, match="'text' has no sequences with the tag 'b'"):
        open_dataset(meta(part({"a": [1], "c": [1]})))
    with pytest.raises(DataError, match="2 sequences with the tag 'a'"):
        open_dataset(meta(part(TEXT, seq_tags=["a", "b", "c", "a"])))
    with pytest.raises(ConfigError, match="Did you mean 'text'"):
        open_dataset(meta(part(TEXT), seq_order_control_dataset="txt"))
