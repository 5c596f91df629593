"""The top-level variables of a config that the engine reads. `docs/settings.md` is generated from here."""

from __future__ import annotations

import ast
import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from rnnframe.datasets import Batching
from rnnframe.engine.config.returnn_settings import IGNORED_SETTINGS, REFUSED_SETTINGS, refuse_unsupported
from rnnframe.errors import ConfigError
from rnnframe.metrics.error_rates import Metric
from rnnframe.network import NetworkSettings
from rnnframe.options import Configurable, Option, option

Function = Callable[..., Any]
CopyMode = Literal["ifpossible", "subset", "reset"]
DATASET_SETTINGS = ("train", "dev", "eval", "search_data", "forward_data")
STANDARD_INPUT = "-"
OPTIMIZER_FLAGS = ("adam", "nadam", "adadelta", "adagrad", "rmsprop")


class TaskSettings(Configurable):
    task: str = option(
        "train", "`train`, `eval`, `forward`, `search`, `score`, `check`, `compute_priors` or `initialize_model`."
    )
    device: Literal["cpu", "gpu", "cuda"] | None = option(None, "By default every GPU, or the CPU if there is none.")
    train: Any = option(None, "The training dataset.")
    dev: Any = option(None, "The dataset that is scored after each epoch and steers the learning rate.")
    eval: Any = option(None, "One more dataset to score, and what `forward` and `search` read by default.")
    eval_datasets: Mapping[str, Any] | None = option(None, "Further datasets to score, by name.")


class ModelSettings(Configurable):
    pretrained: Any = option(None, "A model to [start from](fine-tuning.md): what `Model.load` takes, or a `Model`.")
    new_labels: Sequence[str] | Mapping[str, Sequence[str]] | None = option(
        None, "[Labels that its vocabulary gains](fine-tuning.md#new-labels): the target's, or by data key."
    )
    network: Mapping[str, Any] | None = option(None, "The net dict.")
    get_network: Function | None = option(None, "`get_network(epoch, **kwargs)` gives each epoch's net dict.")
    extern_data: Mapping[str, Any] | None = option(None, "What each data key holds. By default the dataset says.")
    num_inputs: int | None = option(None, "Old form of `extern_data`: the size of `data`.", minimum=0)
    num_outputs: int | Mapping[str, Any] | None = option(
        None, "Old form of `extern_data`: `[size, rank]` by key, where rank 1 means labels."
    )
    sparse_input: bool = option(False, "Whether `num_inputs` counts labels.")
    pretrain: Literal["default"] | Mapping[str, Any] | None = option(None, "Grow the network in stages.")
    pretrain_construction_algo: str | Function | None = option(None, "Default for that key of `pretrain`.")
    pretrain_repetitions: Any = option(None, "Default for that key of `pretrain`.")
    pretrain_copy_param_mode: CopyMode | None = option(None, "Default for that key of `pretrain`.")


class CheckpointSettings(Configurable):
    model: str | None = option(None, "Checkpoints are `<model>.<epoch>`. Without it nothing is saved.")
    load: str | None = option(None, "The checkpoint to use. Training starts from it unless `model` has a newer one.")
    load_epoch: int | Literal["best"] | None = option(
        None,
        'The epoch that tasks other than training use: by default the last. `"best"` goes by the watched score.',
        aliases=("epoch",),
        minimum=0,
    )
    averaged_epochs: int = option(
        1, "Those tasks use the mean of so many checkpoints: the best ones, or those up to `load_epoch`.", minimum=1
    )
    start_epoch: int | Literal["auto"] = option("auto", "The epoch at which training starts.", minimum=1)
    import_model_train_epoch1: str | None = option(None, "A checkpoint that gives the weights before epoch 1.")
    preload_from_files: Mapping[str, Mapping[str, Any]] | None = option(None, "Checkpoints for parts of the network.")
    load_ignore_missing_vars: bool = option(False, "Parameters that a checkpoint lacks keep their initial values.")
    allow_random_model_init: bool = option(
        False, "Without any checkpoint, other tasks than training use initial weights."
    )
    save_interval: int = option(1, "Write a checkpoint every so many epochs, and after the last.", minimum=1)
    save_interval_seconds: float = option(300.0, "Save the training state this often within an epoch.", minimum=0)
    save_epoch1_initial_model: bool = option(False, "Write the initial weights as epoch 0.")
    cleanup_old_models: bool | Mapping[str, Any] | tuple[Mapping[str, Any]] = option(
        False, "Delete checkpoints that are neither recent nor among the best."
    )


