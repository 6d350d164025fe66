"""ConvNeXt (Liu et al., arXiv 2201.03545) and V2 (Woo et al., 2301.00808), with timm's names."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from cdnet.models.backbones import transformer
from cdnet.models.backbones.base import BackboneSpec, Layers, Stage
from cdnet.models.layers import Maps, gelu

EPSILON = 1e-6


class ResponseNorm(nn.Module):
    """V2's global response normalisation, which weighs each channel by its share of the energy."""

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        scale, bias = (
            self.param(n, nn.initializers.zeros, x.shape[-1:]) for n in ("scale", "bias")
        )
        # The small term keeps the gradient finite where a whole channel is zero.
        lengths = jnp.sqrt(jnp.square(x.astype(jnp.float32)).sum((1, 2), keepdims=True) + 1e-20)
        return x * (1 + scale * lengths / (lengths.mean(-1, keepdims=True) + EPSILON)) + bias


class PooledNorm(nn.Module):
    """The layer norm that follows the pooling, applied before it.

    All cells take the statistics of their mean, so that the mean of the result is the same.
    """

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        centred = x - x.astype(jnp.float32).mean((1, 2, 3), keepdims=True)
        variance = jnp.square(centred.mean((1, 2), keepdims=True)).mean(-1, keepdims=True)
        return (centred * jax.lax.rsqrt(variance + EPSILON) * scale + bias).astype(x.dtype)


class Block(nn.Module):
    """A residual block: a 7×7 depthwise convolution, and then a perceptron on each cell."""

    stores_convolutions: bool  # Whether the perceptron's weights are those of 1×1 convolutions.
    is_v2: bool

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        width, dense = x.shape[-1], transformer.dense_layers(layers.numerics)
        if self.stores_convolutions:
            dense = functools.partial(layers.conv, window=1, bias=True)
        y = nn.LayerNorm(name="norm")(layers.conv("conv_dw", width, 7, groups=width, bias=True)(x))
        y = gelu(dense(features=4 * width, name="mlp.fc1")(y))
        y = ResponseNorm(name="mlp.grn")(y) if self.is_v2 else y
        y = dense(features=width, name="mlp.fc2")(y)
        if not self.is_v2:
            y *= self.param("gamma", nn.initializers.constant(1e-6), (width,))
        return (x + y).astype(x.dtype)


def convnext(
    width: int, depths: tuple[int, ...], stores_convolutions: bool, is_v2: bool
) -> BackboneSpec:
    """Returns a ConvNeXt, whose stages are the stem and each block. Each level doubles `width`."""

    def stem(layers: Layers, x: Maps) -> Maps:
        x = layers.conv("stem.0", width, 4, stride=4, padding="VALID", bias=True)(x)
        return nn.LayerNorm(dtype=x.dtype, name="stem.1")(x)

    def block(level: int, index: int) -> Stage:
        name, halve = f"stages.{level}.blocks.{index}", f"stages.{level}.downsample"
        halves = level > 0 and index == 0

        def apply(layers: Layers, x: Maps) -> Maps:
            if halves:
                x, wide = nn.LayerNorm(name=f"{halve}.0")(x), 2 * x.shape[-1]
                x = layers.conv(f"{halve}.1", wide, 2, stride=2, padding="VALID", bias=True)(x)
            return Block(stores_convolutions, is_v2, name=name)(layers, x)

        return Stage((halve, name) if halves else (name,), 4 * 2**level, apply)

    *blocks, last = (block(level, i) for level, depth in enumerate(depths) for i in range(depth))
    norm = Stage(("head.norm",), last.stride, lambda _, x: PooledNorm(name="head.norm")(x))
    return BackboneSpec((Stage(("stem",), 4, stem), *blocks, last.then(norm)))


# Each size has a first width, the depth of each level, and `stores_convolutions`.
SIZES = {
    "atto": (40, (2, 2, 6, 2), True),
    "femto": (48, (2, 2, 6, 2), True),
    "pico": (64, (2, 2, 6, 2), True),
    "nano": (80, (2, 2, 8, 2), True),
    "tiny": (96, (3, 3, 9, 3), False),
    "small": (96, (3, 3, 27, 3), False),
    "base": (128, (3, 3, 27, 3), False),
    "large": (192, (3, 3, 27, 3), False),
}
MODELS = {f"convnext_{size}": convnext(*row, is_v2=False) for size, row in SIZES.items()} | {
    f"convnextv2_{size}": convnext(*row, is_v2=True)
    for size, row in SIZES.items()
    if size != "small"  # It has no published weights.
}
