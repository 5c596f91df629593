import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnnframe.datasets import Batching, Dataset, open_dataset, plan_batches
from rnnframe.datasets.templates import feature_template, label_template
from rnnframe.errors import ConfigError, DataError

LENGTHS = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5]
RETURNN_ORDERS_IN_EPOCH_2 = {
    "default": [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
    "reverse": [10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0],
    "sorted": [1, 3, 6, 0, 9, 2, 4, 8, 10, 7, 5],
    "sorted_reverse": [5, 7, 4, 8, 10, 2, 0, 9, 6, 1, 3],
    "random": [4, 1, 9, 5, 0, 7, 2, 3, 6, 10, 8],
    "random:2": [2, 3, 4, 9, 1, 6, 0, 7, 10, 8, 5],
    "laplace:3": [1, 9, 4, 5, 7, 2, 0, 3, 6, 10, 8],
    "laplace:.3": [1, 9, 4, 5, 7, 2, 0, 3, 6, 10, 8],
    "sort_bin_shuffle:.3": [1, 3, 6, 10, 8, 7, 5, 9, 0, 2, 4],
    "sort_bin_shuffle_x2:3": [3, 1, 6, 7, 8, 5, 10, 0, 9, 2, 4],
}


def corpus(lengths=LENGTHS, target_lengths=None, **options):
    data = {"data": [np.arange(1, n + 1) for n in lengths], "classes": [[1] * n for n in target_lengths or lengths]}
    return open_dataset({"class": "ArrayDataset", "data": data, **options})


def plan(dataset, epoch=1, purpose="train", **settings):
    return plan_batches(dataset, Batching(settings), epoch=epoch, purpose=purpose)


@pytest.mark.parametrize(("ordering", "order"), RETURNN_ORDERS_IN_EPOCH_2.items())
def test_orders_are_returnns(ordering, order):
    assert plan(corpus(seq_ordering=ordering), epoch=2).order.tolist() == order


def test_default_every_n_takes_turns_between_parts():
    assert plan(corpus(seq_ordering="default_every_n:3")).order.tolist() == [0, 3, 6, 1, 4, 7, 2, 5, 8, 9, 10]


@pytest.mark.parametrize("ordering", ["laplce:3", "laplace:0", "sorted:2", "laplace:x"])
def test_a_wrong_ordering_is_refused_on_opening(ordering):
    with pytest.raises(ConfigError, match="seq_ordering"):
        corpus(seq_ordering=ordering)


def test_the_setting_orders_training_and_a_search_takes_everything_longest_first():
    dataset = corpus(partition_epoch=2)
    assert plan(dataset, batching="reverse").order.tolist() == [10, 9, 8, 7, 6, 5]
    assert plan(dataset, purpose="search", max_seq_length=2).order.tolist() == [5, 7, 4, 8, 10, 2, 0, 9, 6, 1, 3]


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1), st.integers(1, 40), st.integers(1, 6))
def test_batches_are_filled_one_sequence_at_a_time(pairs, frames, most):
    expected = [[]]
    for index in range(len(pairs)):
        rows = [*expected[-1], index]
        if len(rows) > 1 and (len(rows) > most or len(rows) * max(max(pairs[row]) for row in rows) > frames):
            expected.append([])
        expected[-1].append(index)
    batches = plan(corpus(*zip(*pairs, strict=True)), batch_size=frames, max_seqs=most).batches()
    assert [batch.indices.tolist() for batch in batches] == expected


def test_a_batch_is_padded_with_zeros():
    batch = plan(corpus([2, 3], seq_tags=["a", "b"]))[0]
    assert [each.tolist() for each in batch.inputs["data"]] == [[[1, 2, 0], [1, 2, 3]], [2, 3]]
    assert batch.tags == ["a", "b"]


