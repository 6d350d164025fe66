"""A whole run: claim its folder, prepare and split the data, and train one model or each fold."""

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
from cdnet.data import dataset, splits
from cdnet.data.dataset import Dataset
from cdnet.runtime import all_hosts, process
from cdnet.runtime.console import log
from cdnet.runtime.devices import Devices, barrier, is_lead
from cdnet.runtime.errors import HostLost, UserError
from cdnet.runtime.paths import PathLike
from cdnet.tasks.base import Task
from cdnet.training.step import OUT_OF_MEMORY
from cdnet.workflows import (
    distillation,
    fit,
    pooling,
    prepare,
    retraining,
    run_folder,
    run_recipe,
    run_split,
    training_run,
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
        if not stored:
            task.check_new_run(data, config)
        if config.model.teacher and not stored:
            distillation.check(config, task)
        dataset.log_summary(data, str(task))
        plan = training_run.make_plan(config.train, task, data, folder)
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
        return training_run.Training(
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
                steps_per_epoch[folder / name] = training_run.count_steps(single.train, part)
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
