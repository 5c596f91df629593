"""From a config that has run to the work that it asks for."""

from __future__ import annotations

import contextlib
import logging
import sys

from rnnframe.engine.config.returnn_settings import is_known, refuse_unsupported, switched_on, unsupported
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.decoding.guided_search import configured_options, overridden_options
from rnnframe.engine.devices.cpu import want_onednn_for
from rnnframe.engine.devices.strategy import Cluster
from rnnframe.engine.experiment import MODES, ConfigVariables, Experiment
from rnnframe.engine.logging import log_files, logging_to
from rnnframe.engine.output_guard import claim_beside_model, protect_inputs
from rnnframe.engine.tasks import check, evaluate, forward, initialize, priors, score, search
from rnnframe.engine.training import trainer
from rnnframe.errors import ConfigError, UserError, nearest, unknown
from rnnframe.search.options import SearchOptions
from rnnframe.storage.guard import guarded

TASKS = {
    "train": trainer.run,
    "eval": evaluate.run,
    "forward": forward.run,
    "search": search.run,
    "score": score.run,
    "check": check.run,
    "compute_priors": priors.run,
    "initialize_model": initialize.run,
}
LIKE_TASK = {"score": "search", "compute_priors": "forward", "initialize_model": "search"}
"""For these tasks, the same settings matter as for another."""

log = logging.getLogger(__name__)


@guarded()
def run_task(config: ConfigVariables) -> None:
    experiment = Experiment(config)
    settings, cluster = experiment.settings, Cluster.from_environment()
    if settings.task not in MODES:
        raise ConfigError(unknown("task", settings.task, MODES))
    refuse_unsupported(config.typed_dict, LIKE_TASK.get(settings.task, settings.task))
    SearchOptions(settings.search_options)  # A mistake there must not wait for the end of training.
    if settings.task in ("search", "score"):
        configured_options(experiment, settings)
    protect_inputs(experiment)
    for name in log_files(settings):
        claim_beside_model(settings, "'log'", name)
    with logging_to(settings, cluster.is_chief):
        warn_of_unread_variables(experiment, settings.task)
        if "tensorflow" not in sys.modules:
            _choose_kernels(experiment)
        TASKS[settings.task](experiment, cluster)


def _choose_kernels(experiment: Experiment) -> None:
    with contextlib.suppress(UserError):  # The task will raise the same error, in its proper order.
        shapes = [param.shape for param in experiment.final_plan().params.values()]
        settings = experiment.settings
        want_onednn_for(shapes, bool(settings.mixed_precision) or settings.inference_precision == "bfloat16")


def warn_of_unread_variables(experiment: Experiment, task: str) -> None:
    """Name the settings that another task would refuse, and the variables that may be misspelt settings."""
    config = experiment.config
    for name in switched_on(config.typed_dict):
        log.warning("%s. The task %r does not need it", unsupported(name), task)
    for name, reason in experiment.shadowed_settings.items():
        if config.typed_dict.get(name) is not False:
            log.warning("%r is taken for a variable of the config's own, and not for the setting: %s", name, reason)
    searches = task in ("search", "score", "check") or (task == "forward" and experiment.settings.forward_use_search)
    search_options = set(overridden_options(config) if searches else ())
    unused = config.unused_variables() - search_options - Settings.spellings().keys()
    for name in sorted(name for name in unused if not is_known(name)):
        if match := nearest(name, Settings.spellings(), cutoff=0.85):
            log.warning("%r is not a setting, and the config does not use it. Did you mean %r?", name, match)
        elif name in config.overrides:
            log.warning("++%s is not a setting, and the config does not use it", name)