@pytest.mark.parametrize(
    ("settings", "kept", "dropped"),
    [
        ({"max_seq_length": 4}, [0], {"longer than max_seq_length": 2}),
        ({"max_seq_length": {"data": 4}}, [0, 1], {"longer than max_seq_length": 1}),
        ({"max_seq_length": -4}, [0, 2], {"longer than max_seq_length": 1}),
        ({"min_seq_length": 2}, [0, 1], {"shorter than min_seq_length": 1}),
    ],
)
def test_length_limits_drop_and_count_in_training_only(settings, kept, dropped):
    dataset = corpus([2, 4, 5], [4, 5, 1])
    planned = plan(dataset, **settings)
    assert (planned.order.tolist(), planned.dropped) == (kept, dropped)
    assert plan(dataset, purpose="eval", **settings).num_seqs == 3


def test_an_epoch_with_nothing_left_says_why():
    with pytest.raises(DataError, match="2 longer than max_seq_length"):
        plan(corpus([5, 6]), max_seq_length=2)


def test_the_filter_keeps_the_shortest_until_their_mean_passes_the_limit():
    dataset = corpus(epoch_wise_filter={(1, 2): {"max_mean_len": 2}})
    assert plan(dataset, epoch=2).order.tolist() == [0, 1, 2, 3, 6, 9]  # 1 1 2 3 3, and the 4 that passes it
    assert plan(dataset, epoch=3).num_seqs == len(LENGTHS)


def test_sequences_are_chosen_and_sorted_by_tag(write):
    options = {"seq_tags": ["x/a", "y/b", "x/c"], "seq_ordering": "sorted"}
    by_folder = corpus([3, 2, 1], **options, epoch_wise_filter={(1, None): {"subdirs": ["x"]}})
    listed = corpus([3, 2, 1], **options, seq_list_filter_file=write("list", "x/a\r\ny/b\r\n"))
    measured = corpus([3, 2, 1], **options, seq_order_seq_lens_file=write("lens", "{'x/a': 2, 'y/b': 1, 'x/c': 3}"))
    assert [plan(each).order.tolist() for each in (by_folder, listed, measured)] == [[2, 0], [1, 0], [1, 0, 2]]


def test_a_fixed_subset_is_the_same_in_every_epoch():
    dataset = corpus(fixed_random_subset=4, seq_ordering="random")
    first, second = (plan(dataset, epoch).order.tolist() for epoch in (1, 2))
    assert first != second
    assert len(set(first)) == 4
    assert set(first) == set(second)


@pytest.mark.parametrize("chunking", ["4:2", (4, 2), ({"data": 4, "classes": 4}, {"data": 2, "classes": 2})])
def test_chunks_overlap(chunking):
    values, lengths = plan(corpus([5, 2]), chunking=chunking)[0].inputs["data"]
    assert values.tolist() == [[1, 2, 3, 4], [3, 4, 5, 0], [5, 0, 0, 0], [1, 2, 0, 0]]
    assert lengths.tolist() == [4, 3, 1, 2]


@pytest.mark.parametrize(
    ("length", "chunking", "least", "wanted"),
    [
        (10, "4:4", 1, [4, 4, 2]),
        (10, "4:4", 2, [4, 4]),
        (10, "4:2", 3, [4, 4, 4, 4]),
        (2, "4:4", 3, [2]),
        (10, "4:4", {"data": 1, "classes": 3}, [4, 4]),
    ],
)
def test_a_short_rest_is_dropped_as_in_returnn(length, chunking, least, wanted):
    assert plan(corpus([length], [length]), chunking=chunking, min_chunk_size=least).lengths("data").tolist() == wanted


@pytest.mark.parametrize(
    ("purpose", "chunk_eval", "rows"), [("eval", False, 1), ("eval", True, 3), ("search", True, 1)]
)
def test_chunk_eval_chunks_what_is_scored(purpose, chunk_eval, rows):
    batching = Batching({"chunking": 4, "chunk_eval": chunk_eval})
    assert plan_batches(corpus([10], [10]), batching, purpose=purpose).num_seqs == rows


