"""MobileNetV2 (Sandler et al., doi 10.1109/CVPR.2018.00474), with timm's parameter names."""

import flax.linen as nn

from cdnet.models.backbones.base import BackboneSpec, Layers, Stage, Weights
from cdnet.models.layers import Maps

# Each group of blocks has a width, a number of blocks, and the stride of its first block.
GROUPS = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
EXPANSION = 6
LAST_BLOCK = "blocks.6.0"


class InvertedResidual(nn.Module):
    """A block that widens, applies a depthwise convolution, and narrows again."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        wide = EXPANSION * x.shape[-1]
        y = layers.norm("bn1", nn.relu6)(layers.conv("conv_pw", wide, 1)(x))
        y = layers.conv("conv_dw", wide, 3, stride=self.stride, groups=wide)(y)
        y = layers.norm("bn2", nn.relu6)(y)
        y = layers.norm("bn3")(layers.conv("conv_pwl", self.width, 1)(y))
        return x + y if x.shape == y.shape else y


def mobilenet_v2(weights: Weights) -> BackboneSpec:
    """Returns MobileNetV2, whose stages are the stem and each inverted residual block."""

    def stem(layers: Layers, x: Maps) -> Maps:
        x = layers.norm("bn1", nn.relu6)(layers.conv("conv_stem", 32, 3, stride=2)(x))
        x = layers.conv("blocks.0.0.conv_dw", 32, 3, groups=32)(x)
        x = layers.norm("blocks.0.0.bn1", nn.relu6)(x)
        return layers.norm("blocks.0.0.bn2")(layers.conv("blocks.0.0.conv_pw", 16, 1)(x))

    def add_block(name: str, width: int, stride: int) -> None:
        def apply(layers: Layers, x: Maps) -> Maps:
            x = InvertedResidual(width, stride, name=name)(layers, x)
            if name == LAST_BLOCK:
                x = layers.norm("bn2", nn.relu6)(layers.conv("conv_head", 1280, 1)(x))
            return x

        modules = (name, "conv_head", "bn2") if name == LAST_BLOCK else (name,)
        stages.append(Stage(modules, stages[-1].stride * stride, apply))

    stages = [Stage(("conv_stem", "bn1", "blocks.0.0"), 2, stem)]
    for group, (width, blocks, stride) in enumerate(GROUPS, start=1):
        for block in range(blocks):
            add_block(f"blocks.{group}.{block}", width, stride if block == 0 else 1)
    return BackboneSpec(tuple(stages), weights)
