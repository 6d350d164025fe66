"""The MFA network on PlantDoc, with the recipe of Zuo et al."""

from cdnet.config import defaults


def get_config():
    config = defaults()
    config.data.name = "plantdoc"
    config.data.val_fraction = 0.0
    config.train.keep = "last"
    return config
