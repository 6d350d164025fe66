"""ResNet (He et al., doi 10.1109/CVPR.2016.90), with timm's strides and parameter names."""

import functools
from collections.abc import Callable

import flax.linen as nn

from cdnet.models.backbones.base import BackboneSpec, Layers, Stage
from cdnet.models.layers import Maps, max_pool, squeeze_and_excite


def _add_shortcut(layers: Layers, x: Maps, y: Maps, stride: int) -> Maps:
    """Ends a block that made `y` from `x`."""
    if x.shape != y.shape:
        x = layers.conv("downsample.0", y.shape[-1], 1, stride=stride)(x)
        x = layers.norm("downsample.1")(x)
    return nn.relu(x + y)


class BasicBlock(nn.Module):
    """A residual block of two 3×3 convolutions."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        y = layers.norm("bn1", nn.relu)(layers.conv("conv1", self.width, 3, stride=self.stride)(x))
        y = layers.norm("bn2")(layers.conv("conv2", self.width, 3)(y))
        return _add_shortcut(layers, x, y, self.stride)


class Bottleneck(nn.Module):
    """A residual block that narrows to `width` channels, and widens to four times as many."""

    width: int
    stride: int
    widening: int = 1  # Wide ResNets multiply the narrow part's width by this.
    excites: bool = False  # Whether it has squeeze-and-excitation, as in SE-ResNet.

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        narrow, wide = self.widening * self.width, 4 * self.width
        y = layers.norm("bn1", nn.relu)(layers.conv("conv1", narrow, 1)(x))
        y = layers.norm("bn2", nn.relu)(layers.conv("conv2", narrow, 3, stride=self.stride)(y))
        y = layers.norm("bn3")(layers.conv("conv3", wide, 1)(y))
        if self.excites:
            y = squeeze_and_excite(y, wide // 16, nn.relu, layers.numerics, ("se.fc1", "se.fc2"))
        return _add_shortcut(layers, x, y, self.stride)


def resnet(kind: Callable[..., nn.Module], blocks_per_layer: tuple[int, ...]) -> BackboneSpec:
    """Returns a ResNet, whose stages are the stem and each residual block."""

    def stem(layers: Layers, x: Maps) -> Maps:
        return layers.norm("bn1", nn.relu)(layers.conv("conv1", 64, 7, stride=2)(x))

    def block(layer: int, index: int) -> Stage:
        name, stride = f"layer{layer + 1}.{index}", 2 if layer > 0 and index == 0 else 1

        def apply(layers: Layers, x: Maps) -> Maps:
            x = max_pool(x, layers.numerics) if layer == index == 0 else x
            return kind(64 * 2**layer, stride, name=name)(layers, x)

        return Stage((name,), 4 * 2**layer, apply)

    blocks = (block(layer, i) for layer, count in enumerate(blocks_per_layer) for i in range(count))
    return BackboneSpec((Stage(("conv1", "bn1"), 2, stem), *blocks))


MODELS = {
    "resnet18": resnet(BasicBlock, (2, 2, 2, 2)),
    "resnet34": resnet(BasicBlock, (3, 4, 6, 3)),
    "resnet50": resnet(Bottleneck, (3, 4, 6, 3)),
    "resnet101": resnet(Bottleneck, (3, 4, 23, 3)),
    "resnet152": resnet(Bottleneck, (3, 8, 36, 3)),
    "wide_resnet50_2": resnet(functools.partial(Bottleneck, widening=2), (3, 4, 6, 3)),
    "wide_resnet101_2": resnet(functools.partial(Bottleneck, widening=2), (3, 4, 23, 3)),
    "seresnet50": resnet(functools.partial(Bottleneck, excites=True), (3, 4, 6, 3)),
}
