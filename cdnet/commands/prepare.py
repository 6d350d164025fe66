"""`cdnet prepare`"""

import argparse

from cdnet import config
from cdnet.data import dataset
from cdnet.models import backbones, pretrained


def run(arguments: argparse.Namespace) -> None:
    settings = config.load(arguments.config, arguments.overrides)
    model = settings.model
    backbones.named(model.backbone)
    data = dataset.prepare(settings.data)
    print(f"Photos: {data.cache.packs.folder}")
    if model.pretrained and not model.start_from:
        print(f"Weights: {pretrained.find(model.backbone, model.weights)}")
