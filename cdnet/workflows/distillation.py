"""Have a teacher answer the training photos, for a student to imitate (arXiv 1503.02531).

The teacher sees each photo once, without augmentation, so it adds little to the time of a run.
"""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from cdnet import config as configs
from cdnet import model_folder
from cdnet.data.dataset import Dataset
from cdnet.data.listing import NO_CLASS
from cdnet.runtime import paths
from cdnet.runtime.console import log, some
from cdnet.runtime.devices import Devices
from cdnet.runtime.errors import UserError
from cdnet.tasks.base import Task
from cdnet.workflows import earlier_models, fit, predictor


def check(config: ConfigDict, task: Task) -> None:
    """Refuses a teacher whose answers are not about the student's classes."""
    teacher = model_folder.load_task(paths.as_path(config.model.teacher))
    if type(teacher) is not type(task):
        raise UserError(
            f"The task of model.teacher is {teacher.name}, and that of this run {task.name}."
        )
    if unshared := sorted(set(teacher.class_names) ^ set(task.class_names)):
        raise UserError(
            f"Only one of model.teacher and this data has {some(unshared)}. Train the teacher on "
            "the same classes."
        )


def examples(config: ConfigDict, data: Dataset, devices: Devices) -> fit.Examples:
    """Returns the training photos with the teacher's logits. Unlabelled ones take its answers."""
    teacher = model_folder.load(paths.as_path(config.model.teacher))
    held_out = {data.cache.digest(p.name) for p in [*data.split("val"), *data.split("test")]}
    if held_out & (teacher.training_digests or set()):
        raise UserError(
            "model.teacher has been replaced by one that learnt from this run's val or test "
            "photos. Put the earlier one back, or choose another --workdir."
        )
    # With the settings of its own run, it reuses that run's frozen features.
    run, photos = predictor.run_of(config.model.teacher), data.training_photos()
    runner = earlier_models.runner(
        teacher, data, photos, configs.of_run(run) if run else config, devices
    )
    results = dataclasses.replace(runner, familiarity=teacher.familiarity)(photos)
    taught, logits, unfamiliar = [], [], []
    for photo, result in zip(photos, results, strict=True):
        if photo.label == NO_CLASS and result.is_unfamiliar:
            unfamiliar.append(photo.name)
        else:
            labelled, own = teacher.task.teach(photo, result)
            taught.append(labelled)
            logits.append(own)
    if extra := [photo.name for photo in taught[len(data.split("train")) :]]:
        log.info(
            "Unlabelled photos that take the teacher's answers: %s (%s)",
            f"{len(extra):,}",
            some(extra, 3),
        )
    if unfamiliar:
        log.warning(
            "Unlabelled photos that it finds unfamiliar, skipped: %s (%s)",
            f"{len(unfamiliar):,}",
            some(unfamiliar, 3),
        )
    return fit.Examples(taught, {"teacher": np.stack(logits)})
