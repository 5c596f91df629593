import numpy as np
import pytest

from rnnframe import ConfigError, DataError, Model, blocks
from rnnframe.core.registry import LAYERS, register_layer_class
from rnnframe.lazy import tf
from rnnframe.network import Mode
from rnnframe.registry import own_classes
from tests.support.families import add, linear, loop, lstm, self_attention
from tests.support.registry import all_examples
from tests.support.running import EXTERN_DATA, assert_close, make_batch, plan_of, seeded_params

BATCH = make_batch(frames=(11, 14, 2))
CUTS = np.array([[0, 1, 5, 5, 11], [0, 0, 2, 3, 14], [0, 1, 1, 2, 2]])
"""Where each sequence's pieces begin and end. Some are empty."""


def layer(kind, source="data", **options):
    return {"class": kind, "from": source, **options}


def conv(source, size, padding="valid", **options):
    return layer("conv", source, filter_size=[size], padding=padding, n_out=4, activation="tanh", **options)


def model_of(network, **settings):
    return Model(network, EXTERN_DATA, seeded_params(plan_of(network, Mode.FORWARD)), **settings)


def piece_of(batch, starts, ends):
    def cut(values, lengths):
        if lengths is None:
            return values, None
        first, last = np.minimum(starts, lengths), np.minimum(ends, lengths)
        index = np.minimum(first[:, None] + np.arange(max(last - first) + 1), values.shape[1] - 1)
        return values[np.arange(len(values))[:, None], index], last - first

    return {key: cut(*entry) for key, entry in batch.items()}


def assert_pieces_give_the_whole(model, stream, layers=("output",), cuts=CUTS, ends_last=False):
    state, pieces = None, []
    for starts, ends in zip(cuts.T, cuts.T[1:], strict=False):
        results, state = stream.push(piece_of(BATCH, starts, ends), state, ends_last and (ends == cuts[:, -1]).all())
        pieces.append(results)
    for name, whole in model.forward(BATCH, layers).items():
        for row, length in enumerate(whole.lengths):
            found = np.concatenate([piece[name].values[row, : piece[name].lengths[row]] for piece in pieces])
            assert len(found) == length
            assert_close(found, whole.values[row, :length], f"{name} of sequence {row}")


FEEDBACK = {
    "index": layer("cast", ":i", dtype="float32"),
    "state": layer("rnn_cell", ["data:source", "prev:output"], unit="gru", n_out=3),
    "attended": self_attention("state"),
    "label": linear("data:labels", 2),
    "output": linear(["attended", "label", "base:data:vector"], 2, "tanh", initial_output=1),
    "placed": add("output", "index"),
}
CAUSAL_ENCODER = {
    "front": conv("data", 3, strides=2),
    "placed": layer("positional_encoding", "front", add_to_input=True),
    "distance": layer("relative_positional_encoding", "placed", n_out=2, clipping=2),
    "attended": self_attention("placed", attention_left_only=True, key_shift="distance"),
    "padded": layer("pad", "attended", axes="T", padding=(4, 0), value=0.5),
    "convolved": conv("padded", 3, dilation_rate=2),
    "residual": add("convolved", "front"),
    "normal": layer("batch_norm", "residual", update_sample_only_in_training=True),
    "speaker": linear("data:vector", 3),
    "recurrent": lstm(["normal", "placed"], initial_state={"c": "speaker"}),
    "scaled": layer("eval", "recurrent", eval="2 * source(0)"),
    "output": layer("softmax", "scaled", n_out=5),
}


def test_a_causal_encoder_gives_the_whole_sequences_result():
    model = model_of(CAUSAL_ENCODER)
    assert_pieces_give_the_whole(model, model.stream(["output", "front"]), ["output", "front"])


def subclassed(network, **members):
    """The network with a subclass of each layer's class."""
    for name in {entry["class"] for entry in network.values()}:
        register_layer_class(type("Subclass", (LAYERS[name],), {"layer_class": f"sub_{name}", **members}))
    return {key: {**entry, "class": f"sub_{entry['class']}"} for key, entry in network.items()}


