"""The config for your own photos if you have more time. It chooses among larger recipes."""

from cdnet.config import load


def get_config():
    return load("custom", {"train.recipes": "large"})
