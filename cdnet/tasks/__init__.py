"""The tasks. Each owns all that is particular to it, so other code never asks which it has."""

from ml_collections import ConfigDict

from cdnet.data.dataset import Dataset
from cdnet.data.listing import Listing
from cdnet.tasks.base import Task
from cdnet.tasks.classification import Classification
from cdnet.tasks.lesions.area import LesionArea
from cdnet.tasks.lesions.severity import Segmentation
from cdnet.tasks.multi_label import MultiLabel

# A run has the first task that applies. Classification always does, so it comes last.
TASKS: list[type[Task]] = [Segmentation, LesionArea, MultiLabel, Classification]


def choose(
    config: ConfigDict, listing: Listing | None = None, data: Dataset | None = None
) -> type[Task]:
    """Returns the task for these settings, and for as much of the data as has been read."""
    applying = (task for task in TASKS if task.applies(config, listing))
    return next(task for task in applying if not data or task.fits(data))