def test_empty_subclasses_stream_like_their_parents():
    network = {**CAUSAL_ENCODER, "recurrent": {**CAUSAL_ENCODER["recurrent"], "class": "rnn_cell"}}
    with own_classes({}):
        model = model_of(subclassed(network), eager=True)
        with pytest.raises(ConfigError, match="set 'attention_left_only'"):
            model_of(subclassed({"output": self_attention("data")})).stream()
    assert_pieces_give_the_whole(model, model.stream())
    assert model.stream().push(BATCH)[1].keys() == model_of(network, eager=True).stream().push(BATCH)[1].keys()


def test_a_subclass_with_its_own_call_is_tried():
    network = {"output": layer("copy")}
    with own_classes({}):
        model = model_of(subclassed(network, call=lambda self, run: 2 * run.input.placeholder), eager=True)
    assert_pieces_give_the_whole(model, model.stream())
    with own_classes({}), pytest.raises(ConfigError, match="its code"):
        model_of(subclassed(network, call=lambda self, run: tf.cumsum(run.input.placeholder, 1))).stream()


def test_the_state_has_the_released_names_and_survives_a_piece_without_frames():
    network = {
        "attended": self_attention("data", attention_left_only=True),
        "placed": layer("positional_encoding", "attended", add_to_input=True),
        "summed": layer("cumsum", "placed"),
        "late": layer("shift_axis", "summed", axis="T", amount=2),
        "output": lstm("late"),
    }
    model = model_of(network)
    stream = model.stream()
    assert_pieces_give_the_whole(model, stream, cuts=np.array([[0, 0, 3, 3, 11], [0, 0, 1, 1, 14], [0, 0, 2, 2, 2]]))
    own = {"placed/position", "summed/sum", "late/delayed0", "late/delayed1", "output/c", "output/h"}
    cache = {f"attended/{name}{suffix}" for name in ("keys", "values") for suffix in ("", ":lengths")}
    assert stream.push(BATCH)[1].keys() == own | cache | {f"{name}/frames" for name in network}


def test_a_loop_goes_on_where_it_stopped():
    model, layers = model_of({"output": loop(FEEDBACK)}), ["output", "output/placed"]
    assert_pieces_give_the_whole(model, model.stream(layers), layers)


@pytest.mark.parametrize(
    "output",
    [
        layer("window", window_size=4, window_right=0),
        layer("window", "data:labels", window_size=4, window_right=0, stride=2),
        layer("window", window_size=3, padding="valid", stride=2),
        layer("pool", mode="max", pool_size=[2], strides=5),
        layer("conv", "data:grid", filter_size=[2, 3], padding="valid", n_out=2, activation=None),
        conv(["data", "data"], 1, "same", strides=3),
        layer("slice", axis="T", slice_start=2, slice_step=3),
        layer("cumsum", additional_left_summand_per_element=1),
        layer("shift_axis", axis="T", amount=2, pad_value=3),
        layer("prefix_in_time", prefix=1.5, repeat=2),
        layer("multichannel_stft_layer", frame_size=4, frame_shift=3, nr_of_channels=6),
        layer("reduce", "data:grid", mode="max", axes="F"),
        lstm("data:labels", out_type={"shape": (None, 3), "dim": 3}),
    ],
    ids=lambda entry: entry["class"],
)
def test_a_layer_that_looks_back_takes_pieces(output):
    model = model_of({"output": output}, eager=True)
    assert_pieces_give_the_whole(model, model.stream())


