"""Backbones by name. Each maps normalised images to its feature maps by stride."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn

from cdnet.errors import UserError
from cdnet.models.backbones.densenet import DenseNet121
from cdnet.models.backbones.dinov2 import DINOv2
from cdnet.models.backbones.mobilenet import MobileNetV2
from cdnet.models.backbones.resnet import ResNet50
from cdnet.models.backbones.small_cnn import SmallCNN


@dataclasses.dataclass(frozen=True)
class Backbone:
    module: Callable[..., nn.Module]
    repository: str | None  # Of its published weights, on Hugging Face.


BACKBONES = {
    "densenet121": Backbone(DenseNet121, "timm/densenet121.ra_in1k"),
    "resnet50": Backbone(ResNet50, "timm/resnet50.a1_in1k"),
    "mobilenetv2": Backbone(MobileNetV2, "timm/mobilenetv2_100.ra_in1k"),
    "dinov2_small": Backbone(functools.partial(DINOv2, width=384), "facebook/dinov2-small"),
    "dinov2_base": Backbone(functools.partial(DINOv2, width=768), "facebook/dinov2-base"),
    "small_cnn": Backbone(SmallCNN, None),
}


def named(name: str) -> Backbone:
    if name not in BACKBONES:
        raise UserError(f"There is no backbone '{name}'. Choose from: {', '.join(BACKBONES)}.")
    return BACKBONES[name]
