"""Give a run the recipe that suits its data, or the one that it began with."""

from typing import Any

from ml_collections import ConfigDict

from cdnet import config as configs
from cdnet import model_folder, recipes
from cdnet.data.dataset import Dataset
from cdnet.runtime import paths
from cdnet.runtime.console import log


def choose(config: ConfigDict, data: Dataset) -> ConfigDict:
    """Returns a new run's config with its recipe, if it leaves that open, and logs the choice."""
    if not config.train.choose_recipe:
        return config
    earlier = {}
    if config.model.start_from:
        network = model_folder.load(paths.as_path(config.model.start_from)).architecture
        earlier = {"model.backbone": network.backbone_name, "model.head": network.head_name}
    if not (chosen := recipes.choose(configs.flatten(config), len(data.photos), earlier)):
        log.info("Recipe: none is made for this network, so the config's settings stand")
        return configs.load(config, {"train.choose_recipe": False})
    config = configs.load(config, chosen)
    log.info("Recipe: %s", describe(config))
    return config


def resume(config: ConfigDict, stored: dict[str, Any]) -> ConfigDict:
    """Returns the config with the recipe of the stored run, if it leaves that open."""
    if not config.train.choose_recipe:
        return config
    return configs.load(
        config, recipes.resume(configs.flatten(config), configs.flatten(stored["config"]))
    )


def describe(config: ConfigDict) -> str:
    """Says what was chosen, and why, for a config that has its recipe."""
    backbone, kept = config.model.backbone, config.train.given
    recipe = recipes.RECIPES[backbone]
    is_named = config.model.start_from or "model.backbone" in kept
    reason = "that backbone" if is_named else recipes.reason(backbone)
    words = (
        f"{recipe.description} ({backbone}) for {config.train.epochs} epochs, chosen for {reason}"
    )
    return words + (f", with your own {', '.join(kept)}" if kept else "")
