"""Find the labels that are probably wrong, from the features of a frozen backbone."""

import jax
import numpy as np
from ml_collections import ConfigDict

from cdnet import config as configs
from cdnet import recipes, tasks
from cdnet.data import dataset, splits
from cdnet.data.augment import Augmentation
from cdnet.data.dataset import Dataset
from cdnet.data.listing import NO_CLASS, NO_LABELS
from cdnet.evaluation import label_noise
from cdnet.inference import features
from cdnet.inference.batching import BatchedForward
from cdnet.runtime import process
from cdnet.runtime.console import log
from cdnet.runtime.devices import Devices
from cdnet.runtime.errors import UserError
from cdnet.workflows import fit, initial_weights, run_recipe

# Where `custom` would fine-tune a small network, the frozen features come from this one.
FOR_MANY_PHOTOS = {"model.backbone": "dinov2_small"}
POOLED_AT_ONCE = 32


@process.tuned()
def find(data: Dataset) -> tuple[list[label_noise.Suspect], list[str]]:
    """Returns the photos whose labels a classifier doubts, and the classes that it cannot judge."""
    process.share_gpus()
    photos = [photo for photo in data.photos if photo.label != NO_CLASS]
    classes = {label for photo in photos for label in photo.classes} - {NO_LABELS}
    data = data.with_photos(photos)
    groups = splits.inseparable(photos, data.findings.duplicates)
    if len(classes) - len(unjudged := label_noise.lone_classes(groups)) < 2:
        raise UserError(
            "Labels can be checked only against other classes, and other photos of their own. That "
            "takes two classes whose photos are not all copies or in one group. Leave out --labels."
        )
    return label_noise.rank(photos, pooled_features(data), groups), unjudged


def pooled_features(data: Dataset) -> label_noise.Features:
    """Returns the mean of each photo's last feature map. Its cache is that of `custom`."""
    config = _config(len(dataset.without_own_test(data.photos)))
    log.info("Checking the labels on the features of %s", config.model.backbone)
    task = tasks.choose(config)(sorted({photo.label for photo in data.photos}))
    network, names = fit.make_network(config, task), [photo.name for photo in data.photos]
    frozen, _ = network.split(initial_weights.make(config, network, task))
    rows = features.build(
        network, frozen, data.cache, names, Augmentation.from_config(config.augment)
    )

    def pool(_: object, cached: jax.Array) -> jax.Array:
        return network.architecture.head.restore_from_cache(cached).mean((1, 2))

    devices = Devices(local=True)
    forward = BatchedForward(pool, devices, POOLED_AT_ONCE * devices.count)
    return np.stack(list(forward({}, names, rows.read)))


def _config(photos: int) -> ConfigDict:
    config = configs.load("custom", {})
    chosen = recipes.choose(configs.flatten(config), photos, {})
    return run_recipe.apply(config, FOR_MANY_PHOTOS if chosen["train.tuned_blocks"] else chosen)
