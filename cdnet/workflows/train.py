"""A whole run: prepare the data, train, save the model, score it and write the report."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
from ml_collections import ConfigDict
from upath import UPath

from cdnet import config as configs
from cdnet import model_folder
from cdnet.data import dataset, splits
from cdnet.data.dataset import Dataset
from cdnet.inference import forward
from cdnet.inference.familiarity import Familiarity
from cdnet.inference.runner import Runner
from cdnet.model_folder import Model
from cdnet.models.network import Network, Variables, merge
from cdnet.runtime import all_hosts, outputs, process
from cdnet.runtime.console import log
from cdnet.runtime.devices import Devices, barrier, is_lead
from cdnet.runtime.errors import HostLost, UserError
from cdnet.runtime.paths import PathLike
from cdnet.tasks.base import Task
from cdnet.training import stopping
from cdnet.training.checkpoints import Checkpoints, to_host
from cdnet.training.history import HistoryFiles, Row
from cdnet.training.loop import Loop, Plan
from cdnet.training.optimizer import make_schedule
from cdnet.training.step import OUT_OF_MEMORY
from cdnet.workflows import (
    fit,
    pooling,
    prepare,
    retraining,
    run_folder,
    run_recipe,
    run_split,
    scoring,
)
from cdnet.workflows.entry import Data, entry_point
from cdnet.workflows.run import Run, open_run

FINISHED = "This run is finished; there is nothing to do."


@entry_point()
@process.tuned()
def train(
    config: PathLike | ConfigDict,
    data: Data | None = None,
    workdir: PathLike | None = None,
    *,
    settings: Mapping[str, Any] = {},
) -> Run:
    """Trains a model, scores it and writes a run folder. Called again, it resumes.

    With the setting `data.folds`, it trains a model for each fold and pools their scores.

    Args:
      config: The name of a shipped config such as "custom", a config file, or a `ConfigDict`.
      data: A folder of photos, a CSV manifest or "tfds:NAME", or a list. It sets `data.path`.
      workdir: The run folder. The default is `runs/<config name>`. Once the run there has
        finished, changed data starts a new run beside it, which keeps the photos' splits.
      settings: Values that override the config's, such as {"train.epochs": 5}.
    """
    if not is_lead():
        log.setLevel(logging.ERROR)
    resolved = configs.load(config, configs.with_data(settings, data))
    folder, loaded = run_folder.choose(workdir, config), None
    if not workdir:
        folder, resolved, loaded = retraining.choose(folder, resolved)
    return retraining.with_comparison(train_in(folder, resolved, loaded=loaded))


def train_in(
    folder: UPath,
    config: ConfigDict,
    siblings: Sequence[UPath] = (),
    loaded: prepare.Loaded | None = None,
) -> Run:
    """Takes the run in this folder to its end.

    A new run takes the split of any sibling, such as another run of its sweep, with the same data.
    `loaded` is the config's task and data, if the caller has read them already.
    """
    devices = Devices()
    devices.check_batch(config.train.batch_size, config.train.accumulate)
    with _explaining_device_errors(), _claimed(folder) as check_lock:
        stored = run_folder.check_settings(folder, config)
        config = run_folder.with_stored_settings(config, stored)
        earlier_runs = [folder] if stored else [each for each in siblings if each != folder]
        # What a run skipped stays out of it, and of its sweep, even if it can be read by now.
        skipped = stored["data"]["skipped"] if stored else run_split.skipped(config, earlier_runs)
        if loaded and skipped and loaded[1].findings.unreadable != skipped:
            loaded = None
        task_class, data = loaded or prepare.load_data(config, skipped, all_hosts.group())
        config = config if stored else run_recipe.choose(config, data)
        data = run_split.choose(data, config, earlier_runs, devices)
        job = _Job(task_class, devices, check_lock)
        if config.data.folds:
            return job.cross_validate(folder, config, data, stored, earlier_runs)
        return job.train(folder, config, data, stored)


@dataclasses.dataclass(frozen=True)
class _Job:
    """Trains on data that has been read and split, in a folder whose lock is held."""

    task_class: type[Task]
    devices: Devices
    check_lock: Callable[[], None]

    def train(
        self, folder: UPath, config: ConfigDict, data: Dataset, stored: dict[str, Any] | None
    ) -> Run:
        task = self.task_class.create(data, config)
        dataset.log_summary(data, str(task))
        plan = _plan(config.train, task, data, folder)
        self.check_lock()
        if not run_folder.begin(folder, config, data, {folder: plan.steps_per_epoch}, stored):
            log.info(FINISHED)
            return open_run(folder)
        network = fit.make_network(
            config,
            task,
            run_folder.head_options(config, stored),
            run_folder.numerics(config, stored),
        )
        return _Training(
            folder, config, task, data, plan, network, self.devices, self.check_lock
        ).run()

    def cross_validate(
        self,
        folder: UPath,
        config: ConfigDict,
        data: Dataset,
        stored: dict[str, Any] | None,
        earlier_runs: Sequence[UPath],
    ) -> Run:
        """Trains an ordinary run for each fold, in a folder of its own, and pools their scores."""
        self.task_class.check_comparable()
        single = configs.load(config, {"data.folds": 0})
        alike = run_split.with_same_split(data, earlier_runs)
        folds, steps_per_epoch = {}, {}
        for name in splits.fold_names(config.data.folds):  # All are checked before any is trained.
            with _naming(name):
                part = dataset.fold(data, name)
                restored = run_split.restore(part, single, [run / name for run in alike])
                part = restored or dataset.split(part, single.data, is_fold=True)
                self.task_class.create(part, single)
                steps_per_epoch[folder / name] = _steps_per_epoch(single.train, part)
            folds[folder / name] = part, run_folder.check_settings(folder / name, single)
        self.check_lock()
        if not run_folder.begin(folder, config, data, steps_per_epoch, stored):
            log.info(FINISHED)
            return open_run(folder)
        for number, (place, (part, part_stored)) in enumerate(folds.items(), start=1):
            log.info("Fold %d of %d", number, len(folds))
            with run_folder.locked(place):
                self.train(place, single, part, part_stored)
        self.check_lock()
        if is_lead():
            pooling.write(folder, config, data)
        barrier("folds pooled")
        return open_run(folder)


@contextlib.contextmanager
def _naming(fold: str) -> Iterator[None]:
    """Says in which fold a mistake shows."""
    try:
        yield
    except UserError as error:
        raise UserError(f"In {fold}: {error}") from error


def _claimed(folder: UPath) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Checks what the hosts share, before any work is done, and returns the folder's lock."""
    process.use_compilation_cache_only_if_shared()
    run_folder.check_shared(folder)
    return run_folder.locked(folder)


