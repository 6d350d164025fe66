"""The MFA network on FGVC8 (Plant Pathology 2021), with the recipe of Zuo et al."""

from cdnet.config import defaults


def get_config():
    config = defaults()
    config.data.name = "fgvc8"
    config.data.val_fraction = 0.0
    config.train.keep = "last"
    return config
