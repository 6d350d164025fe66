"""A model of a few megabytes, for phones: MobileNetV4-small, with every layer learning."""

from cdnet.config import load


def get_config():
    return load("custom", {"train.recipes": "phone"})
