"""RETURNN's settings that do nothing here: those that cannot matter, and those that are refused."""

from __future__ import annotations

import fnmatch
import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from rnnframe.errors import ConfigError

IGNORED_BY_REASON = {
    "Left over from the Theano backend.": ("update_on_device", "multiprocessing", "truncation"),
    "Without effect in RETURNN too.": (
        "ctc_prior_file",
        "exclude",
        "init_train_epoch_posthook",
        "share_batches",
        "update_batch_size",
        "decouple_constraints_factor",
    ),
    "TensorFlow is the only backend.": ("use_tensorflow",),
    "There is no session to configure.": (
        "tf_session_opts",
        "patch_atfork",
        "flat_net_construction",
        "tf_run_options",
        "wrap_tf_session",
        "check_unsupported_device",
        "optimizer_use_locking",
    ),
    "No further process is started.": (
        "EnableAutoNumpySharedMemPickling",
        "propagate_behavior_version_to_subprocs",
        "restart_after_num_net_reinit",
        "use_train_proc_manager",
    ),
    "A result never depends on padding, and a sequence may be empty.": (
        "conv_pad_seq_len_to_power",
        "enforce_min_len1",
    ),
    "Training on a CPU is always repeatable, and the optimizer's state is always saved.": (
        "deterministic_train",
        "debug_save_updater_vars",
    ),
    "Checks and debugging aids; `eager` lets a debugger step through the layers.": (
        "check_learning_rates",
        "debug_print_layer_output",
        "debug_rec_layer",
        "debug_runtime_sanity_checks",
        "debug_shell_in_runner",
        "debug_shell_in_runner_step",
        "ipython",
    ),
    "The operating system caches what is read.": ("cache_size",),
    "A task opens only the datasets that it needs.": ("need_data",),
    "Training resumes at the batch where it stopped.": ("start_batch",),
    "A non-finite loss is always traced to its layer.": (
        "debug_add_check_numerics_on_output",
        "debug_add_check_numerics_ops",
    ),
    "`rnnframe shapes` shows the shapes.": (
        "debug_print_layer_output_template",
        "debug_print_layer_output_shape",
    ),
    "Only changes what is logged; see `log_verbosity`, `tf_log_dir` and `profile`.": (
        "log_batch_size",
        "tf_log_memory_usage",
        "debug_grad_summaries",
        "store_metadata_mod_step",
        "debug_objective_loss_summaries",
        "debug_unnormalized_loss_summaries",
        "log_format",
        "log_grad_norm",
        "store_tf_profile",
        "use_lovely_tensors",
        "watch_memory",
    ),
    "Read only with RASR.": ("sprint_interface_dataset_opts", "sprint_trainer_exec_path"),
    "Read only with `use_horovod`.": (
        "horovod_avg_grad",
        "horovod_dataset_distribution",
        "horovod_param_sync_step",
        "horovod_param_sync_time_diff",
        "horovod_reduce_type",
        "horovod_scale_lr",
    ),
    "Read only with `eval_output_file_per_seq`.": ("loss_name", "output_per_seq_file_format", "output_per_seq_format"),
    "Read only with `use_dummy_datasets`.": ("dummy_dataset_num_seqs", "train_dummy_dataset_num_seqs"),
    "Read only with `train_in_eval`.": ("eval_learning_rate",),
    "Read only with `seq_drop`.": ("seq_drop_freq",),
    "Read only by tasks that rnnframe does not have.": (
        "hyper_param_tuning",
        "analyze_dataset",
        "data_key",
        "sil_label_idx",
        "statistics",
        "statistics_dtype",
        "statistics_save_prefix",
        "web_server_port",
    ),
    "Read only for a model in Python code, which is refused.": (
        "eval_batch_size",
        "forward_step",
        "model_outputs",
        "onnx_export",
        "packed_batch_size",
        "stop_for_resubmission_*",
        "tf_amp",
        "tf_cudnn_autotune",
        "tf_data_provider_capacity",
        "tf_jit",
        "tf_profile_step",
        "tf_profiler_logdir",
        "tf_static_shapes",
        "train_step",
        "torch_*",
        "PYTORCH_CUDA_ALLOC_CONF",
    ),
}
IGNORED_SETTINGS = {name: reason for reason, names in IGNORED_BY_REASON.items() for name in names}

ALL_TASKS = ("train", "eval", "forward", "search")
WITH_LOSSES = ("train", "eval")


class Refusal(NamedTuple):
    advice: str
    tasks: tuple[str, ...] = ("train",)
    """The tasks whose result the setting would change. The others run, and only warn."""
    inactive: tuple[Any, ...] = (False,)
    """The values at which it changes nothing. None and empty values never do."""
    takes_function: bool = False
    """If not, a function of that name is the config's own."""

    def applies_to(self, value: Any) -> bool:
        if isinstance(value, str | Mapping | list | tuple) and not value:
            return False
        is_plain = isinstance(value, numbers.Number | str | Mapping | list | tuple)
        return value not in self.inactive if is_plain else callable(value) and self.takes_function


def _callback(advice: str, tasks: tuple[str, ...] = ("train",)) -> Refusal:
    return Refusal(advice, tasks, takes_function=True)


