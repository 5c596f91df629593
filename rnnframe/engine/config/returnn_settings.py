"""RETURNN's settings that do nothing here: those that cannot matter, and those that are refused."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.errors import ConfigError

IGNORED_BY_REASON = {
    "Left over from the Theano backend.": ("update_on_device", "multiprocessing", "truncation"),
    "TensorFlow is the only backend.": ("use_tensorflow",),
    "There is no session to configure.": ("tf_session_opts", "patch_atfork", "flat_net_construction"),
    "The operating system caches what is read.": ("cache_size",),
    "A task opens only the datasets that it needs.": ("need_data",),
    "Training resumes at the batch where it stopped.": ("start_batch",),
    "A non-finite loss is always traced to its layer.": (
        "debug_add_check_numerics_on_output",
        "debug_add_check_numerics_ops",
    ),
    "`tools/dump_layer_shapes.py` shows the shapes.": (
        "debug_print_layer_output_template",
        "debug_print_layer_output_shape",
    ),
    "Only changes what is logged; see `log_verbosity`, `tf_log_dir` and `profile`.": (
        "log_batch_size",
        "tf_log_memory_usage",
        "debug_grad_summaries",
        "store_metadata_mod_step",
    ),
    "Read only when RASR starts the process.": ("sprint_interface_dataset_opts",),
    "Read only with `use_horovod`.": (
        "horovod_dataset_distribution",
        "horovod_param_sync_time_diff",
        "horovod_reduce_type",
        "horovod_scale_lr",
    ),
    "Read only by the task of that name.": ("hyper_param_tuning",),
}
IGNORED_SETTINGS = {name: reason for reason, names in IGNORED_BY_REASON.items() for name in names}

# Each setting has the value at which it is inactive and therefore accepted. None, False and 0 are accepted too.
REFUSED_SETTINGS: dict[str, tuple[Any, str]] = {
    "window": (1, "use a `window` layer"),
    "context_window": (1, "use a `pad` layer"),
    "use_horovod": (None, "several workers are set up from TF_CONFIG or Slurm, with no setting"),
    "decouple_constraints": (None, 'use the optimizer "adamw"'),
    "maximize_grad_norm": (None, "it needs second derivatives"),
    "use_last_best_model": (None, "restart from the best epoch with `load_epoch`"),
    "search_train_network_layers": (None, 'refer to the layers as "extra.search:NAME"'),
    "gradient_clip_avg_norm": (None, "use `gradient_clip_norm`"),
    "grad_norm_to_clip_to_zero": (None, "use `gradient_clip_global_norm`"),
    "backend": ("tensorflow", "networks are net dicts, run on TensorFlow"),
}


def refuse_unsupported(variables: Mapping[str, Any]) -> None:
    for name, (harmless, way_round) in REFUSED_SETTINGS.items():
        value = variables.get(name)
        if isinstance(value, int | float | str | Mapping | list | tuple) and value and value != harmless:
            raise ConfigError(f"setting {name!r} is not supported: {way_round}")
