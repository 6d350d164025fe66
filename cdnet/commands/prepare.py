"""`cdnet prepare`"""

import argparse

from cdnet import config
from cdnet.data import dataset
from cdnet.models.settings import checked_architecture
from cdnet.training import start


def run(arguments: argparse.Namespace) -> None:
    settings = config.load(arguments.config, arguments.overrides)
    head = checked_architecture(settings).outline
    data = dataset.prepare(settings.data, head.per_pixel, head.attends)
    print(f"Photos: {data.cache.packs.folder}")
    if weights := start.published_weights(settings.model):
        print(f"Weights: {weights}")
