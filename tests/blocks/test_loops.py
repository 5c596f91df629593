import numpy as np
import pytest

from rnnframe import blocks
from rnnframe.blocks import Activation, Decoder, Linear, Recurrence, Softmax, net_dict
from rnnframe.network import Mode
from tests.support.composing import BATCH, INPUTS, computed, runner_of, sequences
from tests.support.running import assert_close, plan_of

DATA, VECTOR, CLASSES = INPUTS["data"], INPUTS["vector"], INPUTS["classes"]


def cell(x, state):
    h, c = state
    c = 0.5 * c + Linear(3, name="mix")(x, h)
    return Activation("tanh")(c), c


def test_a_recurrence_is_a_rec_layer_that_computes_the_plain_loop():
    h, c = Recurrence(cell, (0, 1), all_states=True)(DATA)
    assert net_dict(output=h)["output"]["class"] == "rec"
    assert str(c.shape) == "[B, T, 3]"
    runner = runner_of(h=h, c=c)
    found, (weights, bias) = runner.outputs(BATCH), (runner.params[f"recurrence/rec/cell_mix/{x}"] for x in "Wb")
    for row, frames in enumerate(sequences("data")):
        h, c = np.zeros(3), np.ones(3)
        for step, x in enumerate(frames):
            c = 0.5 * c + np.concatenate([x, h]) @ weights + bias
            h = np.tanh(c)
            assert_close([found[name].values[row, step] for name in "hc"], [h, c])


def test_a_backward_recurrence_starts_at_each_sequences_own_end():
    found = computed(y=Recurrence(lambda x, total: total + x, direction=-1)(DATA) - DATA)["y"]
    for row, frames in enumerate(sequences("data")):
        assert_close(found[row, : len(frames)], frames.sum(0) - frames.cumsum(0))


def test_a_cell_reads_outer_values_and_starts_from_one():
    found = computed(y=Recurrence(lambda x, total: total + x * VECTOR, VECTOR)(DATA))["y"]
    for row, (frames, vector) in enumerate(zip(sequences("data"), BATCH["vector"][0], strict=True)):
        assert_close(found[row, : len(frames)], vector + np.cumsum(frames * vector, 0))


@pytest.mark.parametrize("loop_comes_first", [True, False])
def test_parameters_are_shared_into_and_out_of_a_loop(loop_comes_first):
    lstm, gain = blocks.Rec("lstm", 3), blocks.block(lambda x: x * blocks.rand_uniform(3, trainable=True))
    ways = [Recurrence(lstm >> gain), lstm >> gain]
    first, second = (way(DATA) for way in (ways if loop_comes_first else ways[::-1]))
    found = computed(a=first, b=second)
    assert_close(found["a"], found["b"])


def test_recurrences_nest():
    def total_of_other(x):
        return blocks.Reduce("max", "T")(Recurrence(lambda y, total: total + y * x)(INPUTS["other"]))

    found = computed(y=Recurrence(total_of_other)(DATA))["y"]
    for row, (frames, others) in enumerate(zip(sequences("data"), sequences("other"), strict=True)):
        assert_close(found[row, : len(frames)], [np.cumsum(others * x, 0).max(0) for x in frames])


def test_a_loss_in_a_cell_counts_though_nothing_reads_it():
    def scored(x, h):
        Softmax(loss="ce", target=INPUTS["labels"], name="guess")(h)
        return Linear(3)(x, h)

    assert list(plan_of(net_dict(output=Recurrence(scored)(DATA))).losses) == ["output/scored_guess"]


def test_a_cell_must_return_its_state():
    with pytest.raises(TypeError, match="takes 2 values of state, but returns 1"):
        Recurrence(lambda x, h, c: Linear(3)(x, h, c))(DATA)
    with pytest.raises(TypeError, match=r"as in Recurrence\(cell, \(0, 0\)\)"):
        Recurrence(cell)(DATA)


def test_a_decoder_scores_its_own_hypotheses_as_its_search_did():
    def step(label, state):
        state = Linear(5, activation="tanh")(blocks.Embedding(3)(label), state, VECTOR)
        return Softmax(target=CLASSES, loss="ce")(state), state

    decoded = Decoder(step, beam_size=3, length_ratio=0.5, length_extra=1)(DATA, CLASSES)
    beam = runner_of(Mode.SEARCH, output=decoded).outputs(BATCH)["output"]
    assert beam.values.shape[1] == 3
    assert (beam.lengths <= BATCH["data"][1][:, None] // 2 + 1).all()
    labels = np.pad(beam.values[:, 1], [(0, 0), (0, 1)]), beam.lengths[:, 1] + beam.finished[:, 1]
    outcome, _ = runner_of(Mode.EVAL, output=decoded)({**BATCH, "classes": labels})
    assert_close(sum(outcome.losses.values()), -beam.log_probs[:, 1].sum())