class OptimizerSettings(Configurable):
    optimizer: Any = option(None, 'A name, or a dict with a `class` and its options. By default `"sgd"`.')
    adam: bool = option(False, "Old form of `optimizer`.")
    nadam: bool = option(False, "Old form of `optimizer`.")
    adadelta: bool = option(False, "Old form of `optimizer`.")
    adagrad: bool = option(False, "Old form of `optimizer`.")
    rmsprop: bool = option(False, "Old form of `optimizer`.")
    momentum: float = option(0.0, "Old form of `optimizer`: SGD with this momentum.", minimum=0)
    optimizer_epsilon: float | None = option(None, "The `epsilon` of an optimizer that names none.", minimum=0)
    accum_grad_multiple_step: int = option(1, "Update with the summed gradients of so many steps.", minimum=0)
    gradient_nan_inf_filter: bool = option(False, "Replace non-finite entries of the gradient by 0.")
    gradient_noise: float = option(0.0, "The deviation of truncated normal noise added to it.", minimum=0)
    gradient_clip: float = option(0.0, "Then limit each entry to this magnitude. 0 is no limit.", minimum=0)
    gradient_clip_norm: float = option(0.0, "Then limit the norm of each parameter's gradient.", minimum=0)
    gradient_clip_global_norm: float = option(0.0, "Then limit the norm of the whole gradient.", minimum=0)
    stop_on_nonfinite_train_score: bool = option(True, "If False, a step with a non-finite loss is skipped.")


class ScheduleSettings(Configurable):
    num_epochs: int = option(5, "The last epoch.", minimum=0)
    early_stopping: int | None = option(None, "Stop after so many epochs without a better score.", minimum=1)
    dev_metrics: Metric | Sequence[Metric] = option(
        (), "What to [measure by decoding](scoring.md#validation-by-decoding) `dev`. A watched one need not be listed."
    )
    dev_metrics_interval: int = option(1, "Decode every so many epochs, and after the last.", minimum=1)
    dev_search_options: Mapping[str, Any] | None = option(None, "Changes to `search_options` for that decoding.")
    learning_rate: float = option(1.0, "The initial learning rate.", minimum=0)
    learning_rates: Sequence[float] | Mapping[int, float] | None = option(
        None, "Fixed rates, from epoch 1 or by epoch."
    )
    pretrain_learning_rate: float | None = option(None, "The rate in pretraining; by default `learning_rate`.")
    use_learning_rate_control_always: bool = option(False, "Let the control act in pretraining too.")
    min_learning_rate: float = option(0.0, "The control goes no lower.", minimum=0)
    learning_rate_file: str | None = option(None, "Each epoch's rate and scores. By default `<model>.scores`.")
    learning_rate_control: Literal[
        "constant", "newbob", "newbob_rel", "newbob_relative", "newbob_abs", "newbob_multi_epoch"
    ] = option("constant", "How the rate follows the score.")
    learning_rate_control_error_measure: str | Sequence[str] | None = option(
        None, "The score to watch, such as `dev_error_output` or `dev_wer`. Of a list, the first that exists."
    )
    learning_rate_control_min_num_epochs_per_new_lr: int = option(0, "Keep a rate for this many epochs.", minimum=0)
    learning_rate_control_relative_error_relative_lr: bool = option(
        False, "Divide a relative change by the share of `learning_rate` that is left."
    )
    newbob_learning_rate_decay: float = option(
        0.5, "The factor when progress stalls.", aliases=("learning_rate_decay",), minimum=0
    )
    newbob_learning_rate_growth: float = option(
        1.0, "The factor otherwise.", aliases=("learning_rate_growth",), minimum=0
    )
    newbob_relative_error_threshold: float = option(-0.01, "Progress stalls when the relative change is above this.")
    newbob_relative_error_grow_threshold: float | None = option(
        None, "Under `newbob_multi_epoch`, the rate grows only when that change is below this."
    )
    newbob_relative_error_div_by_old: bool = option(False, "Relate a change to the old score, not the new one.")
    newbob_error_threshold: float = option(-0.01, "The same for the plain change, under `newbob_abs`.")
    newbob_multi_num_epochs: int = option(5, "`newbob_multi_epoch` averages so many changes.", minimum=1)
    newbob_multi_update_interval: int | None = option(
        None, "It acts every so many epochs; by default `newbob_multi_num_epochs`.", minimum=1
    )
    learning_rate_warmup_steps: int = option(0, "The rate rises linearly over the first steps.", minimum=0)
    learning_rate_step_decay: Literal["inverse_sqrt", "linear", "cosine"] | None = option(
        None, "How it falls afterwards. `linear` and `cosine` reach 0 at the end of `num_epochs`."
    )
    dynamic_learning_rate: Function | None = option(
        None, "Gives each step's rate from the keywords `global_train_step`, `learning_rate` and `epoch`."
    )


