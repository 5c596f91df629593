"""Networks for normalisation, windows, signal layers, decoding and the losses. The layer under test is "output"."""

from tests.support.examples.shapes import CLASSES, GRID, LABELS, OTHER, VECTOR, in_loop, layer, net

WAVE = {"wave": layer("linear", n_out=1)}
STEREO = {"wave": layer("linear", n_out=2)}
COMPLEX = {"complex": layer("alternating_real_to_complex")}
CHANNELS = {"channels": layer("split_concatenated_multichannel", nr_of_channels=3)}
SCORES = {"scores": layer("softmax", n_out=5)}
LANGUAGE_MODEL = {
    "class": "subnetwork",
    "subnetwork": {
        "embedding": layer("linear", n_out=3),
        "state": layer("rnn_cell", "embedding", unit="lstm", n_out=3),
        "output": layer("softmax", "state", n_out=4),
    },
}
JOINT = {
    "frames": layer("linear", n_out=3),
    "started": layer("prefix_in_time", CLASSES, prefix=0),
    "prefixes": layer("linear", "started", n_out=3),
    "joint": layer("combine", ["frames", "prefixes"], kind="add", activation="tanh", allow_broadcast_all_sources=True),
}
SEARCH = {
    "search": layer(
        "rec",
        unit={
            "scores": layer("softmax", "data:source", n_out=4),
            "output": layer("choice", "scores", beam_size=3, search=True, length_normalization=False),
        },
    )
}

EXAMPLES = {
    "layer_norm": [net("layer_norm"), net("layer_norm", GRID), net("layer_norm", VECTOR, epsilon=0.1)],
    "rms_norm": [net("rms_norm"), net("rms_norm", VECTOR, epsilon=0.1)],
    "norm": [net("norm", axes="T"), net("norm", GRID, axes=["T", "static:0"], bias=False)],
    "batch_norm": [net("batch_norm", update_sample_only_in_training=True, param_version=2)],
    "conv": [
        net("conv", filter_size=[3], padding="same", strides=2, n_out=4, with_bias=True),
        net("conv", filter_size=[2], padding="valid", dilation_rate=2, groups=6, n_out=12),
        net("conv", GRID, filter_size=[4, 2], padding="same", strides=[3, 1], groups=3, n_out=3, activation="tanh"),
    ],
    "pool": [
        net("pool", mode="max", pool_size=[3], padding="same"),
        net("pool", GRID, mode="avg", pool_size=[3, 2], strides=[2, 1], padding="same"),
    ],
    "transposed_conv": [
        net("transposed_conv", filter_size=[3], strides=2, n_out=4),
        net("transposed_conv", GRID, filter_size=[4, 2], strides=[2, 2], padding="valid", remove_padding=1, n_out=2),
    ],
    "window": [net("window", window_size=4, stride=2), in_loop("window", window_size=3, window_right=0)],
    "resize": [
        net("resize", axis="T", factor=2, kind="linear"),
        net("resize", LABELS, axis="T", factor=3, kind="fill"),
    ],
    "stft": [net("stft", "wave", WAVE, frame_size=4, frame_shift=2)],
    "istft": [net("istft", "complex", COMPLEX, frame_size=4, frame_shift=2)],
    "multichannel_stft_layer": [
        net(
            "multichannel_stft_layer",
            "wave",
            STEREO,
            frame_size=3,
            frame_shift=2,
            nr_of_channels=2,
            pad_last_frame=True,
        )
    ],
    "multichannel_multiresolution_stft_layer": [
        net(
            "multichannel_multiresolution_stft_layer", "wave", WAVE, frame_sizes=[2, 4], fft_sizes=[4, 4], frame_shift=1
        )
    ],
    "mel_filterbank": [net("mel_filterbank", fft_size=10, nr_of_filters=2)],
    "alternating_real_to_complex": [net("alternating_real_to_complex")],
    "complex_to_alternating_real": [net("complex_to_alternating_real", "complex", COMPLEX)],
    "complex_linear_projection": [net("complex_linear_projection", nr_of_filters=2)],
    "signal_masking": [
        {
            **COMPLEX,
            "mask": layer("linear", n_out=3),
            "output": {"class": "signal_masking", "signal": "complex", "mask": "mask"},
        }
    ],
    "first_t_frames_noise_estimator": [net("first_t_frames_noise_estimator", nr_of_frames=5)],
    "split_concatenated_multichannel": [net("split_concatenated_multichannel", nr_of_channels=2)],
    "tile_features": [net("tile_features", repetitions=2)],
    "batch_median_pooling": [net("batch_median_pooling", "channels", CHANNELS, pool_size=3)],
    "loss": [
        net("loss", "scores", SCORES, loss_="ce", target_="labels"),
        net(
            "loss",
            "scores",
            SCORES,
            loss_="ctc",
            target_="classes",
            loss_opts_={"ctc_opts": {"ignore_longer_outputs_than_inputs": True}},
        ),
    ],
    "forced_align": [net("forced_align", "scores", SCORES, align_target=CLASSES, topology="ctc", input_type="prob")],
    "edit_distance": [{"output": {"class": "edit_distance", "a": LABELS, "b": CLASSES}}],
    "drop_blanks": [net("drop_blanks", LABELS), net("drop_blanks", OTHER, blank_index=0, merge_repeats=True)],
    "ctc_decode": [
        net("ctc_decode", "scores", SCORES),
        net("decide", "beam", SCORES | {"beam": layer("ctc_decode", "scores", beam_size=3, lm=LANGUAGE_MODEL)}),
    ],
}


def scored(loss, target, kind="softmax", source="data", given=None, /, **options):
    return net(kind, source, given, loss=loss, target=target, loss_opts=options)


LOSS_EXAMPLES = {
    "ce": [scored("ce", "labels"), scored("ce", "labels", label_smoothing=0.1, focal_loss_factor=2.0)],
    "mse": [scored("mse", "data", "linear"), scored("mse", "labels", "linear")],
    "l1": [scored("l1", "data", "linear")],
    "mean_l1": [scored("mean_l1", "data", "linear")],
    "bin_ce": [scored("bin_ce", "labels", "linear", pos_weight=2.0)],
    "as_is": [net("linear", n_out=2, loss="as_is")],
    "ctc": [scored("ctc", "classes")],
    "transducer": [scored("transducer", "classes", "softmax", "joint", JOINT)],
    "edit_distance": [
        scored("edit_distance", "classes", "copy", LABELS),
        scored("edit_distance", "classes", ctc_decode=True),
    ],
    "bleu": [scored("bleu", "classes", "copy", LABELS)],
    "sampling_loss": [
        scored("sampling_loss", "labels", num_sampled=3),
        scored("sampling_loss", "labels", nce_loss=True),
    ],
    "via_layer": [
        net(
            "softmax",
            given=SCORES,
            n_out=5,
            loss="via_layer",
            loss_opts={"align_layer": "scores", "loss_wrt_to_act_in": True},
        )
    ],
    "expected_loss": [
        scored("expected_loss", "classes", "copy", "search", SEARCH, loss={"class": "edit_distance"}, loss_kind="error")
    ],
    "search_score": [net("decide", "search", SEARCH, loss="search_score")],
}
