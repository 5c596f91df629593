import numpy as np
import pytest

from rnnframe import blocks
from rnnframe.blocks import Embedding, Placeholder, net_dict
from rnnframe.network import Mode
from tests.support.composing import BATCH, INPUTS
from tests.support.running import Runner, assert_close, assert_independent_of_batch, assert_same, plan_of

SMALL = {"layers": 1, "width": 8, "heads": 2, "hidden": 6}
SEARCH = {"beam_size": 2, "length_ratio": 0.5, "length_extra": 1}


def attention(source, target, **options):
    memory = blocks.BlstmEncoder(layers=2, width=3, downsampling=[2])(blocks.SpecAugment()(source))
    decoder = blocks.AttentionDecoder(width=4, layers=2, tie_embeddings=True, **SEARCH, **options)
    return net_dict(output=decoder(memory, target))


def conformer(source, target, **options):
    memory = blocks.ConformerEncoder(**SMALL, downsampling=[2], kernel_size=3, max_distance=2)(source)
    return net_dict(output=blocks.TransformerDecoder(**SMALL, **SEARCH, **options)(memory, target))


@pytest.mark.parametrize("make", [attention, conformer])
def test_ready_made_models_train_and_search(make):
    network = make(INPUTS["data"], INPUTS["classes"], label_smoothing=0)
    training = Runner(network, eager=True)
    (first, grads), (second, _) = training(BATCH, 0), training(BATCH, 1)
    assert first.objective != second.objective  # dropout
    assert grads.keys() == training.params.keys()
    assert all(np.isfinite(x).all() and x.any() for x in grads.values())

    scoring = Runner(network, Mode.EVAL, eager=True)
    assert_independent_of_batch(scoring, BATCH)
    beam = Runner(network, Mode.SEARCH, eager=True).outputs(BATCH)["output"]
    labels = np.pad(beam.values[:, 1], [(0, 0), (0, 1)]), beam.lengths[:, 1] + beam.finished[:, 1]
    assert_close(scoring({**BATCH, "classes": labels})[0].objective, -beam.log_probs[:, 1].sum())


@pytest.mark.parametrize("make", [attention, conformer])
def test_unknown_input_shapes_give_the_same_parameters(make):
    known, unknown = make(INPUTS["data"], INPUTS["classes"]), make(Placeholder(), Placeholder(name="data:classes"))
    first, second = ({name: x.shape for name, x in plan_of(net).params.items()} for net in (known, unknown))
    assert first == second


def test_one_embedding_can_serve_both_sides_and_the_output():
    shared = {**SMALL, "embedding": Embedding(8)}
    memory = blocks.TransformerEncoder(**shared)(INPUTS["classes"])
    network = net_dict(output=blocks.TransformerDecoder(**shared, tie_embeddings=True)(memory, INPUTS["classes"]))
    assert [name for name, x in plan_of(network).params.items() if 4 in x.shape] == [
        "encoder_embedding/W",
        "output/rec/probabilities/b",
    ]


def hand_written_transformer():
    """With the names of the blocks' layers where there are parameters, so that the seeded weights are the same."""

    def layer(kind, source, /, **options):
        return {"class": kind, "from": source, **options}

    def embedded(name, source):
        return {
            name: layer("linear", source, n_out=8, with_bias=False),
            "scaled": layer("eval", name, eval="source(0) * 8 ** 0.5"),
            "placed": layer("positional_encoding", "scaled", add_to_input=True),
        }

    def residual(name, source, inner, **layers):
        return {
            f"{name}_norm": layer("layer_norm", source),
            **{f"{name}_{key}": entry for key, entry in layers.items()},
            f"{name}_out": layer("linear", f"{name}_{inner}", n_out=8),
            name: layer("combine", [source, f"{name}_out"], kind="add"),
        }

    def self_attention(name, source, **options):
        heads = layer("self_attention", f"{name}_norm", num_heads=2, total_key_dim=8, n_out=8, **options)
        return residual(name, source, "heads", heads=heads)

    def feed_forward(name, source):
        return residual(name, source, "in", **{"in": layer("linear", f"{name}_norm", n_out=6, activation="relu")})

    def by_head(name, source):
        projected = layer("linear", source, n_out=8, with_bias=False)
        return {name: projected, f"{name}2": layer("split_dims", name, axis="F", dims=(2, 4))}

    step = {
        **embedded("embedding", "prev:output"),
        **self_attention("0_self_attention", "placed", attention_left_only=True),
        **by_head("0_attention_query", "0_attention_norm"),
        "products": layer("combine", ["base:decoder_0_keys2", "0_attention_query2"], kind="mul"),
        "energy": layer("reduce", "products", mode="sum", axes="F"),
        "weights": layer("softmax_over_spatial", "energy", energy_factor=0.5),
        "mixed": {"class": "generic_attention", "weights": "weights", "base": "base:decoder_0_values2"},
        **residual("0_attention", "0_self_attention", "joined", joined=layer("merge_dims", "mixed", axes="static")),
        **feed_forward("0_feed_forward", "0_attention"),
        "norm": layer("layer_norm", "0_feed_forward"),
        "probabilities": layer("softmax", "norm", target="classes", loss="ce", loss_opts={"label_smoothing": 0.1}),
        "output": layer("choice", "probabilities", target="classes", beam_size=2, initial_output=0),
        "end": layer("compare", "output", value=0),
    }
    return {
        **embedded("encoder_embedding", "data:labels"),
        **self_attention("encoder_0_attention", "placed"),
        **feed_forward("encoder_0_feed_forward", "encoder_0_attention"),
        "encoder_norm": layer("layer_norm", "encoder_0_feed_forward"),
        **by_head("decoder_0_keys", "encoder_norm"),
        **by_head("decoder_0_values", "encoder_norm"),
        "output": layer("rec", [], unit=step, target="classes", max_seq_len="max_len_from('base:placed') // 2 + 1"),
    }


@pytest.mark.parametrize("mode", [Mode.EVAL, Mode.SEARCH])
def test_the_transformer_gives_the_numbers_of_a_hand_written_one(mode):
    memory = blocks.TransformerEncoder(**SMALL)(INPUTS["labels"])
    composed = net_dict(output=blocks.TransformerDecoder(**SMALL, **SEARCH)(memory, INPUTS["classes"]))
    ours, theirs = (Runner(network, mode, eager=True) for network in (composed, hand_written_transformer()))
    assert_same(ours.params, theirs.params)
    assert_same(ours(BATCH), theirs(BATCH))