class OutputSettings(Configurable):
    search_data: Any = option(
        None, 'The dataset to decode, or a dict of several; `"-"` is standard input. By default `eval`, or else `"-"`.'
    )
    search_output_layer: str | Sequence[str] = option("output", "The layer to write. Format `txt` takes only one.")
    search_output_file: str | None = option(None, "By default hypotheses go to standard output.")
    search_output_file_format: Literal["txt", "py", "jsonl"] = option("txt", "See [Search](training.md#search).")
    search_merge_subwords: bool = option(False, "Write plain text instead of labels.")
    search_do_eval: bool = option(True, "Score the hypotheses, if the dataset has references.")
    search_options: Mapping[str, Any] | None = option(None, "The [search options](search.md#options), by name.")
    pause_margin_seconds: float = option(
        0.15, "How much of a pause the pieces of a [long recording](long-recordings.md) keep.", minimum=0, maximum=10
    )
    forward_data: Any = option(None, "The dataset to forward. By default `eval`.")
    forward_output_layer: str = option("output", "The layer to write.")
    forward_use_search: bool = option(False, "Run the network as a search does, so that a `choice` chooses its labels.")
    forward_batch_size: int | None = option(None, "`batch_size` while forwarding.", minimum=0)
    output_file: str | None = option(None, "The HDF file that `forward` writes, or the text file of `compute_priors`.")
    forward_override_hdf_output: bool = option(False, "Whether an existing `output_file` may be replaced.")
    eval_output_file: str | None = option(None, "A JSON file for the scores of `eval`, or the error rates of `search`.")
    calculate_exp_loss: bool = option(
        False, "Also report e to the power of each score: for `ce` the perplexity, without label smoothing."
    )


class LoggingSettings(Configurable):
    log: Any = option(None, "A file, or a list of files, to which the log is appended.")
    log_verbosity: int | Sequence[int] = option(3, "0 and 1: errors. 2: warnings. 3: progress. 5: every step.")
    tf_log_dir: str | None = option(None, "A folder for TensorBoard events.")
    profile: bool = option(False, "Report where the time goes, and write a trace for TensorBoard.")


GROUPS: dict[str, type[Configurable]] = {
    "The task and its data": TaskSettings,
    "The model": ModelSettings,
    "How it computes": NetworkSettings,
    "Batches": Batching,
    "The optimizer": OptimizerSettings,
    "Epochs and the learning rate": ScheduleSettings,
    "Checkpoints": CheckpointSettings,
    "Search, forward and eval": OutputSettings,
    "Logging": LoggingSettings,
}


class Settings(
    LoggingSettings,
    OutputSettings,
    CheckpointSettings,
    ScheduleSettings,
    OptimizerSettings,
    Batching,
    NetworkSettings,
    ModelSettings,
    TaskSettings,
):
    """All settings."""

    option_noun = "setting"
    ignored_options = IGNORED_SETTINGS

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        refuse_unsupported(given or {})
        given = {key: value for key, value in (given or {}).items() if key not in REFUSED_SETTINGS}
        self.given = {key: os.fspath(value) if _is_path(value) else value for key, value in given.items()}
        version = self.options()["behavior_version"].checked(self.given.get("behavior_version") or 0, self.option_noun)
        # Configs switch a setting off with None, whatever its type.
        super().__init__({key: value for key, value in self.given.items() if value is not None}, version)

    @classmethod
    def among(cls, variables: Mapping[str, Any], typed: Mapping[str, Any]) -> Settings:
        """The settings among a config's variables.

        `typed` holds the overrides as they were typed on the command line.
        """
        spellings = cls.spellings()
        given = {key: value for key, value in variables.items() if key in spellings}
        if "load" in typed:  # A checkpoint on the command line overrides the epoch that the file chooses.
            given = {key: value for key, value in given.items() if key in typed or spellings[key].name != "load_epoch"}
        for key, text in typed.items():
            if key in given:
                for alias in (spellings[key].name, *spellings[key].aliases):
                    if alias not in typed:
                        given.pop(alias, None)
                given[key] = best_reading(spellings[key], given[key], text)
        return cls(given)

    def changed(self, changes: Mapping[str, Any]) -> Settings:
        """A copy with those of `changes` that are settings."""
        return Settings(self.given | {key: value for key, value in changes.items() if key in self.spellings()})

    @property
    def test_sets(self) -> Mapping[str, Any] | None:
        """`search_data`, if it holds several datasets by name."""
        given = self.search_data
        return given if isinstance(given, Mapping) and given and "class" not in given else None

    def values(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}


def _is_path(value: Any) -> bool:
    return isinstance(value, os.PathLike)


def best_reading(declared: Option, value: Any, text: Any) -> Any:
    """An override in the type that its setting takes: `++model 7` names a file, and `++start_epoch 7` a number."""
    if value is None or not isinstance(text, str) or text.startswith("config:"):
        return value
    readings, literal = [value, text], value
    with contextlib.suppress(SyntaxError, ValueError):
        literal = ast.literal_eval(text)
        if literal is None:
            return None
        readings.insert(0 if isinstance(literal, list | tuple | dict) else len(readings), literal)
    for reading in readings:
        with contextlib.suppress(ConfigError):
            return declared.checked(reading)
    return literal