def _steps_per_epoch(train: ConfigDict, data: Dataset) -> int:
    return max(round(len(data.split("train")) / train.batch_size), 1)


def _plan(train: ConfigDict, task: Task, data: Dataset, folder: UPath) -> Plan:
    steps_per_epoch = _steps_per_epoch(train, data)
    if (photos := len(data.split("train"))) < train.batch_size:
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
    )


@dataclasses.dataclass(frozen=True)
class _Training:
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
        config, task, data, network = self.config, self.task, self.data, self.network
        step = fit.make_step(config, network, task, self.plan.schedule)
        checkpoints = Checkpoints(self.folder / "checkpoints")
        snapshot, frozen = fit.start_or_resume(config, network, task, step, checkpoints)
        resumed_from, snapshot.state = snapshot.step, self.devices.replicate(snapshot.state)
        fit.log_network(network, snapshot.state.trainable, self.devices)
        inputs = fit.cached_inputs(config, network, frozen, data)
        batches = fit.make_batches(config, task, data, inputs, self.devices)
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
        on_cached = dataclasses.replace(trained, familiarity=model.familiarity)
        on_pixels = scoring.runner(model, data, self.devices, self._largest_batch)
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


@contextlib.contextmanager
def _explaining_device_errors() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        # Some of JAX's calls raise XLA's errors as a ValueError, which starts with a status code.
        if isinstance(error, ValueError) and not re.match(r"[A-Z_]{7,}: ", str(error)):
            raise
        if "RESOURCE_EXHAUSTED" in str(error):
            raise UserError(f"The device ran out of memory. {OUT_OF_MEMORY}") from error
        if jax.process_count() > 1:
            raise HostLost(
                f"This host failed, or lost another: {str(error).splitlines()[0]}\n"
                "Start the job again to go on from the last checkpoint."
            ) from error
        raise
