"""The task `train`: epoch after epoch, in such a way that a run which is killed at any moment can go on."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from rnnframe.datasets import Batching, BatchPlan, Dataset, plan_batches
from rnnframe.datasets.batching.ordering import Ordering
from rnnframe.engine.batch_shapes import BatchShapes
from rnnframe.engine.checkpoints.abandoned import abandon_from
from rnnframe.engine.checkpoints.cleanup import Cleanup
from rnnframe.engine.checkpoints.history import META, EpochRecord, history_path, write_history
from rnnframe.engine.checkpoints.weights import carried_over, completed, preloads
from rnnframe.engine.config.returnn_settings import refuse_unsupported
from rnnframe.engine.config.settings import ScheduleSettings, TaskSettings
from rnnframe.engine.devices.strategy import Cluster, Devices
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.input_pipeline import counted, report_dropped, shards
from rnnframe.engine.logging import duration, listed
from rnnframe.engine.output_guard import check_training_outputs, claim_checkpoints, protect_inputs
from rnnframe.engine.progress import ProgressMeter
from rnnframe.engine.stage import TrainingStage, same
from rnnframe.engine.training import early_stopping
from rnnframe.engine.training.events import Events
from rnnframe.engine.training.finite_weights import check_finite_weights
from rnnframe.engine.training.first_weights import first_weights, fit_weights
from rnnframe.engine.training.learner import Diverged, Learner, training_plans
from rnnframe.engine.training.learning_rate import StepRate, epoch_rate
from rnnframe.engine.training.locking import locked
from rnnframe.engine.training.moving_average import holds_average
from rnnframe.engine.training.optimizers import update_rule
from rnnframe.engine.training.profiling import Profile
from rnnframe.engine.training.resuming import Start, find_start
from rnnframe.engine.training.saving import Saver
from rnnframe.engine.training.scoring import score
from rnnframe.engine.training.setup_record import SetupRecorder, changes_adapters
from rnnframe.engine.training.signals import StopRequest
from rnnframe.engine.training.validation import Validation, is_due, planned_search, wanted_metrics
from rnnframe.errors import ConfigError
from rnnframe.network.lora import fitted_to
from rnnframe.storage.guard import MODEL, guarded, reading_as

STEPS_BETWEEN_EVENTS = 100

log = logging.getLogger(__name__)


@guarded()
def run(experiment: Experiment, cluster: Cluster) -> None:
    with opened_trainer(experiment, cluster) as trainer:
        trainer.run()


@contextlib.contextmanager
def opened_trainer(experiment: Experiment, cluster: Cluster, unsaved: Start | None = None) -> Iterator[Trainer]:
    """A trainer that holds its model's lock. It starts from `unsaved`, unless the settings name stored weights."""
    settings = experiment.settings
    final_key = checked_for_training(experiment)
    protect_inputs(experiment)
    check_training_outputs(settings)
    if not settings.model and not unsaved:
        log.warning("'model' is not set, so no weights are saved")
    elif settings.model and not os.path.basename(settings.model):
        log.warning("'model' is the start of each file's name, so files such as %s.001 will be hidden", settings.model)
    with locked(settings.model) if settings.model and cluster.is_chief else contextlib.nullcontext():
        trainer = Trainer(experiment, cluster, final_key, unsaved)
        with trainer.stop:
            yield trainer


def checked_for_training(experiment: Experiment) -> str:
    """Check the config before any data is read. Returns the key of the monitored score."""
    refuse_unsupported(experiment.config.typed_dict, "train")
    stage = experiment.final_stage()
    key = early_stopping.key_to_monitor(stage)
    Ordering.parse(stage.settings.batching or "default")
    Cleanup.of(stage.settings)
    preloads(stage.settings)
    update_rule(stage.settings)
    if wanted_metrics(stage):
        planned_search(experiment, stage)
    return key