@pytest.mark.parametrize(
    ("culprit", "message"),
    [
        (lstm("data", direction=-1), "looks ahead; it runs backwards"),
        (self_attention("data"), "set 'attention_left_only'"),
        (conv("data", 3, "same"), "put a 'pad' on the left"),
        (layer("pool", mode="max", pool_size=[2], padding="same"), "looks ahead"),
        (layer("window", window_size=3), "'window_right'"),
        (layer("norm", axes="TF"), "looks ahead"),
        (layer("batch_norm"), "update_sample_only_in_training"),
        (layer("cumsum", reverse=True), "looks ahead"),
        (layer("slice", axis="T", slice_step=-1), "looks ahead"),
        (layer("reduce", mode="mean", axes="T"), r"it gives \[B, 6\]"),
        (layer("eval", eval="source(0) - tf.reduce_max(source(0), 1, keepdims=True)"), "its code"),
        (add("data", "late"), "runs ahead"),
        (loop({"output": layer("dot_attention", "data:source", base="base:data", base_ctx="base:data")}), "all of"),
    ],
    ids=lambda entry: entry["class"] if isinstance(entry, dict) else "",
)
def test_a_layer_that_looks_ahead_is_named(culprit, message):
    late = {"short": layer("slice", axis="T", slice_start=2), "late": layer("pad", "short", axes="T", padding=(2, 0))}
    with pytest.raises(ConfigError, match=f"layer 'culprit.*in pieces: .*{message}"):
        model_of({**late, "culprit": culprit, "output": layer("copy", "culprit")}).stream()


def test_a_decoder_is_refused_though_outside_a_search_it_reads_only_its_target():
    step = {
        "prob": layer("softmax", "prev:output", target="classes"),
        "output": layer("choice", "prob", target="classes", beam_size=2),
    }
    model = Model({"output": layer("rec", [], unit=step, target="classes")}, EXTERN_DATA, eager=True)
    with pytest.raises(ConfigError, match=r"layer 'output'.*only repeats the target"):
        model.stream()
    assert_pieces_give_the_whole(model, model.stream(["output/prob"]), ["output/prob"])


def test_every_example_is_refused_or_gives_the_whole_result():
    accepted = 0
    for example in (each for each in all_examples() if each.kind != "loss"):
        model = model_of(example.network, eager=True)
        try:
            stream = model.stream()
        except ConfigError as error:
            assert "in pieces" in str(error), example
            continue
        accepted += 1
        try:
            assert_pieces_give_the_whole(model, stream, cuts=np.array([[0, 3, 99], [0, 6, 99], [0, 1, 99]]))
        except Exception as error:
            error.add_note(str(example))
            raise
    assert accepted > 30


def test_a_state_can_be_forked_and_must_fit_its_piece():
    model = model_of({"output": lstm("data")}, eager=True)
    stream, zeros = model.stream(), np.zeros(3, int)
    _, state = stream.push(piece_of(BATCH, zeros, zeros + 2))
    rest = piece_of(BATCH, zeros + 2, zeros + 5)
    own_rest = {"data": tuple(each[[1]] for each in rest["data"])}
    alone, _ = stream.push(own_rest, {name: value[[1]] for name, value in state.items()})
    assert_close(alone["output"].values[0], stream.push(rest, state)[0]["output"].values[1])
    with pytest.raises(DataError, match="that of 3 sequences, but the piece has 1"):
        stream.push(own_rest, state)


def test_a_chunked_conformer_waits_for_whole_chunks_and_keeps_a_bounded_state():
    sizes = {"layers": 2, "width": 4, "heads": 2, "kernel_size": 3, "downsampling": [2]}
    encoder = blocks.ConformerEncoder(chunk_size=2, left_context=3, **sizes)
    model = model_of(blocks.net_dict(output=encoder), eager=True)
    stream = model.stream()
    assert_pieces_give_the_whole(model, stream, ends_last=True)
    piece, state, counts, held = {"data": (BATCH["data"][0][:1, :2], [2])}, None, [], []
    for _ in range(6):
        results, state = stream.push(piece, state)
        counts.append(results["output"].lengths[0])
        held.append(sum(array.size for array in state.values()))
    assert counts == [0, 2] * 3 and held[3] == held[5]


def test_attention_sees_its_chunk_and_the_left_context():
    network = {"output": self_attention("data", chunk_size=3, left_context=2)}
    model, whole = model_of(network, eager=True), model_of({"output": self_attention("data")}, eager=True)
    values = BATCH["data"][0][1:2, :14]
    found = model.forward({"data": (values, [14])})["output"].values[0]
    for first in range(0, 14, 3):
        seen = values[:, max(first - 2, 0) : first + 3]
        expected = whole.forward({"data": (seen, [seen.shape[1]])})["output"].values[0, min(first, 2) :]
        assert_close(found[first : first + 3], expected)
