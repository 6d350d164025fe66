"""Masks of lesions and leaves, for severity. It chooses a recipe by how many masks there are."""

from cdnet import recipes
from cdnet.config import defaults


def get_config():
    config = defaults()
    config.update_from_flattened_dict(recipes.DECODER)
    config.train.choose_recipe = True
    config.train.recipes = "lesions"
    config.train.momentum = 0.9
    config.train.schedule = "cosine"
    return config
