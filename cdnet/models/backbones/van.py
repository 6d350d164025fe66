"""The Visual Attention Network (Guo et al., arXiv 2202.09741), with its authors' names."""

import functools

import flax.linen as nn

from cdnet.models.backbones.base import BackboneSpec, Layers, Stage
from cdnet.models.layers import Maps, gelu

# Each of VAN-B0's groups has a width, a number of blocks, and its feed-forward expansion.
GROUPS = ((32, 3, 8), (64, 3, 8), (160, 5, 4), (256, 2, 4))
LAYER_SCALE = nn.initializers.constant(0.01)


class LargeKernelAttention(nn.Module):
    """Gates a map by a 21×21 convolution of itself, decomposed into three (equations 1 and 2)."""

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        width = x.shape[-1]
        conv = functools.partial(layers.conv, features=width, bias=True)
        local = conv("conv0", window=5, groups=width)(x)
        long_range = conv("conv_spatial", window=7, groups=width, dilation=3)(local)
        return x * conv("conv1", window=1)(long_range)


class Block(nn.Module):
    """Large-kernel attention, and then a feed-forward network with a depthwise convolution."""

    expansion: int

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        width, wide = x.shape[-1], self.expansion * x.shape[-1]
        conv = functools.partial(layers.conv, bias=True)
        normalised = layers.norm("norm1")(x)
        y = gelu(conv("attn.proj_1", width, 1)(normalised))
        y = LargeKernelAttention(name="attn.spatial_gating_unit")(layers, y)
        y = conv("attn.proj_2", width, 1)(y) + normalised
        x += self.param("layer_scale_1", LAYER_SCALE, (width,)) * y
        y = conv("mlp.fc1", wide, 1)(layers.norm("norm2")(x))
        y = gelu(conv("mlp.dwconv.dwconv", wide, 3, groups=wide)(y))
        return x + self.param("layer_scale_2", LAYER_SCALE, (width,)) * conv("mlp.fc2", width, 1)(y)


def van_b0() -> BackboneSpec:
    """Returns VAN-B0, whose stages are the first patch embedding and each block.

    A later group's embedding belongs to its first block, and each group's norm to its last.
    """

    def group(number: int, width: int, count: int, expansion: int) -> list[Stage]:
        stride, embedding, norm = 2 * 2**number, f"patch_embed{number}", f"norm{number}"

        def embed(layers: Layers, x: Maps) -> Maps:
            window, step = (7, 4) if number == 1 else (3, 2)
            x = layers.conv(f"{embedding}.proj", width, window, stride=step, bias=True)(x)
            return layers.norm(f"{embedding}.norm")(x)

        def block(name: str) -> Stage:
            return Stage((name,), stride, lambda layers, x: Block(expansion, name=name)(layers, x))

        def normalise(layers: Layers, x: Maps) -> Maps:
            return nn.LayerNorm(dtype=layers.numerics.dtype, name=norm)(x)

        start = Stage((embedding,), stride, embed)
        first, *middle, last = (block(f"block{number}.{index}") for index in range(count))
        opening = [start, first] if number == 1 else [start.then(first)]
        return [*opening, *middle, last.then(Stage((norm,), stride, normalise))]

    stages = (stage for number, row in enumerate(GROUPS, start=1) for stage in group(number, *row))
    half = (0.5, 0.5, 0.5)  # The default of the version of timm that its authors trained with.
    return BackboneSpec(tuple(stages), None, half, half)