@pytest.mark.parametrize("chunking", [None, "4:2"])
def test_shuffled_batches_are_the_same_batches_in_an_order_of_the_epoch(chunking):
    def batches(**options):
        planned = plan(corpus(seq_ordering="sorted"), batch_size=9, chunking=chunking, **options)
        return [(batch.indices.tolist(), batch.inputs["data"][0].tolist()) for batch in planned.batches()]

    plain, first, again, second = batches(), *(batches(shuffle_batches=True, epoch=epoch) for epoch in (1, 1, 2))
    assert sorted(first) == sorted(second) == sorted(plain)
    assert plain != first == again != second
    assert batches(shuffle_batches=True, purpose="eval") == batches(purpose="eval")


def test_chunks_need_keys_that_run_in_step():
    assert plan(corpus([8], [4]), chunking={"data": 4, "classes": 2})[0].inputs["classes"][1].tolist() == [2, 2]
    with pytest.raises(DataError, match="run in step"):
        plan(corpus([8], [4]), chunking="4")


def test_workers_share_the_remaining_batches():
    planned = plan(corpus(), max_seqs=5)
    shares = [[batch.indices.tolist() for batch in planned.batches(1, worker, 2)] for worker in (0, 1)]
    assert shares == [[[5, 7, 9], [10]], [[6, 8], []]]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"data": label_template("data", 5)}, "'seq-4': 'data' has the label 5, but its labels are 0 to 4"),
        ({"data": feature_template("data", 5)}, r"holds labels .* declares features of shape \[time, 5\]"),
        ({"clases": label_template("clases", 5)}, "Did you mean 'classes'"),
    ],
)
def test_data_is_held_against_what_the_config_declares(declared, message):
    with pytest.raises(DataError, match=message):
        plan_batches(corpus(), Batching(), extern_data=declared)[0]


def test_a_dataset_of_your_own_is_read_ahead_in_a_thread():
    read_ahead = threading.Event()

    class Counting(Dataset):
        def open(self):
            self.templates = {"data": feature_template("data", 2)}

        def __len__(self):
            return 3

        def sequence(self, index):
            if index == 2 and threading.current_thread() is not threading.main_thread():
                read_ahead.set()
            return {"data": np.full((index + 1, 2), index)}

    batches = plan(open_dataset({"class": Counting}), batch_size=1).batches()
    assert next(batches).inputs["data"][0].dtype == np.float32
    assert read_ahead.wait(10)
    assert [batch.inputs["data"][0].sum() for batch in batches] == [4, 12]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"class": "ExternSprintDataset", "sprintConfigStr": ""}, r"RASR.*\+\+train.*HDFDataset"),
        ({"class": "HDFDatset"}, "Did you mean 'HDFDataset'"),
        ({"class": "HDFDataset", "files": [], "partition_epochs": 2}, "Did you mean 'partition_epoch'"),
        ({"files": []}, "a dict with a 'class'"),
    ],
)
def test_mistakes_in_a_dataset_dict(spec, message):
    with pytest.raises(ConfigError, match=message):
        open_dataset(spec)


def test_as_tf_dataset_has_the_shapes_of_the_templates():
    dataset = corpus([2, 3, 1])
    assert dataset.as_tf_dataset().element_spec["data"].shape.as_list() == [None]
    assert [each["data"].tolist() for each in dataset.as_tf_dataset().as_numpy_iterator()] == [[1, 2], [1, 2, 3], [1]]
    padded = dataset.as_tf_dataset(2, pad_to={"data": 4})
    assert [padded.element_spec[key].shape.as_list() for key in ("data", "classes")] == [[None, 4], [None, None]]
    first, _ = padded.as_numpy_iterator()
    assert (first["data"].tolist(), first["data_lengths"].tolist()) == ([[1, 2, 0, 0], [1, 2, 3, 0]], [2, 3])
    with pytest.raises(DataError, match="'seq-1': 'data' has 3 frames, but pad_to is 2"):
        dataset.as_tf_dataset(pad_to=2)
