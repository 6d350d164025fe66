"""The recommended config for your own photos. It chooses a recipe by how many there are."""

from cdnet import recipes
from cdnet.config import defaults


def get_config():
    config = defaults()
    config.update_from_flattened_dict(recipes.LINEAR_PROBE)
    config.train.choose_recipe = True
    config.train.momentum = 0.9
    config.train.label_smoothing = 0.1
    config.train.schedule = "cosine"
    return config
