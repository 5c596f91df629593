import numpy as np
import pytest
import tensorflow as tf

from rnnframe import Model
from rnnframe.kernels import policy as policy_module
from rnnframe.kernels.policy import DevicePolicy
from rnnframe.network import Mode
from tests.support import families
from tests.support.running import EXTERN_DATA, Runner, assert_same, make_batch


@pytest.fixture(autouse=True)
def every_trick_pays(monkeypatch):
    monkeypatch.setattr(tf.config.threading, "get_intra_op_parallelism_threads", lambda: 1)
    monkeypatch.setattr("rnnframe.kernels.policy.WORTH_SPLITTING", 1)


def operations(runner):
    step = tf.function(lambda tensors: runner.step(tensors, 0), autograph=False)
    graph = step.get_concrete_function(runner.program.signature).graph.as_graph_def()
    return [node.op for node in [*graph.node, *(node for each in graph.library.function for node in each.node_def)]]


def test_a_gpu_takes_none_of_the_tricks_of_a_cpu():
    policy = DevicePolicy.choose("GPU", mixed_precision="float16", training=True)
    for_a_gpu = dict.fromkeys(("fast_loops", "fuses_lstm", "stages_loops", "searches_on_device"), True)
    assert policy == DevicePolicy(product_dtype="float16", **for_a_gpu)


@pytest.mark.parametrize(("precision", "tolerance"), [(None, 2e-4), ("bfloat16", 5e-2)])
def test_both_policies_train_alike(precision, tolerance):
    network = {
        "hidden": {"class": "linear", "from": "data", "n_out": 4, "activation": "tanh"},
        "output": {"class": "softmax", "from": "hidden", "target": "labels", "loss": "ce"},
    }
    cpu, gpu = (Runner(network, device=device, mixed_precision=precision) for device in ("CPU", "GPU"))
    assert_same(gpu(make_batch()), cpu(make_batch()), tolerance=tolerance)
    on_cpu, on_gpu = operations(cpu), operations(gpu)
    assert "TopKV2" in set(on_cpu) - set(on_gpu)
    assert on_cpu.count("MatMul") > on_gpu.count("MatMul")


@pytest.mark.parametrize("mode", [Mode.TRAIN, Mode.SEARCH])
def test_no_layer_of_a_model_takes_a_trick_of_the_cpu_past_the_policy(mode, monkeypatch):
    used = set()

    def watch(owner, name, label):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: used.add(label(*given)) or function(*given, **named))

    watch(policy_module, "split_product", lambda *_: "halves")
    watch(policy_module, "pad_to_few_shapes", lambda *_: "padding")
    watch(tf.math, "top_k", lambda _, k=1, *rest: "argmax" if isinstance(k, int) and k == 1 else None)
    found = {}
    for device in ("CPU", "GPU"):
        operations(Runner(families.transformer(), mode, device=device, mixed_precision="bfloat16"))
        found[device], used = used - {None}, set()
    assert found == {"CPU": {"halves", "padding", "argmax"} if mode is Mode.TRAIN else {"padding"}, "GPU": set()}


def test_both_policies_find_the_same_hypotheses():
    unit = {
        "embedded": {"class": "linear", "from": "prev:output", "n_out": 4},
        "scores": {"class": "softmax", "from": ["embedded", "data:source"], "target": "classes"},
        "output": {"class": "choice", "from": "scores", "target": "classes", "beam_size": 2, "initial_output": 0},
    }
    network = {"output": {"class": "rec", "from": "data", "unit": unit}}
    extern_data = {"data": {"dim": 6}, "classes": {"dim": 64, "sparse": True}}
    cpu, gpu = (Runner(network, Mode.SEARCH, extern_data=extern_data, device=device) for device in ("CPU", "GPU"))
    assert_same(gpu.outputs(make_batch()), cpu.outputs(make_batch()))
    assert operations(cpu).count("TopKV2") > operations(gpu).count("TopKV2")


@pytest.mark.parametrize("device", ["CPU", "GPU"])
def test_argmax_takes_the_first_of_equal_scores(device):
    scores = tf.constant([[0.0, 2, 2], [1, 1, 1], [-np.inf, -np.inf, -np.inf]])
    assert DevicePolicy.choose(device).argmax(scores).numpy().tolist() == [1, 0, 0]


def test_a_model_on_the_cpu_takes_its_policy_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: ["a GPU"])
    chosen, choose = [], DevicePolicy.choose
    monkeypatch.setattr(
        DevicePolicy, "choose", lambda *given, **named: chosen.append(choose(*given, **named)) or chosen[-1]
    )
    for device in ("cpu", None):
        Model({"output": families.linear("data", 2)}, EXTERN_DATA, device=device).forward(make_batch())
    assert [policy.fuses_lstm for policy in chosen] == [False, True]


def test_a_large_transposed_matrix_is_multiplied_from_the_left(monkeypatch):
    monkeypatch.setattr("rnnframe.kernels.policy.WORTH_SWAPPING", 1)
    left, right = (np.random.default_rng(0).normal(size=(rows, 3)).astype("f") for rows in (2, 5))
    found = DevicePolicy(avoids_transposed=True).product(tf.constant(left), tf.constant(right), transpose_b=True)
    np.testing.assert_allclose(found, left @ right.T, atol=1e-6)


@pytest.mark.parametrize("outputs", [1, 5])
def test_a_loop_multiplies_by_two_halves_of_its_weights(outputs):
    rows, weights = (np.random.default_rng(0).normal(size=size).astype("f") for size in [(2, 3), (3, outputs)])
    found = DevicePolicy(splits_products=True).multiplier(tf.constant(weights))(tf.constant(rows))
    np.testing.assert_allclose(found, rows @ weights, atol=1e-6)
