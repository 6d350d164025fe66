"""`cdnet prepare`"""

import argparse

from cdnet import config
from cdnet.data import dataset
from cdnet.training import start
from cdnet.workflows import train


def run(arguments: argparse.Namespace) -> None:
    settings = config.load(arguments.config, arguments.overrides)
    head = train.check_model(settings)
    data = dataset.prepare(settings.data, head.per_pixel, head.attends)
    print(f"Photos: {data.cache.packs.folder}")
    if weights := start.published_weights(settings.model):
        print(f"Weights: {weights}")
