"""CoAtNet (Dai et al., arXiv 2106.04803), as timm's `coatnet_nano_rw_224` builds and names it."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdnet.models.backbones.base import BackboneSpec, Layers, Stage, Weights
from cdnet.models.layers import Maps, gelu, squeeze_and_excite, windows_2x2

# Each group has a width and a number of blocks, the first of which halves the map.
GROUPS = ((64, 3), (128, 4), (256, 6), (512, 3))
CONVOLUTIONAL_GROUPS = 2  # The others are transformers: the paper's C-C-T-T layout.
EXPANSION = 4
HEAD_WIDTH = 32
TRAINED_SIZE = 224


def _halve(x: Maps) -> Maps:
    return windows_2x2(x).mean((2, 4))


def _shortcut(layers: Layers, x: Maps, width: int) -> Maps:
    """Returns the identity branch of a block that halves the map (equations 4 and 5)."""
    x = _halve(x)
    return x if x.shape[-1] == width else layers.conv("shortcut.expand", width, 1, bias=True)(x)


def offsets(side: int, trained: int) -> Float[np.ndarray, "query key offset"]:
    """Returns the weights that look up each pair's offset along one axis of a bias table.

    For a side other than the trained one they interpolate linearly, as in appendix A.1.
    """
    cells = np.arange(side)
    scaled = (cells[:, None] - cells) * (2 * trained - 1) / (2 * side - 1)
    gaps = scaled.clip(1 - trained, trained - 1)[..., None] - np.arange(1 - trained, trained)
    return np.maximum(1 - np.abs(gaps), 0).astype(np.float32)


class MBConv(nn.Module):
    """A pre-activation inverted bottleneck, with squeeze-and-excitation."""

    width: int
    halves: bool

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        wide, y = EXPANSION * x.shape[-1], layers.norm("pre_norm")(x)
        if self.halves:
            x, y = _shortcut(layers, x, self.width), _halve(y)
        y = layers.norm("norm1", nn.silu)(layers.conv("conv1_1x1", wide, 1)(y))
        y = layers.norm("norm2", nn.silu)(layers.conv("conv2_kxk", wide, 3, groups=wide)(y))
        y = squeeze_and_excite(y, wide // 4, nn.silu, layers.numerics, ("se.fc1", "se.fc2"))
        return x + layers.conv("conv3_1x1", self.width, 1, bias=True)(y)


class RelativeAttention(nn.Module):
    """Self-attention whose scores get a learnt bias for each offset between cells (equation 3)."""

    width: int
    trained_side: int

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        _, rows, columns, channels = x.shape
        heads = channels // HEAD_WIDTH
        projected = layers.conv("qkv", 3 * channels, 1, bias=True)(x)
        projected = projected.reshape(-1, rows * columns, heads, 3 * HEAD_WIDTH).swapaxes(1, 2)
        query, key, value = jnp.split(projected, 3, -1)
        scores = jnp.einsum("bhqc,bhkc->bhqk", query * HEAD_WIDTH**-0.5, key)
        y = nn.softmax(scores + self.bias(rows, columns, heads)).astype(value.dtype) @ value
        return layers.conv("proj", self.width, 1, bias=True)(y.swapaxes(1, 2).reshape(x.shape))

    @nn.nowrap
    def bias(self, rows: int, columns: int, heads: int) -> Float[Array, "head query key"]:
        """Reads the table by matrix products, whose gradient is faster than an indexing's."""
        span = 2 * self.trained_side - 1
        table = self.param(
            "rel_pos.relative_position_bias_table", nn.initializers.normal(0.02), (span**2, heads)
        ).reshape(span, span, heads)
        bias = jnp.einsum("yza,abh->hyzb", offsets(rows, self.trained_side), table)
        bias = jnp.einsum("hyzb,xwb->hyxzw", bias, offsets(columns, self.trained_side))
        return bias.reshape(heads, rows * columns, rows * columns)


class Transformer(nn.Module):
    """A pre-norm block of relative attention and a two-layer perceptron."""

    width: int
    halves: bool
    trained_side: int

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        y = nn.LayerNorm(name="norm1.norm" if self.halves else "norm1")(x)
        if self.halves:
            x, y = _shortcut(layers, x, self.width), _halve(y)
        x += RelativeAttention(self.width, self.trained_side, name="attn")(layers, y)
        y = nn.LayerNorm(name="norm2")(x)
        y = gelu(layers.conv("mlp.fc1", EXPANSION * self.width, 1, bias=True)(y))
        return x + layers.conv("mlp.fc2", self.width, 1, bias=True)(y)


def coatnet(weights: Weights) -> BackboneSpec:
    """Returns a CoAtNet, whose stages are the stem and each block."""

    def stem(layers: Layers, x: Maps) -> Maps:
        x = layers.norm("stem.norm1", nn.silu)(layers.conv("stem.conv1", 32, 3, stride=2)(x))
        return layers.conv("stem.conv2", 64, 3)(x)

    def block(group: int, index: int) -> Stage:
        name, stride, width = f"stages.{group}.blocks.{index}", 4 * 2**group, GROUPS[group][0]

        def apply(layers: Layers, x: Maps) -> Maps:
            if group < CONVOLUTIONAL_GROUPS:
                return MBConv(width, index == 0, name=name)(layers, x)
            return Transformer(width, index == 0, TRAINED_SIZE // stride, name=name)(layers, x)

        return Stage((name,), stride, apply)

    def norm(layers: Layers, x: Maps) -> Maps:
        return nn.LayerNorm(dtype=layers.numerics.dtype, name="norm")(x)

    *blocks, last = (block(group, i) for group, (_, n) in enumerate(GROUPS) for i in range(n))
    stages = (Stage(("stem",), 2, stem), *blocks, last.then(Stage(("norm",), last.stride, norm)))
    half = (0.5, 0.5, 0.5)
    return BackboneSpec(stages, weights, half, half)
