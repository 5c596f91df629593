"""A search that shares its attention caches and skips ended hypotheses, against the plain loop."""

import numpy as np
import pytest
import tensorflow as tf

from rnnframe.compat import old_layers
from rnnframe.core import shared_cache
from rnnframe.kernels.matrix import Matrix
from rnnframe.network import Mode
from rnnframe.registry import own_classes
from tests.support.families import add, decoder, linear, self_attention, transformer
from tests.support.running import EXTERN_DATA, PLAIN, Runner, assert_same, make_batch

BATCH = make_batch(frames=(11, 2, 0, 8, 14), labels=(4, 1, 0, 6, 2))
BATCH["prompt"] = BATCH["classes"]
INPUTS = EXTERN_DATA | {"prompt": {"dim": 4, "sparse": True, "available_for_inference": True}}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(shared_cache, "BLOCK", 3)


def attending(source, **options):
    return self_attention(source, attention_left_only=True, **options)


def every_kind_of_position(**options):
    steps = {
        "embedding": linear("prev:output", 4),
        "bias": {"class": "relative_position_bias", "from": [], "n_out": 2, "num_buckets": 8, "left_only": True},
        "shift": {"class": "relative_positional_encoding", "from": "embedding", "n_out": 2, "clipping": 5},
        "rotary": attending("embedding", rotary_base=10, num_key_heads=1, position_bias="bias"),
        "shifted": attending("rotary", key_shift="shift", left_context=4),
        "chosen": linear("output", 4),
        "after_choice": attending("chosen"),
        "context": {"class": "dot_attention", "from": "shifted", "base": "base:encoder", "base_ctx": "base:encoder"},
        "readout": add("embedding", "shifted", "context", "prev:after_choice"),
    }
    return {"encoder": linear("data", 4), "output": decoder(steps, **options)}


def rarely_ending(network, **settings):
    bias = {"output/rec/prob/b": np.array([-0.7, 0, 0, 0], "f")}
    return Runner(network, Mode.SEARCH, params=bias, extern_data=INPUTS, **settings).outputs(BATCH)


@pytest.mark.parametrize(
    "network", [every_kind_of_position(beam_size=4), transformer(beam_size=4, prompt="data:prompt")]
)
def test_the_results_are_those_of_the_plain_loop(network):
    expected = rarely_ending(network, **PLAIN)
    lengths = expected["output"].lengths
    assert lengths.max() > 3 * shared_cache.BLOCK
    assert (lengths.min(1) + 1 < lengths.max(1)).any(), "some hypotheses must end before the others"
    for device in ("CPU", "GPU"):
        assert_same(rarely_ending(network, device=device), expected, device)


def test_only_unfinished_hypotheses_are_computed_and_only_their_latest_entries_move(monkeypatch):
    rows, moved, pooled = [], [], []

    def noted(seen, number, tensor):
        with tf.control_dependencies([tf.numpy_function(seen.append, [number], [])]):
            return tf.identity(tensor)

    def step(self, *arguments, original=shared_cache.SharedCache.step):
        past, latest = original(self, *arguments)
        past.visible = noted(pooled, tf.shape(past.visible)[1], past.visible)
        return past, [noted(moved, tf.shape(x)[2], x) for x in latest]

    def multiply(self, tensor, original=Matrix._forward):
        return original(self, noted(rows, tf.shape(tensor)[0], tensor) if self.shape == (4, 4) else tensor)

    monkeypatch.setattr(shared_cache.SharedCache, "step", step)
    monkeypatch.setattr(Matrix, "_forward", multiply)
    rarely_ending(transformer(beam_size=4), device="CPU")
    assert any(count % 4 for count in rows[1:])
    assert max(moved) == shared_cache.BLOCK - 1
    assert 12 <= max(pooled) < 4 * 12, "12 steps have reached the pool, and the hypotheses share some"


class WithBeamScores(old_layers.CopyLayer):
    layer_class = "with_beam_scores"

    def __init__(self, **options):
        super().__init__(**options)
        if self.network._run:
            self.output.placeholder *= tf.tanh(tf.reshape(self.sources[0].search_choices.beam_scores, [-1, 1]))


def test_a_class_written_for_returnn_sees_the_scores_of_the_whole_beam():
    steps = {"embedding": linear("prev:output", 4), "readout": {"class": "with_beam_scores", "from": "embedding"}}
    network = {"encoder": linear("data", 4), "output": decoder(steps, beam_size=4, max_seq_len=4)}
    with own_classes({}):
        old_layers.register_layer_class(WithBeamScores)
        assert_same(rarely_ending(network, device="CPU"), rarely_ending(network, **PLAIN))
