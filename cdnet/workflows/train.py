"""A whole run: prepare the data, fit, save the model, score it and report."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from clu import parameter_overview
from ml_collections import ConfigDict
from upath import UPath

from cdnet import model_folder, paths
from cdnet.console import log
from cdnet.data import dataset
from cdnet.data.augment import Augmentation
from cdnet.data.dataset import Dataset
from cdnet.data.loader import TrainingBatches
from cdnet.devices import Devices, is_lead, meet
from cdnet.errors import UserError
from cdnet.inference.classify import Classifier
from cdnet.models import backbones
from cdnet.models.layers import Numerics
from cdnet.models.network import Architecture, Network, Variables
from cdnet.training import checkpoints, loop, stopping
from cdnet.training.checkpoints import Checkpoints, Snapshot
from cdnet.training.history import HistoryFiles, Row
from cdnet.training.optimizer import make_optimizer, make_schedule
from cdnet.training.start import first_variables
from cdnet.training.step import OUT_OF_MEMORY, Step
from cdnet.training.tasks import Classification
from cdnet.workflows import results, run_folder


def run(config: ConfigDict, folder: UPath) -> dict[str, Any]:
    """Take the run in this folder to its end. Returns what `metrics.json` holds."""
    devices = Devices()
    devices.check_batch(config.train.batch_size, config.train.accumulate)
    backbones.named(config.model.backbone)
    with run_folder.locked(folder):
        stored = run_folder.check_settings(folder, config)
        data = dataset.prepare(config.data)
        plan = _plan(config.train, data, folder)
        if not run_folder.begin(folder, config, data, plan.steps_per_epoch, stored):
            log.info("This run is finished; there is nothing to do.")
            return paths.read_json(folder / "metrics.json")
        try:
            return _fit_and_score(config, data, plan, folder, devices)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" in str(error):
                raise UserError(f"The device ran out of memory. {OUT_OF_MEMORY}") from error
            if jax.process_count() > 1:
                raise UserError(
                    f"This host failed, or lost another: {str(error).splitlines()[0]}\n"
                    "Start the job again to go on from the last checkpoint."
                ) from error
            raise


def make_step(config: ConfigDict, classes: int, schedule: optax.Schedule) -> tuple[Network, Step]:
    model, train = config.model, config.train
    architecture = Architecture(model.backbone, model.p_fsa, model.b_fsa, model.ssr, classes)
    network = Network(architecture, Numerics.for_backend(), model.dropout, train.freeze_backbone)
    task = Classification(network, Augmentation(**config.augment), train.label_smoothing)
    return network, Step(task, make_optimizer(train, schedule), config.seed, train.accumulate)


def _plan(train: ConfigDict, data: Dataset, folder: UPath) -> loop.Plan:
    if (photos := len(data.split("train"))) < train.batch_size:
        raise UserError(
            f"train.batch_size ({train.batch_size}) is more than the {photos} training photos. "
            f"Lower it: --config.train.batch_size={2 ** (photos.bit_length() - 1)}"
        )
    if train.keep == "best" and not data.split("val"):
        log.warning("There are no val photos for train.keep=best, so the last epoch is kept")
    steps_per_epoch = round(photos / train.batch_size)
    return loop.Plan(
        batch_size=train.batch_size,
        steps_per_epoch=steps_per_epoch,
        epochs=train.epochs,
        log_every=train.log_every,
        checkpoint_every=train.checkpoint_every,
        keep_best=train.keep == "best",
        schedule=make_schedule(train, steps_per_epoch),
        profile_folder=folder / "profile" if train.profile else None,
    )


def _fit_and_score(
    config: ConfigDict, data: Dataset, plan: loop.Plan, folder: UPath, devices: Devices
) -> dict[str, Any]:
    network, step = make_step(config, len(data.classes), plan.schedule)
    store = Checkpoints(folder / "checkpoints")
    if checkpoints.saved_steps(store.folder):
        at = store.restore(jax.eval_shape(step.first_state, network.shapes()))
        log.info("Resuming from step %d", at.step)
    else:
        at = Snapshot(0, step.first_state(first_variables(config, network, data)))
    resumed_from, at.state = at.step, devices.replicate(at.state)
    parameters = parameter_overview.count_parameters(at.state.variables)
    log.info("Model: %s, %s parameters, on %s", config.model.backbone, f"{parameters:,}", devices)

    batches = TrainingBatches(
        data.cache, data.split("train"), data.classes, plan.batch_size, config.seed, devices
    )
    classifier = Classifier(network, plan.batch_size // config.train.accumulate, devices)
    with stopping.watch() as check:
        validate = _validation(classifier, data, check) if data.split("val") else None
        loop.Loop(step, batches, validate, plan, devices, store, HistoryFiles(folder), check).run(
            at
        )
        if is_lead():
            variables = at.best or checkpoints.to_host(at.state.variables)
            model = model_folder.Model(
                network.architecture,
                data.classes,
                data.cache.size,
                variables,
                data.note,
                data.fingerprint(),
            )
            (folder / "metrics.json").unlink(missing_ok=True)  # Of the model with fewer epochs.
            model_folder.save(model, folder / "model")
        meet("model saved")
        # Scored as a user would get it: from the files.
        scored = results.score(model_folder.load(folder / "model"), classifier, data, check)
        kept_step = int(loop.best_row(at.history)["step"]) if at.best else at.step
        return results.write(folder, config, data, scored, at.history, kept_step, resumed_from)


def _validation(
    classifier: Classifier, data: Dataset, check: Callable[[], None]
) -> Callable[[Variables], Row]:
    names = [photo.name for photo in data.split("val")]
    number = {name: index for index, name in enumerate(data.classes)}
    labels = np.array([number.get(photo.label, -1) for photo in data.split("val")])
    if not (known := labels >= 0).any():
        raise UserError(
            "No class of the val photos is in train. Give their folders the same names."
        )

    def validate(variables: Variables) -> Row:
        scores = classifier.log_probabilities(variables, data.cache, names, check)
        return {
            "loss": -float(scores[known, labels[known]].mean()),
            "accuracy": float((scores.argmax(-1) == labels).mean()),
        }

    return validate
