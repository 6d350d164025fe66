"""Inception-ResNet-v2 (Szegedy et al., arXiv 1602.07261), with timm's parameter names."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from cdnet.models.backbones.base import BackboneSpec, Layers, Stage, Weights
from cdnet.models.cpu.fast_forms import unpadded
from cdnet.models.layers import Maps, max_pool

# Its unpadded layers make maps that do not line up with the photo, as a decoder needs them to.
# So every stage declares the stride of the last map, which is then the only one on offer.
STRIDE = 32
MIN_SIZE = 75  # The side of the image for which the last map has one cell.


class Unit(NamedTuple):
    """A convolution with its batch norm and ReLU."""

    width: int
    window: int | tuple[int, int] = 1
    stride: int = 1
    padding: str | None = None


def _halving(width: int) -> Unit:
    return Unit(width, 3, 2, "VALID")


Branches = tuple[list[Unit], ...]
MIXED: Branches = ([Unit(96)], [Unit(48), Unit(64, 5)], [Unit(64), Unit(96, 3), Unit(96, 3)])
BLOCK_A: Branches = ([Unit(32)], [Unit(32), Unit(32, 3)], [Unit(32), Unit(48, 3), Unit(64, 3)])
BLOCK_B: Branches = ([Unit(192)], [Unit(128), Unit(160, (1, 7)), Unit(192, (7, 1))])
BLOCK_C: Branches = ([Unit(192)], [Unit(192), Unit(224, (1, 3)), Unit(256, (3, 1))])
REDUCTION_A: Branches = ([_halving(384)], [Unit(256), Unit(256, 3), _halving(384)])
REDUCTION_B: Branches = (
    [Unit(256), _halving(384)],
    [Unit(256), _halving(288)],
    [Unit(256), Unit(288, 3), _halving(320)],
)


def _unit(layers: Layers, x: Maps, name: str, unit: Unit) -> Maps:
    width, window, stride, padding = unit
    x = layers.conv(f"{name}.conv", width, window, stride=stride, padding=padding)(x)
    return layers.norm(f"{name}.bn", nn.relu)(x)


def _branches(layers: Layers, x: Maps, name: str, branches: Branches) -> list[Maps]:
    """Returns the output of each branch, all of which read `x`."""
    outputs = []
    for number, units in enumerate(branches):
        y, branch = x, f"{name}.branch{number}"
        for index, unit in enumerate(units):
            y = _unit(layers, y, f"{branch}.{index}" if len(units) > 1 else branch, unit)
        outputs.append(y)
    return outputs


def _unpadded_max_pool(layers: Layers, x: Maps) -> Maps:
    return unpadded(lambda x: max_pool(x, layers.numerics), x, stride=2)


def _neighbourhood_mean(x: Maps) -> Maps:
    """Applies 3×3 average pooling at stride 1, over the cells that lie inside the map."""
    _, height, width, _ = x.shape
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    x = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    x = x[:, :, :-2] + x[:, :, 1:-1] + x[:, :, 2:]
    counts = np.outer(*(np.convolve(np.ones(side), np.ones(3), "same") for side in (height, width)))
    return x / counts[..., None].astype(x.dtype)


def _stem(layers: Layers, x: Maps) -> Maps:
    x = _unit(layers, x, "conv2d_1a", _halving(32))
    x = _unit(layers, x, "conv2d_2a", Unit(32, 3, padding="VALID"))
    x = _unpadded_max_pool(layers, _unit(layers, x, "conv2d_2b", Unit(64, 3)))
    x = _unit(layers, x, "conv2d_3b", Unit(80))
    x = _unpadded_max_pool(layers, _unit(layers, x, "conv2d_4a", Unit(192, 3, padding="VALID")))
    pooled = _unit(layers, _neighbourhood_mean(x), "mixed_5b.branch3.1", Unit(64))
    return jnp.concatenate([*_branches(layers, x, "mixed_5b", MIXED), pooled], -1)


def _residual(layers: Layers, x: Maps, name: str, branches: Branches, scale: float) -> Maps:
    """Adds the branches to the input, scaled down as section 3.3 does to steady training."""
    y = jnp.concatenate(_branches(layers, x, name, branches), -1)
    return x + scale * layers.conv(f"{name}.conv2d", x.shape[-1], 1, bias=True)(y)


def _last_block(layers: Layers, x: Maps) -> Maps:
    return _unit(layers, _residual(layers, x, "block8", BLOCK_C, 1.0), "conv2d_7b", Unit(1536))


def inception_resnet_v2(weights: Weights) -> BackboneSpec:
    """Returns Inception-ResNet-v2, whose stages are the stem, each block and each reduction."""

    def blocks(group: str, count: int, branches: Branches, scale: float) -> list[Stage]:
        def apply(name: str, layers: Layers, x: Maps) -> Maps:
            return nn.relu(_residual(layers, x, name, branches, scale))

        names = [f"{group}.{index}" for index in range(count)]
        return [Stage((name,), STRIDE, functools.partial(apply, name)) for name in names]

    def reduction(name: str, branches: Branches) -> Stage:
        def apply(layers: Layers, x: Maps) -> Maps:
            pooled = _unpadded_max_pool(layers, x).astype(layers.numerics.dtype)
            return jnp.concatenate([*_branches(layers, x, name, branches), pooled], -1)

        return Stage((name,), STRIDE, apply)

    stem = ("conv2d_1a", "conv2d_2a", "conv2d_2b", "conv2d_3b", "conv2d_4a", "mixed_5b")
    stages = (
        Stage(stem, STRIDE, _stem),
        *blocks("repeat", 10, BLOCK_A, 0.17),
        reduction("mixed_6a", REDUCTION_A),
        *blocks("repeat_1", 20, BLOCK_B, 0.1),
        reduction("mixed_7a", REDUCTION_B),
        *blocks("repeat_2", 9, BLOCK_C, 0.2),
        Stage(("block8", "conv2d_7b"), STRIDE, _last_block),
    )
    half = (0.5, 0.5, 0.5)
    return BackboneSpec(stages, weights, half, half, batch_norm_epsilon=1e-3, min_size=MIN_SIZE)
