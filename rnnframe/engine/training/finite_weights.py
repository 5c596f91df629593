"""Keeps weights that the last update has spoilt from being saved. Only the next step's loss would show them."""

from __future__ import annotations

import numpy as np

from rnnframe.engine.checkpoints.training_state import Progress
from rnnframe.engine.training.learner import Diverged, Learner


def check_finite_weights(learner: Learner, progress: Progress) -> None:
    for name, variable in learner.weights.items():
        if np.isfinite(value := variable.numpy()).all():
            continue
        # A parameter may hold infinities on purpose, as a mask does.
        param = learner.params[name]
        is_meant = value == (param.initial_value(learner.settings.random_seed) if param.trainable else -np.inf)
        if not np.all(np.isfinite(value) | is_meant):
            raise Diverged(
                f"the parameter {name!r} is not finite after step {progress.steps} of epoch {progress.epoch}, so the "
                "weights are not saved. Lower the learning rate, or clip the gradient"
            )
