"""`decode` batches its inputs by length, and answers in their order."""

import threading

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rnnframe import Model
from rnnframe.datasets import Batching
from rnnframe.model import batching


@given(st.lists(st.integers(0, 90), max_size=80), st.sampled_from([{}, {"max_seqs": 3}, {"batch_size": 100}]))
def test_each_input_is_in_one_batch_within_the_limits(lengths, limits):
    batches = list(batching.batches_by_length(lengths, np.ones, Batching(limits)))
    assert sorted(number for numbers, _ in batches for number in numbers) == list(range(len(lengths)))
    for numbers, batch in batches:
        values, own = batch["data"]
        assert own.tolist() == [lengths[number] for number in numbers]
        assert len(numbers) <= limits.get("max_seqs", 32) and values.size <= limits.get("batch_size", np.inf)
        assert values.shape[1] <= 2 * min(own) + batching.FREE_PADDING


def test_only_a_part_of_the_inputs_is_encoded_at_a_time(monkeypatch):
    monkeypatch.setattr(batching, "VALUES_TO_SORT", 20)
    seen = []
    next(batching.batches_by_length([5] * 100, lambda length: seen.append(length) or np.ones(length), Batching()))
    assert len(seen) == 4


def test_answers_come_in_the_order_of_the_inputs():
    letters = {"vocab": {"class": "CharacterTargets", "labels": list("abc"), "unknown_label": None}}
    model = Model({"output": {"class": "copy", "from": "data"}}, {"data": letters, "classes": letters}, eager=True)
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("abc"), random.integers(1, 60))) for _ in range(100)]
    assert model.decode(iter(texts)) == texts
    assert model.decode([]) == []


def test_batches_run_side_by_side_where_one_leaves_a_core_idle(monkeypatch):
    letters = {"vocab": {"class": "CharacterTargets", "labels": list("abc"), "unknown_label": None}}
    model = Model({"output": {"class": "copy", "from": "data"}}, {"data": letters, "classes": letters})
    both_run, search = threading.Barrier(2, timeout=30), model.search
    monkeypatch.setattr("rnnframe.model.layer_search.batches_at_once", lambda *_, **__: 2)
    monkeypatch.setattr(model, "search", lambda *arguments: (both_run.wait(), search(*arguments))[1])
    assert model.decode(["a", "abc", "cc", "b"]) == ["a", "abc", "cc", "b"]


def test_a_thread_can_decode_after_the_main_thread_has_ended(monkeypatch):
    letters = {"vocab": {"class": "CharacterTargets", "labels": list("abc"), "unknown_label": None}}
    model = Model({"output": {"class": "copy", "from": "data"}}, {"data": letters, "classes": letters})
    monkeypatch.setattr("rnnframe.model.layer_search.batches_at_once", lambda *_, **__: 2)
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)  # Python sets it when the main thread ends.
    assert model.decode(["a", "abc", "cc"]) == ["a", "abc", "cc"]