class Trainer:
    """One run. Each epoch is trained, saved in the state, and only then written as a checkpoint and scored."""

    def __init__(self, experiment: Experiment, cluster: Cluster, final_key: str, unsaved: Start | None = None) -> None:
        self.experiment, self.final_key, self.stop = experiment, final_key, StopRequest()
        self.devices = Devices(experiment.settings, cluster)
        with reading_as(MODEL):
            start = find_start(experiment.settings)
        if unsaved and not start.origin:
            start = dataclasses.replace(unsaved, history=start.history | unsaved.history)
        self.progress, self.history = start.progress, start.history
        self._resumes_state = start.optimizer is not None
        self._check_that_workers_agree()
        self.stage = experiment.stage(self.progress.epoch)
        for name, spec in self.stage.datasets_of_training().items():
            self._check_dataset(name, spec)
        has_relabelled = fit_weights(start, experiment, self.stage)
        self.learner = self._first_learner(start)
        self._validation = self._new_validation()
        self._fitted: tuple[Any, BatchShapes] | None = None
        self._recorder, keys = SetupRecorder(experiment), self.learner.plan.inputs
        self._recorder.warn_of_changes(start.setup, start.origin, self.stage, keys)
        self._checkpoint_may_differ = (
            has_relabelled
            or holds_average(start.optimizer or {}) != holds_average(self.learner.optimizer_state)
            or bool(start.setup and changes_adapters(start.setup, self._recorder.setup(self.stage, keys)))
        )
        """Whether this run would store other weights for the epoch that an earlier run has trained."""
        settings = experiment.settings
        model = settings.model if cluster.is_chief else None
        self._saver = Saver(model, start.origin, experiment.base) if model else None
        claim_checkpoints(settings, self.progress.last_trained_epoch + 1)
        self.events = Events(settings.tf_log_dir) if settings.tf_log_dir and cluster.is_chief else None
        self.profile = Profile(settings, is_alone=cluster.workers == 1)
        self._saved_at = time.monotonic()

    def run(self) -> None:
        settings, progress = self.experiment.settings, self.progress
        self._announce()
        if saver := self._saver:
            self.experiment.model_files.store(saver.model)
            if self._resumes_state:
                abandon_from(saver.model, progress.last_trained_epoch + 1)
            if settings.save_epoch1_initial_model and not (progress.last_trained_epoch or progress.steps):
                saver.save_checkpoint(0, self.stage, self.learner, progress.global_step)
        if progress.last_trained_epoch >= settings.num_epochs:
            log.info("all %s are trained; raise 'num_epochs' to go on", counted(settings.num_epochs, "epoch"))
        while self.progress.epoch <= settings.num_epochs:
            self._enter(self.experiment.stage(self.progress.epoch))
            is_new = not self.progress.is_trained
            if is_new:
                self._train_epoch()
            with self.learner.averaged():
                must_end = self._close_epoch(is_new)
            self.profile.report()
            if must_end:
                return
            self.progress = self.progress.next_epoch()

    def _check_that_workers_agree(self) -> None:
        places = self.devices.gathered([self.progress.epoch, self.progress.global_step])
        if any(place != places[0] for place in places):
            raise ConfigError("the workers would start at different steps: 'model' must be in a folder that all share")

    def _check_dataset(self, name: str, spec: object) -> None:
        """Open and check a dataset now, so that a mismatch does not show only after the first epoch."""
        dataset = self.experiment.dataset(name, spec, self.stage.epoch)
        if name != "train":
            inputs = training_plans(self.stage)[1].inputs
            plan_batches(dataset, self.stage.settings, epoch=self.stage.epoch, purpose="eval", extern_data=inputs)

    def _new_validation(self) -> Validation | None:
        """Stages of pretraining are not decoded."""
        stage, learner = self.stage, self.learner
        if stage.in_pretraining or not (wanted := wanted_metrics(stage)):
            return None
        validation = Validation(self.experiment, stage, learner.params, learner.weights, self.devices)
        for name in wanted:
            validation.batches(self.experiment.dataset(name, stage.datasets_to_score()[name], stage.epoch))
        return validation

    def _first_learner(self, start: Start) -> Learner:
        done, weights = start.progress, first_weights(start, self.stage)
        if start.origin:
            place = (
                f"after epoch {done.epoch}" if done.is_trained else f"at step {done.steps + 1} of epoch {done.epoch}"
            )
            log.info("%s from %s, %s", "starting" if start.is_beginning else "resuming", start.origin, place)
        learner = Learner(self.stage, self.devices, weights)
        if start.optimizer is not None and not learner.restore_optimizer(start.optimizer):
            log.warning("the optimizer or the trainable parameters have changed, so the optimizer starts afresh")
        return learner

    def _announce(self) -> None:
        log.info("training %s on %s", self.learner.size, self.devices)
        if early_stopping.steers(self.stage.settings):
            log.info("the score to watch is %s", self.final_key)
        rate, epoch = self.experiment.settings.learning_rate, self.progress.last_trained_epoch + 1
        if self.progress.learning_rate not in (None, rate) and epoch > self.experiment.pretraining_epochs + 1:
            advice = f"To change it from here on, set learning_rates = {{{epoch}: {rate}}}"
            log.warning("'learning_rate' has changed, but it is only the first epoch's rate. %s", advice)
        self.progress.learning_rate = rate

    def _enter(self, stage: TrainingStage) -> None:
        """Switch to an epoch's network.

        Traced steps are kept if the layers are the same, and the optimizer's state if the parameters are.
        """
        before, self.stage = self.stage, stage
        if stage is before or stage.differs_only_in(before, ScheduleSettings, Batching, TaskSettings):
            return
        plan, seed = training_plans(stage)[0], stage.settings.random_seed
        weights = fitted_to(plan.params, self.learner.parameters.numpy())
        kept = carried_over(weights, self.learner.params, plan.params, stage.copy_mode, seed)
        keeps_all = all(name in kept and kept[name].shape == each.shape for name, each in self.learner.params.items())
        optimizer = {name: each.numpy() for name, each in self.learner.optimizer_state.items() if keeps_all}
        del self.learner, weights
        self._validation = None
        if self._saver:
            self._saver.forget_network()
        self.learner = learner = Learner(stage, self.devices, completed(plan, kept, None, "", stage.labeller(plan)))
        learner.restore_optimizer(optimizer)
        log.info("epoch %d has a new network, with %s", stage.epoch, learner.size)

    def _rate(self) -> float:
        stage = self.stage
        if "learning_rate" in stage.changes:
            return stage.settings.learning_rate
        key = early_stopping.key_in_stage(stage, self.final_key)
        return epoch_rate(stage.settings, self.history, key, stage.epoch, self.experiment.pretraining_epochs)

    def _train_epoch(self) -> None:
        settings, progress, rate = self.stage.settings, self.progress, self._rate()
        dataset = self.experiment.dataset("train", settings.train, progress.epoch)
        batches = plan_batches(dataset, settings, epoch=progress.epoch, extern_data=self.learner.plan.inputs)
        report_dropped(batches)
        first_step = progress.global_step - progress.steps
        rates = StepRate(settings, rate, progress.epoch, first_step, len(batches), self._imported_steps(first_step))
        with self.profile.timing("compiling"):
            _ = self.learner.step
            shapes = self._batch_shapes(dataset)
        self._train_batches(batches, rates, shapes)
        if not progress.totals.losses:
            raise Diverged(f"no step of epoch {progress.epoch} had a finite loss")
        bookkeeping = {
            "effective_learning_rate": rates(progress.global_step - 1),
            "epoch_num_train_steps": progress.steps,
            "epoch_train_time_secs": round(progress.seconds),
            "global_train_step": first_step,
        }
        scores = progress.totals.scores("train", settings.calculate_exp_loss)
        self.history[progress.epoch] = EpochRecord(rate, scores | {META + key: n for key, n in bookkeeping.items()})
        progress.is_trained = True
        self._save_state()
        title = f"epoch {progress.epoch}/{settings.num_epochs}{' (pretraining)' * self.stage.in_pretraining}"
        work = f"{counted(progress.steps, 'step')} in {duration(progress.seconds)}"
        ends = dict.fromkeys(f"{rates(step):.3g}" for step in (first_step, progress.global_step - 1))
        log.info("%s: learning rate %s, %s, %s", title, " to ".join(ends), work, listed(scores))

    def _batch_shapes(self, dataset: Dataset) -> BatchShapes | None:
        """None if XLA is not used, or if a dataset that changes with the epoch would keep asking for new shapes."""
        stage, inputs = self.stage, self.learner.plan.inputs
        if not self.learner.step.program.compiled or not self.experiment.trains_on_first_dataset(stage):
            return None
        key = [dataset, stage.settings.values(tuple(Batching.options())), list(inputs)]
        if not self._fitted or not same(self._fitted[0], key):
            self._fitted = key, BatchShapes.for_training(dataset, stage.settings, inputs, stage.epoch)
        return self._fitted[1]

    def _imported_steps(self, first_step: int) -> int:
        """The global step before epoch 1, which is an imported model's. `first_step` is that of the current epoch."""
        if self.progress.epoch == 1:
            return first_step
        return int(self.history[1].entries.get(f"{META}global_train_step", 0)) if 1 in self.history else 0

    def _train_batches(self, batches: BatchPlan, rates: StepRate, shapes: BatchShapes | None) -> None:
        settings, progress, learner = self.stage.settings, self.progress, self.learner
        # The position is stored in sequences, not batches, so a run that ran out of memory can resume with smaller
        # batches.
        first = int(np.searchsorted(batches.bounds, progress.rows, "right")) - 1
        started = time.monotonic() - progress.seconds
        with (
            contextlib.closing(shards(batches, self.devices, first, shapes)) as stream,
            ProgressMeter(f"epoch {progress.epoch}", len(batches), first) as meter,
        ):
            for number, parts in enumerate(self.profile.waiting(stream), first):
                rate = rates(progress.global_step)
                compute = functools.partial(learner.step, parts, progress.global_step, self.stop(), progress.loss_scale)
                measures, changes = self.profile.step(compute)
                with self.profile.timing("updating"):
                    if learner.learn(parts, measures, changes, rate, progress):
                        progress.totals.add(measures.totals)
                del changes  # Otherwise the gradients of two steps would be in memory at once.
                progress.global_step, progress.steps = progress.global_step + 1, progress.steps + 1
                progress.rows, progress.seconds = int(batches.bounds[number + 1]), time.monotonic() - started
                meter.advance(len(batches.indices(number)), progress.totals.loss())
                self._note_step(measures.totals.loss(), rate, measures.gradient_norm)
                if measures.must_stop or (self.stop() and self.devices.cluster.workers == 1):
                    self._save_state()
                    raise self._stopped()
                if time.monotonic() - self._saved_at >= settings.save_interval_seconds:
                    self._save_state()

    def _note_step(self, loss: float, rate: float, norm: float) -> None:
        progress = self.progress
        line = "epoch %d, step %d: loss %.4f, learning rate %.3g, gradient norm %.4g"
        log.debug(line, progress.epoch, progress.steps, loss, rate, norm)
        if self.events and progress.global_step % STEPS_BETWEEN_EVENTS == 1:
            values = {"step/loss": loss, "step/learning_rate": rate, "step/gradient_norm": norm}
            self.events.add(values, progress.global_step)

    def _close_epoch(self, is_new: bool) -> bool:
        """Write the checkpoint, score and clean up. Returns whether to stop early.

        `is_new` is False if an earlier run trained the epoch. Then only what that run left undone is done.
        """
        settings, epoch = self.stage.settings, self.progress.epoch
        if epoch % settings.save_interval == 0 or epoch == settings.num_epochs:
            self._write_checkpoint(is_new)
        if is_new or self._resumes_state or epoch in self.history:
            self._score()
        key = early_stopping.key_in_stage(self.stage, self.final_key)
        if is_new and early_stopping.steers(settings):
            early_stopping.warn_if_useless(self.history, key, epoch)
        must_end = early_stopping.has_stalled(settings, self.history, key, epoch, self.experiment.pretraining_epochs)
        if must_end:
            self._write_checkpoint(is_new)
        if self._saver and (cleanup := Cleanup.of(settings)):
            cleanup.run(self._saver.model, self.history, epoch)
        return must_end

    def _write_checkpoint(self, is_new: bool) -> None:
        saver, progress = self._saver, self.progress
        if not saver or not (is_new or self._resumes_state):
            return
        if is_new or not saver.has_checkpoint(progress.epoch, self.learner, self._checkpoint_may_differ):
            with self.profile.timing("saving"):
                saver.save_checkpoint(progress.epoch, self.stage, self.learner, progress.global_step)

    def _score(self) -> None:
        settings, progress, learner = self.stage.settings, self.progress, self.learner
        record = self.history[progress.epoch]
        specs = self.stage.datasets_to_score()
        missing = [name for name in specs if not any(key.startswith(f"{name}_score") for key in record.scores)]
        # All workers follow the chief's list, since it may have changed the learning-rate file that the others read.
        for name in self.devices.gathered(missing)[0]:
            with self.profile.timing("compiling"):
                step = learner.scoring_step
            with self.profile.timing("scoring"):
                dataset = self.experiment.dataset(name, specs[name], progress.epoch)
                totals = score(step, dataset, settings, progress.epoch, progress.global_step, self.stop)
            if totals is None:
                raise self._stopped()
            record.entries |= (scores := totals.scores(name, settings.calculate_exp_loss))
            log.info("epoch %d/%d: %s", progress.epoch, settings.num_epochs, listed(scores))
        if is_due(settings, progress.epoch) and not self.stage.in_pretraining:
            self._decode()
        if (path := history_path(settings)) and self.devices.cluster.is_chief:
            write_history(path, self.history)
        if self.events:
            self.events.add({"learning_rate": record.effective_rate or 0.0, **record.scores}, progress.global_step)

    def _decode(self) -> None:
        progress, stage, record = self.progress, self.stage, self.history[self.progress.epoch]
        wanted = wanted_metrics(stage)
        missing = [name for name in wanted if any(f"{name}_{metric}" not in record.scores for metric in wanted[name])]
        for name in self.devices.gathered(missing)[0]:
            self._validation = self._validation or self._new_validation()
            assert self._validation is not None
            dataset = self.experiment.dataset(name, stage.datasets_to_score()[name], progress.epoch)
            with self.profile.timing("scoring"):
                found = self._validation.scores(dataset, wanted[name], progress.global_step, self.stop)
            if found is None:
                raise self._stopped()
            record.entries |= (scores := {f"{name}_{metric}": value for metric, value in found.items()})
            log.info("epoch %d/%d: %s", progress.epoch, stage.settings.num_epochs, listed(scores))

    def _save_state(self) -> None:
        check_finite_weights(self.learner, self.progress)
        if self._saver:
            with self.profile.timing("saving"):
                setup = self._recorder.setup(self.stage, self.learner.plan.inputs)
                self._saver.save_state(self.stage, self.learner, self.progress, self.history, setup)
        self._saved_at = time.monotonic()

    def _stopped(self) -> SystemExit:
        saved = (
            "The state is saved, and the same command resumes" if self.experiment.settings.model else "Nothing is saved"
        )
        log.warning("stopped after step %d of epoch %d. %s", self.progress.steps, self.progress.epoch, saved)
        return self.stop.exit()
