"""Train one model on data that has been split, save it, score it and write its report."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict
from upath import UPath

from cdnet import config as configs
from cdnet import model_folder
from cdnet.data.dataset import Dataset
from cdnet.inference import forward
from cdnet.inference.familiarity import Familiarity
from cdnet.inference.runner import Runner
from cdnet.model_folder import Model
from cdnet.models.network import Network, Variables, merge
from cdnet.runtime import outputs
from cdnet.runtime.console import log
from cdnet.runtime.devices import Devices, barrier, is_lead
from cdnet.runtime.errors import UserError
from cdnet.tasks.base import Task
from cdnet.training import stopping
from cdnet.training.checkpoints import Checkpoints, to_host
from cdnet.training.history import HistoryFiles, Row
from cdnet.training.loop import Loop, Plan
from cdnet.training.optimizer import make_schedule
from cdnet.workflows import (
    distillation,
    fit,
    scoring,
)
from cdnet.workflows.run import Run, open_run


def count_steps(train: ConfigDict, data: Dataset) -> int:
    """Returns the number of steps in an epoch."""
    return max(round(len(data.training_photos()) / train.batch_size), 1)


def make_plan(train: ConfigDict, task: Task, data: Dataset, folder: UPath) -> Plan:
    """Returns the plan of the training loop, or refuses settings that this data cannot meet."""
    steps_per_epoch = count_steps(train, data)
    if (photos := len(data.training_photos())) < train.batch_size:
        log.info(
            "An epoch is one batch of %d, in which the %d photos recur", train.batch_size, photos
        )
    if train.patience and not data.split("val"):
        raise UserError(
            "train.patience needs val photos. Hold some out with data.val_fraction, add photos "
            "if none can be spared, or set train.patience=0."
        )
    if train.keep == "best" and not data.split("val"):
        log.warning("There are no val photos for train.keep=best, so the last epoch is kept")
    return Plan(
        batch_size=train.batch_size,
        steps_per_epoch=steps_per_epoch,
        epochs=train.epochs,
        log_every=train.log_every,
        checkpoint_every=train.checkpoint_every,
        metric=task.validation_metric,
        keep_best=train.keep == "best",
        patience=train.patience,
        schedule=make_schedule(train, steps_per_epoch),
        profile_folder=folder / "profile" if train.profile else None,
        validate_every=train.validate_every,
    )


@dataclasses.dataclass(frozen=True)
class Training:
    """The steps of a run whose data and folder are ready."""

    folder: UPath
    config: ConfigDict
    task: Task
    data: Dataset
    plan: Plan
    network: Network
    devices: Devices
    check_lock: Callable[[], None]

    def run(self) -> Run:
        """Trains from the start or from the newest checkpoint, and writes the model and results."""
        config, task, data, network = self.config, self.task, self.data, self.network
        step = fit.make_step(config, network, task, self.plan.schedule)
        checkpoints = Checkpoints(self.folder / "checkpoints")
        snapshot, frozen = fit.start_or_resume(config, network, task, step, checkpoints)
        resumed_from, snapshot.state = snapshot.step, self.devices.replicate(snapshot.state)
        fit.log_network(network, snapshot.state.trainable, self.devices)
        inputs = fit.cached_inputs(config, network, frozen, data)
        examples = fit.Examples(data.split("train"))
        if config.model.teacher:
            examples = distillation.examples(config, data, self.devices)
        batches = fit.make_batches(config, task, data, examples, inputs, self.devices)
        program = forward.batched(network, task, self.devices, self._largest_batch)

        with stopping.watch() as check_for_signal:

            def check() -> None:
                self.check_lock()
                check_for_signal()

            def runner(trainable: Variables) -> Runner:
                variables = merge(snapshot.state.frozen, trainable)
                return Runner(program, variables, inputs, check_for_stop=check)

            def validate(trainable: Variables) -> Row:
                return task.validate(data, runner(trainable))

            history, validation = HistoryFiles(self.folder), validate if data.split("val") else None
            loop = Loop(
                step, batches, validation, self.plan, self.devices, checkpoints, history, check
            )
            loop.run(snapshot)
            kept = snapshot.best or to_host(snapshot.state.trainable)
            kept_step = (
                int(loop.best_row(snapshot.history)["step"]) if snapshot.best else snapshot.step
            )
            run_model = runner(self.devices.replicate(kept))
            model = self._save(merge(frozen, kept), run_model)
            return self._score(model, run_model, snapshot.history, kept_step, resumed_from)

    @property
    def _largest_batch(self) -> int:
        """The largest batch that is known to fit into memory."""
        return self.config.train.batch_size // self.config.train.accumulate

    def _save(self, variables: Variables, run_model: Runner) -> Model:
        """Calibrates and saves the model, and returns it as a user would get it from the files."""
        data = self.data
        model = Model(
            self.network.architecture,
            self.task.calibrate(data, run_model),
            variables,
            Familiarity.fit(data, run_model),
            data.note,
            data.fingerprint(),
            data.training_digests(),
        )
        if is_lead():
            outputs.remove(self.folder / "metrics.json")  # It describes a model with fewer epochs.
            model_folder.save(model, self.folder / "model")
        barrier("model saved")
        saved = model_folder.load(self.folder / "model")
        return dataclasses.replace(saved, precision=self.network.numerics.precision)

    def _score(
        self, model: Model, trained: Runner, history: list[Row], step: int, resumed_from: int
    ) -> Run:
        """Scores val and test, and writes the results.

        The saved model scores the test photos from their pixels. But a frozen backbone's features
        are cached for them too, or they would take most of the time of every further seed or row.
        """
        data, task = self.data, model.task
        on_pixels = scoring.runner(model, data, self.devices, self._largest_batch)
        on_cached = dataclasses.replace(
            trained, familiarity=model.familiarity, in_tiles=on_pixels.in_tiles
        )
        if not self.network.cut:  # Then validation has compiled the same program already.
            on_pixels = dataclasses.replace(on_pixels, forward=trained.forward)
        on_pixels = dataclasses.replace(on_pixels, check_for_stop=trained.check_for_stop)
        facts = {"epochs": self.config.train.epochs, "step": step, "note": data.note}
        runners = {"val": on_cached, "test": on_cached if self.network.cut else on_pixels}
        scores = {s: task.score(data, s, runners[s]) for s in runners if data.split(s)}
        if self.network.only_pools_frozen_maps and not self.config.model.start_from:
            scores["test"].metrics.update(task.estimate_unseen(data, on_cached))
        metrics: dict[str, Any] = {
            s: scoring.metrics_of(task, scores[s], data) | facts for s in scores
        }
        metrics["resumed_from_step"] = resumed_from
        subject, settings = scoring.run_subject(self.config, task), configs.flatten(self.config)
        report = scoring.report(
            self.folder.name,
            subject,
            task,
            scores["test"],
            metrics,
            data,
            on_pixels,
            settings,
            history,
        )
        if is_lead():
            scoring.write(self.folder, scores, report, metrics)
        barrier("results written")
        return open_run(self.folder)
