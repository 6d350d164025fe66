"""What the page for diagnosing photos knows of its model, on a server or in an export."""

import zlib
from typing import Any

from cdnet.model_folder import Model
from cdnet.runtime import paths
from cdnet.tasks.answers import Options
from cdnet.training.checkpoints import checksum
from cdnet.workflows import predictor, scoring

TOP = 3  # The number of likeliest classes that an answer lists.
PICTURE_SIDE = 1024


def model_name(model: predictor.ModelLike) -> str:
    """Returns the name of a model's run, or of its own folder or its backbone if it has none."""
    if isinstance(model, predictor.Predictor):
        return model.model.architecture.backbone_name
    return (predictor.run_of(model) or paths.as_path(model)).name


def describe(model: Model, name: str) -> dict[str, Any]:
    """Returns the description. The model's name gets a checksum of what it has learnt."""
    task = model.task
    version = zlib.crc32(repr(task).encode(), checksum(model.variables))
    return {
        "name": f"{name} ({version:08x})",
        "title": task.page_title,
        "network": scoring.network_words(model.architecture),
        "classes": task.class_names,
        "labels_a_photo": task.labels_a_photo,
        "columns": task.columns(Options()),
        "legend": task.page_legend,
        "cautions": model.cautions(),
    }
