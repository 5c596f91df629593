"""Training under the GPU's policy: what a loop's step costs, and that the results are those of the plain loop."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from rnnframe.deploy.stablehlo import without_error_counts
from rnnframe.engine.devices.tracing import scalar, to_numpy
from rnnframe.network.program import SparseGradients
from tests.support import families
from tests.support.families import add, copy, linear, loop, lstm
from tests.support.gpu_costs import costs_outside_loops, lists_kernels, loop_costs
from tests.support.running import PLAIN, Runner, assert_same, make_batch

BATCH = make_batch(frames=(6, 9, 0, 4), labels=(2, 3, 0, 1))
DROPPING = {"dropout": 0.3}
BRANCH = "tf.cond(tf.size(source(0)) > 2, lambda: tf.sin(source(0)), lambda: source(0))"


def attention():
    return families.attention({"query": linear("state", 4, **DROPPING), "energy": linear("hidden", 1, **DROPPING)})


def scheduled_sampling():
    """The embedding is in the loop, and reads labels that the device has drawn."""
    return families.attention(choice={"scheduled_sampling": {"gold_mixin_prob": 0.5}})


def transformer():
    """Its decoder reads its own last step, and so cannot leave the loop as a Transformer's does."""
    network = families.transformer()
    network["output"]["unit"] |= {
        "label": linear("prev:output", 4),
        "embedding": add("label", "prev:readout"),
        "readout": add("placed", "attended", "context", n_out=4, **DROPPING),
    }
    return network


def language_model():
    steps = {
        "embedding": linear("prev:output", 3),
        "lower": lstm("embedding", **DROPPING),
        "readout": lstm("lower", unit="gru", **DROPPING),
    }
    return {"output": families.decoder(steps, max_seq_len=5)}


class Traced:
    def __init__(self, network, device="GPU", layers=("output",)):
        self.runner = Runner(network, device=device, layers=layers)
        program = self.runner.program
        program.plan = without_error_counts(program.plan)
        step = tf.function(lambda *both: program.gradients(*both, sparse=SparseGradients()), autograph=False)
        self.function = step.get_concrete_function(program.signature, scalar("int64"))

    def __call__(self, batch):
        arguments = self.runner.program.feed(batch), np.int64(3)
        outcome, grads = to_numpy(self.function(*tf.nest.map_structure(tf.constant, arguments)))
        return outcome.losses, outcome.outputs, grads


def plain_results(network, batch, layers=("output",)):
    outcome, grads = Runner(network, layers=layers, **PLAIN)(batch, 3)
    return outcome.losses, outcome.outputs, grads


@functools.cache
def traced(family):
    return Traced(family())


UPLOADS = {
    attention: [3, 0],
    scheduled_sampling: [5, 0],
    transformer: [5, 0],
    families.transformer: [],
    families.transducer: [0, 0, 0, 0],
    families.full_sum_transducer: [0],
    families.ctc: [0],
    families.conformer: [0],
    language_model: [0, 0],
}
"""For each loop. They are attention's masks, the step's number for noise, and labels or positions."""


@lists_kernels
@pytest.mark.parametrize("family", UPLOADS)
def test_no_step_copies_to_the_host_or_waits(family):
    loops = loop_costs(traced(family).function)
    assert [(x.to_host, x.waiting, x.without_kernel) for x in loops] == [([], [], [])] * len(loops)
    assert [len(x.uploads) for x in loops] == UPLOADS[family]


@pytest.mark.parametrize("family", [attention, transformer, families.transducer, language_model])
def test_the_results_are_those_of_the_plain_loop(family):
    assert_same(traced(family)(BATCH), plain_results(family(), BATCH))


def test_a_loop_in_a_loop_and_a_branch_are_copied_with_their_gradients():
    inner = loop({"output": linear(["data:source", "prev:output"], 2, "tanh")}, "shifted")
    steps = {
        "shifted": add("base:data:other", "wide"),
        "wide": linear("prev:output", 6),
        "inner": inner,
        "summed": {"class": "reduce", "mode": "sum", "axes": "T", "from": "inner"},
        "branch": {"class": "eval", "from": "summed", "eval": BRANCH},
        "output": linear(["branch", "data:source"], 3, "tanh", loss="as_is"),
    }
    network = {"output": loop(steps)}
    assert_same(Traced(network)(BATCH), plain_results(network, BATCH))


@lists_kernels
def test_shapes_that_tensorflow_computes_on_the_gpu_are_computed_on_the_host():
    grid = "tf.tile(source(0)[:, None], [1, 2, 1])"
    code = f"tf.reduce_sum(tf.tensordot({grid}, tf.reshape(tf.range(9.0), [3, 3]), 1), 1) / 20"
    steps = {
        "mixed": {"class": "eval", "from": "prev:output", "eval": code},
        "output": linear(["mixed", "data:source"], 3, "tanh", loss="as_is"),
    }
    network = {"output": loop(steps)}
    staged = Traced(network)
    assert_same(staged(BATCH), plain_results(network, BATCH))
    assert [x.to_host + x.uploads for x in loop_costs(staged.function)] == [[], []]


def test_whole_sequence_lstms_are_one_kernel_each():
    network = {
        "start": linear("data:vector", 3),
        "forward": lstm("data", initial_state={"c": "start", "h": "var"}),
        "backward": lstm("forward", unit="standardlstm", direction=-1),
        "of_labels": lstm("data:labels", direction=-1),
        "narrow": lstm("data", 1),
        "last": {"class": "get_last_hidden_state", "from": "backward", "n_out": 6},
        "of_last": linear("last", 2, "tanh", loss="as_is"),
        "output": linear(["backward", "of_labels", "narrow"], 2, "tanh", loss="as_is"),
    }
    fused, layers = Traced(network, layers=("output", "last")), ("output", "last")
    for batch in (BATCH, make_batch(frames=(0,))):
        assert_same(fused(batch), plain_results(network, batch, layers))
    operations = costs_outside_loops(fused.function).operations
    assert (operations.count("BlockLSTMV2"), operations.count("BlockLSTMGradV2")) == (4, 4)
    assert not loop_costs(fused.function)


@lists_kernels
def test_a_dropout_launches_four_operations():
    def forward_step(rate_1, rate_2):
        steps = {
            "first": copy("prev:output", dropout=rate_1),
            "second": copy("first", dropout=rate_2),
            "output": add("second", "data:source", n_out=6, loss="as_is"),
        }
        return loop_costs(Traced({"start": linear("data", 6), "output": loop(steps, "start")}).function)[0]

    none, one, two = forward_step(0, 0), forward_step(0.5, 0), forward_step(0.5, 0.5)
    assert len(one.launched) - len(none.launched) == len(two.launched) - len(one.launched) == 4
    assert len(one.operations) - len(none.operations) == 9, "four more for the shared counter, and one saves the mask"
    assert len(two.operations) - len(one.operations) == 5
    assert len(one.uploads) == len(two.uploads) == 1


@pytest.mark.parametrize("device", ["CPU", "GPU"])
def test_training_differentiates_the_gradient_of_a_loop(device):
    network = {
        "start": linear("data", 3),
        "lstm": lstm("start"),
        "loop": loop({"output": linear(["data:source", "prev:output"], 3, "tanh")}, "lstm"),
        "slope": {"class": "gradient", "y": "loop", "x": "start"},
        "output": linear("slope", 2, "square", loss="as_is"),
    }
    batch = make_batch(frames=(3, 1))
    assert_same(Runner(network, device=device)(batch), Runner(network, **PLAIN)(batch))
