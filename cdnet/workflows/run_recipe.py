"""Give a run the recipe that suits its data, or the one that it began with."""

from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from cdnet import config as configs
from cdnet import model_folder, recipes
from cdnet.data import dataset
from cdnet.data.dataset import Dataset
from cdnet.data.listing import Photo
from cdnet.data.masks import plain
from cdnet.inference.familiarity import take_in_turn
from cdnet.runtime import paths
from cdnet.runtime.console import log

SWITCHED_OFF = {"train.choose_recipe": False}
PLAIN_SAMPLE, PLAIN_SHARE = 50, 0.75  # Above this share of a sample, the backgrounds are plain.


def choose(config: ConfigDict, data: Dataset) -> ConfigDict:
    """Returns a new run's config with its recipe, if it leaves that open, and logs the choice.

    The data must not be split yet.
    """
    if not config.train.choose_recipe:
        return config
    earlier = {}
    if config.model.start_from:
        network = model_folder.load(paths.as_path(config.model.start_from)).architecture
        earlier = {"model.backbone": network.backbone_name, "model.head": network.head_name}
    usable = dataset.without_own_test(data.photos)
    photos = len(usable) + sum(len(group.photos) for group in data.unlabelled)
    are_plain = bool(recipes.family(config).on_plain) and _have_plain_backgrounds(data, usable)
    if not (chosen := recipes.choose(configs.flatten(config), photos, earlier, are_plain)):
        log.info("Recipe: none is made for this network, so the config's settings stand")
        return apply(config, SWITCHED_OFF)
    config = apply(config, chosen)
    log.info("Recipe: %s", describe(config))
    return config


def _have_plain_backgrounds(data: Dataset, photos: Sequence[Photo]) -> bool:
    sample = take_in_turn(data, photos, PLAIN_SAMPLE)
    plain_ones = sum(plain.leaves(data.cache.unpadded(photo.name)).any() for photo in sample)
    return bool(plain_ones > PLAIN_SHARE * len(sample))


def resume(config: ConfigDict, stored: dict[str, Any]) -> ConfigDict:
    """Returns the config with the recipe of the stored run, if it leaves that open."""
    if not config.train.choose_recipe:
        return config
    return apply(config, recipes.resume(*map(configs.flatten, (config, stored["config"]))))


def apply(config: ConfigDict, chosen: Mapping[str, Any]) -> ConfigDict:
    """Returns the config with these settings, which do not count as given by the user."""
    config = configs.load(config, chosen)
    config.train.given = tuple(chosen.get("train.given", ()))
    return config


def describe(config: ConfigDict) -> str:
    """Says what was chosen, and why, for a config that has its recipe."""
    backbone, given = config.model.backbone, config.train.given
    family = recipes.family(settings := configs.flatten(config))
    before = {**settings, **family.start}
    reason = recipes.sizes(settings) if recipes.size_decides(before) else "that backbone"
    words = f"{family.recipes[backbone].description} ({backbone})"
    words += f" for {config.train.epochs} epochs, chosen for {reason}"
    return words + (f", with your own {', '.join(given)}" if given else "")
