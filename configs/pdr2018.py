"""The MFA network on PDR2018 (AI Challenger 2018), with the recipe of Zuo et al."""

from cdnet.config import defaults


def get_config():
    config = defaults()
    config.data.name = "pdr2018"
    config.data.val_fraction = 0.0
    config.train.keep = "last"
    return config
