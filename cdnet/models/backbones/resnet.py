"""ResNet (He et al., doi 10.1109/CVPR.2016.90), with timm's strides and parameter names."""

import flax.linen as nn

from cdnet.models.backbones.base import BackboneSpec, Layers, Stage, Weights
from cdnet.models.layers import Maps, max_pool


class Bottleneck(nn.Module):
    """A residual block that narrows to `width` channels, and widens to four times as many."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        y = layers.norm("bn1", nn.relu)(layers.conv("conv1", self.width, 1)(x))
        y = layers.norm("bn2", nn.relu)(layers.conv("conv2", self.width, 3, stride=self.stride)(y))
        y = layers.norm("bn3")(layers.conv("conv3", 4 * self.width, 1)(y))
        if x.shape != y.shape:
            x = layers.conv("downsample.0", 4 * self.width, 1, stride=self.stride)(x)
            x = layers.norm("downsample.1")(x)
        return nn.relu(x + y)


def resnet(weights: Weights, blocks_per_layer: tuple[int, ...]) -> BackboneSpec:
    """Returns a ResNet, whose stages are the stem and each residual block."""

    def stem(layers: Layers, x: Maps) -> Maps:
        return layers.norm("bn1", nn.relu)(layers.conv("conv1", 64, 7, stride=2)(x))

    def block(layer: int, index: int) -> Stage:
        name, stride = f"layer{layer + 1}.{index}", 2 if layer > 0 and index == 0 else 1

        def apply(layers: Layers, x: Maps) -> Maps:
            x = max_pool(x, layers.numerics) if layer == index == 0 else x
            return Bottleneck(64 * 2**layer, stride, name=name)(layers, x)

        return Stage((name,), 4 * 2**layer, apply)

    blocks = (block(layer, i) for layer, count in enumerate(blocks_per_layer) for i in range(count))
    return BackboneSpec((Stage(("conv1", "bn1"), 2, stem), *blocks), weights)
