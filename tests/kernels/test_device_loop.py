"""Search under the GPU's policy: a step copies only its condition to the host, and the results are the CPU's."""

import numpy as np
import pytest
import tensorflow as tf

from rnnframe.engine.decoding import searcher
from rnnframe.kernels import device_loop as loops
from rnnframe.kernels.policy import DevicePolicy
from rnnframe.network import Mode
from tests.search.test_ctc_prefix_scorer import joint_model
from tests.search.test_other_networks import language_model
from tests.search.test_text_scorers import OPTIONS, WORD_MODEL
from tests.support import families
from tests.support.enumerated_search import model_of
from tests.support.gpu_costs import gpu_kernels, lists_kernels, loop_costs
from tests.support.running import Runner, assert_same, make_batch
from tests.support.text_models import FRAMES, INPUTS

pytestmark = lists_kernels


def assert_only_conditions_are_copied(function):
    costs = loop_costs(function)
    assert [copy.split()[-1] for step in costs for copy in step.to_host] == ["condition"], [x.to_host for x in costs]
    assert not [name for step in costs for name in (*step.waiting, *step.without_kernel)]


def ctc_prefix_search():
    lm = {"embedding": families.linear("data", 3), "output": {"class": "softmax", "from": "embedding", "n_out": 4}}
    search = {"class": "ctc_decode", "from": "probs", "beam_size": 3, "lm": families.subnetwork(lm)}
    return families.ctc() | {"probs": families.ctc()["output"], "output": search}


def transducer_search():
    network = families.full_sum_transducer()
    parts = {"encoder": "encoder", "labels": "started", "prediction": "prediction", "target": "classes"}
    search = {"class": "transducer_decode", "from": "probs", "beam_size": 3, "max_labels_per_frame": 2, **parts}
    return network | {"probs": network["output"], "output": search}


@pytest.mark.parametrize("family", [families.attention, families.transformer, ctc_prefix_search, transducer_search])
def test_each_family(family):
    runner, batch = Runner(family(), Mode.SEARCH, device="GPU"), make_batch(frames=(5, 2, 0, 1))
    function = tf.function(lambda x: runner.program.run(x, 0).outputs, [runner.program.signature], autograph=False)
    assert_only_conditions_are_copied(function.get_concrete_function())
    found = tf.nest.map_structure(lambda x: x if x is None else x.numpy(), function(runner.program.feed(batch)))
    assert_same(found, Runner(family(), Mode.SEARCH, device="CPU", eager=True).outputs(batch))


def constrained(folder):
    limits = {"min_length": 1, "max_length": 3, "no_repeat_ngram": 2, "prefix": ["a", "", "b a"], "suppress": ["c"]}
    weights = np.random.default_rng(1).normal(size=(3, 5)).astype("float32")
    return lambda **settings: joint_model(weights, **settings), limits | {"ctc_scale": 0.3, "beam_size": 4}


def with_words(folder):
    options = OPTIONS | {"lm": WORD_MODEL.write(folder / "words.arpa"), "beam_size": 4}
    return lambda **settings: model_of("ctc", "pieces", **settings), options


def sampled(folder):
    options = {"lm": language_model("lstm")[0], "lm_scale": 0.5, "prompt": "b", "top_p": 0.9, "seed": 1}
    return lambda **settings: model_of("attention", "bpe", **settings), options


@pytest.mark.parametrize("case", [constrained, with_words, sampled])
def test_with_scorers(case, tmp_path, monkeypatch):
    make, options = case(tmp_path)
    expected = make(eager=True).hypotheses(INPUTS, n_best=3, **options)
    choose, functions = DevicePolicy.choose, []

    def traced(function, signature, eager):
        functions.append(tf.function(function, signature, autograph=False))
        return functions[-1]

    monkeypatch.setattr(DevicePolicy, "choose", lambda device=None, **others: choose("GPU", **others))
    monkeypatch.setattr(searcher, "traced", traced)
    found = make().hypotheses(INPUTS, n_best=3, **options)
    assert_only_conditions_are_copied(functions[0].get_concrete_function())
    assert [[(x.labels, pytest.approx(x.score, abs=1e-4)) for x in beam] for beam in found] == [
        [(x.labels, x.score) for x in beam] for beam in expected
    ]


def test_a_step_may_branch_call_python_and_count_on_the_host():
    calls = []

    def step(state):
        index, labels = state
        tf.numpy_function(lambda x: calls.append(x.dtype) or x, [labels], tf.int32)
        best = tf.argmax(tf.gather(FRAMES, labels % 3), 1, tf.int32)
        labels = tf.pad(best + labels, [[0, 1]])[: index + 2]
        return index + 1, tf.cond(index > 1, lambda: labels - tf.reduce_min(labels[:-1]), lambda: labels)

    start, shapes = (tf.constant(0), tf.constant([1, 2])), (tf.TensorShape([]), tf.TensorShape([None]))
    _, found = tf.function(lambda: loops.device_loop(lambda x: x[0] < 4, step, start, shapes), autograph=False)()
    assert calls == [np.int32] * 4
    assert found.dtype == tf.int32
    assert found.numpy().tolist() == step(step(step(step(start))))[1].numpy().tolist()


def test_each_retyped_operation_has_a_kernel_for_its_new_type():
    for names, dtype in ((loops.HOST_OPS | loops.DEVICE_OPS, tf.int64), (loops.FLOAT_OPS, tf.float64)):
        for name in names:
            kinds = [x for kernel in gpu_kernels(name) for x in kernel.constraint if x.name in ("T", "Tparams")]
            assert any(dtype.as_datatype_enum in x.allowed_values.list.type for x in kinds), name
