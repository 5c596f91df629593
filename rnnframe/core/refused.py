"""RETURNN's layer classes that rnnframe does not have, each with the reason that its message gives."""

from rnnframe.errors import ConfigError


class Unsupported(ConfigError):
    """A config's code has used a part of RETURNN that rnnframe refuses."""


NEEDS_RASR = "it needs the external RASR program"
_OWN_CLASS = "write it with 'eval', or as a class of your own with register_layer_class"
_NOT_BUILT_IN = "RETURNN does not have it either; import the file of its authors that registers it"
_SEGMENTAL = "RETURNN's segmental models are not implemented"
_BEAMFORMING = "beamforming and Wiener filters are not implemented"

REFUSED_LAYERS: dict[str, str] = {
    "fast_bw": f"{NEEDS_RASR}; the loss 'ctc' gives a full sum without it",
    "batch_softmax": "use 'softmax_over_spatial'",
    "swap_time_feature": "use 'swap_axes'",
    "flatten_time": "use 'flatten_batch'",
    "tikhonov_regularization": "use 'L2', or the loss 'as_is'",
    "random_state_init": "random numbers follow from 'random_seed' and need no state",
    "decide_keep_beam": "every value follows its hypothesis; 'decide' or 'split_batch_beam' ends that",
    "image_summary": "use the task 'forward' to look at a layer's output",
    "framewise_statistics": "use the task 'forward' to look at a layer's output",
    **dict.fromkeys(
        ("edit_distance_table", "optimal_completions"), "optimal completion distillation is not implemented"
    ),
    "twod_lstm": "two-dimensional LSTMs are not implemented",
    "synthetic_gradient": _OWN_CLASS,
    **dict.fromkeys(("segment_input", "unsegment_input", "segment_alignment", "fill_unused"), _SEGMENTAL),
    **dict.fromkeys(("classes_to_segments", "classes_to_length_distribution"), _SEGMENTAL),
    **dict.fromkeys(("classes_to_length_distribution_global", "apply_length_distribution"), _SEGMENTAL),
    "normalize_length_scores": _SEGMENTAL,
    **dict.fromkeys(("mask_based_gevbeamforming", "mask_based_mvdrbeamforming"), _BEAMFORMING),
    "parametric_wiener_filter": _BEAMFORMING,
    **dict.fromkeys(("hmm_factorization", "gauss_weighting", "addonehot", "name_axis", "sampling"), _NOT_BUILT_IN),
    **dict.fromkeys(("sampled_logits", "self_attention_share_kv", "reverse_sequence"), _NOT_BUILT_IN),
    "fast_bw_factored": NEEDS_RASR,
    "neural_transducer": "use the full-sum loss 'transducer'",
}
