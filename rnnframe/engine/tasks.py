"""From a config that has run to the work that it asks for."""

from __future__ import annotations

import importlib
import logging

from rnnframe.engine.devices import Cluster
from rnnframe.engine.experiment import MODES, ConfigVariables, Experiment
from rnnframe.engine.feedback import logging_to
from rnnframe.engine.old_settings import IGNORED_SETTINGS, refuse_unsupported
from rnnframe.engine.settings import Settings
from rnnframe.errors import ConfigError, nearest, unknown

MODULES = {"train": "training", "eval": "scoring", "forward": "forwarding", "search": "search", "check": "check"}

log = logging.getLogger(__name__)


def run_task(config: ConfigVariables) -> None:
    experiment = Experiment(config)
    settings, cluster = experiment.settings, Cluster.from_environment()
    if settings.task not in MODES:
        raise ConfigError(unknown("task", settings.task, MODES))
    refuse_unsupported(config.typed_dict)
    with logging_to(settings, cluster.is_chief):
        _warn_of_misspellings(config)
        importlib.import_module(f"rnnframe.engine.{MODULES[settings.task]}").run(experiment, cluster)


def _warn_of_misspellings(config: ConfigVariables) -> None:
    for name in sorted(config.unused_variables() - Settings.spellings().keys() - IGNORED_SETTINGS.keys()):
        if match := nearest(name, Settings.spellings(), cutoff=0.85):
            log.warning("%r is not a setting, and the config does not use it. Did you mean %r?", name, match)
        elif name in config.overrides:
            log.warning("++%s is not a setting, and the config does not use it", name)