REFUSED_SETTINGS: dict[str, Refusal] = {
    # The network and its inputs.
    "backend": Refusal(
        "networks are net dicts, run on TensorFlow", ALL_TASKS, ("tensorflow", "tensorflow-net-dict", False)
    ),
    "get_model": _callback("networks are net dicts, given as `network` or by `get_network`", ALL_TASKS),
    "window": Refusal("use a `window` layer", ALL_TASKS, (0, 1)),
    "context_window": Refusal("use a `pad` layer", ALL_TASKS, (0, 1)),
    "default_input": Refusal('name the key in the layers, as in "data:KEY"', ALL_TASKS, ("data",)),
    "inf_value": Refusal("masked entries never reach a result, whatever their value", ALL_TASKS, (math.inf,)),
    "search_train_network_layers": Refusal('refer to the layers as "extra.search:NAME"', WITH_LOSSES),
    "tf_native_ctc_zero_infinity": Refusal(
        "give the loss `ctc` the `ctc_opts` {'ignore_longer_outputs_than_inputs': True}", WITH_LOSSES
    ),
    "startup_callback": _callback("call the function at the end of the config", ALL_TASKS),
    "init_new_network_callback": _callback("`get_network` is called for each epoch", ALL_TASKS),
    # The training data.
    "chunking_variance": Refusal("chunks have one size; `#config` can change it from epoch to epoch"),
    "dataset_random_seed_offset": Refusal("give the dataset its `random_seed_offset`"),
    "inc_seq_length": Refusal("let `get_network` give each epoch a `#config` with its `max_seq_length`"),
    "max_pad_size": Refusal('order by length, as with `batching = "laplace:100"`', inactive=(math.inf, sys.maxsize)),
    "on_size_limit": Refusal("`max_seq_length` drops long sequences, and `chunking` cuts them"),
    "seq_drop": Refusal("use the dataset's `partition_epoch`"),
    "shuffle_frames_of_nseqs": Refusal('use `chunking` with `batching = "random"`'),
    "dataset_pipeline": _callback("write a dataset class, or use the audio option `pre_process`"),
    "use_dummy_datasets": Refusal("`++task check` needs no data", ALL_TASKS),
    # Training.
    "use_horovod": Refusal("several workers are set up from TF_CONFIG or Slurm, with no setting"),
    "distributed_tf": Refusal("several workers are set up from TF_CONFIG or Slurm, with no setting"),
    "dry_run": Refusal("use `++task check`, or leave `model` unset"),
    "maximize_grad_norm": Refusal("it needs second derivatives"),
    "gradient_clip_avg_norm": Refusal("use `gradient_clip_norm`"),
    "grad_norm_to_clip_to_zero": Refusal("use `gradient_clip_global_norm`"),
    "global_norm_tag": Refusal("the global norm is that of all parameters"),
    "gradient_clip_global_norm_tag": Refusal("the global norm is that of all parameters"),
    "extra_updates": _callback("parameters change only by the optimizer"),
    "reset_updater_vars_mod_step": Refusal("the optimizer starts afresh only when the parameters change"),
    "reinit_network_each_epoch": Refusal("`get_network` can give each epoch its network"),
    "use_last_best_model": Refusal("restart from the best epoch with `load_epoch`"),
    "pretrain_greedy": Refusal("let a `construction_algo` set `trainable` on the layers", inactive=(True,)),
    "pretrain_copy_output_layer": Refusal("use `pretrain_copy_param_mode`", inactive=("ifpossible",)),
    # Scoring and forwarding.
    "train_in_eval": Refusal("scoring never changes the weights", WITH_LOSSES),
    "eval_use_train_flag": Refusal("scoring runs without dropout and noise", WITH_LOSSES),
    "eval_output_file_per_seq": Refusal("let the task `forward` write a `loss` layer", ("eval",)),
    "combine_labels": Refusal("sum the classes in a layer", ("forward",)),
    "forward_callback": _callback("`Model.forward` gives the outputs to your own code", ("forward",)),
    "allow_skipping_seqs_in_forward": Refusal(
        "every sequence is written; choose some with the dataset's `seq_list_filter_file`", ("forward",)
    ),
}


def switched_on(variables: Mapping[str, Any]) -> list[str]:
    """The refused settings that have a value at which they would change a result."""
    names = [name for name, refusal in REFUSED_SETTINGS.items() if refusal.applies_to(variables.get(name))]
    has_net_dict = variables.get("network") or variables.get("get_network")  # Then `get_model` may be a helper.
    return [name for name in names if name != "get_model" or not has_net_dict]


def refuse_unsupported(variables: Mapping[str, Any], task: str | None = None) -> None:
    """Refuse what would change the result of `task`. Without a task, or for `check`, that of any task."""
    for name in switched_on(variables):
        if task not in ALL_TASKS or task in REFUSED_SETTINGS[name].tasks:
            raise ConfigError(unsupported(name))


def unsupported(name: str) -> str:
    return f"setting {name!r} is not supported: {REFUSED_SETTINGS[name].advice}"


def is_known(name: str) -> bool:
    """Whether the name is on one of the two lists."""
    return name in REFUSED_SETTINGS or any(fnmatch.fnmatchcase(name, pattern) for pattern in IGNORED_SETTINGS)
