"""DINOv2 (Oquab et al., arXiv 2304.07193), with the parameter names of its authors' release."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdnet.models.backbones import transformer
from cdnet.models.backbones.base import BackboneSpec, Stage, Weights
from cdnet.models.backbones.transformer import Tokens
from cdnet.models.layers import Maps
from cdnet.models.numerics import Numerics

PATCH = 14
TRAINED_GRID = 37  # The number of patches along a side at 518 px, the size of its last training.


def _bicubic(size: int) -> Float[np.ndarray, "size trained"]:
    """Returns PyTorch's bicubic resampling matrix, which has a = -0.75 where JAX has -0.5."""
    centres = (np.arange(size) + 0.5) * TRAINED_GRID / size - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    weights = np.where(
        gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
    )
    sources = np.eye(TRAINED_GRID)[taps.clip(0, TRAINED_GRID - 1)]
    return np.einsum("st,stg->sg", weights, sources).astype(np.float32)


class Embeddings(nn.Module):
    """Turns images into a class token and patch tokens, with resampled position embeddings."""

    width: int

    @nn.compact
    def __call__(self, images: Maps) -> Tokens:
        window = (PATCH, PATCH)
        patches = nn.Conv(self.width, window, window, "VALID", name="patch_embeddings.projection")(
            images
        )
        batch, height, width, _ = patches.shape
        normal = nn.initializers.normal(0.02)
        token = self.param("cls_token", normal, (1, 1, self.width))
        positions = self.param("position_embeddings", normal, (1, 1 + TRAINED_GRID**2, self.width))
        grid = positions[0, 1:].reshape(TRAINED_GRID, TRAINED_GRID, -1)
        patches += jnp.einsum("ya,abc,xb->yxc", _bicubic(height), grid, _bicubic(width))
        first = jnp.broadcast_to(token + positions[:, :1], (batch, 1, self.width))
        return jnp.concatenate([first, patches.reshape(batch, -1, self.width)], axis=1)


class LayerScale(nn.Module):
    """Multiplies each channel by a learnt factor."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return x * self.param("lambda1", nn.initializers.ones, x.shape[-1:])


class Block(nn.Module):
    """A pre-norm transformer block: self-attention, and then a two-layer perceptron."""

    numerics: Numerics

    @nn.compact
    def __call__(self, tokens: Tokens) -> Tokens:
        dense, width = transformer.dense_layers(self.numerics), tokens.shape[-1]
        x = tokens.reshape(-1, width)  # The sum of the residuals stays in float32.
        y = nn.LayerNorm(name="norm1")(x)
        query, key, value = (
            dense(width, name=f"attention.attention.{name}")(y).reshape(tokens.shape)
            for name in ("query", "key", "value")
        )
        y = transformer.attend(query, key, value).reshape(x.shape)
        x += LayerScale(name="layer_scale1")(dense(width, name="attention.output.dense")(y))
        y = transformer.perceptron(self.numerics, nn.LayerNorm(name="norm2")(x))
        return (x + LayerScale(name="layer_scale2")(y)).reshape(tokens.shape)


def dinov2(weights: Weights, width: int, depth: int) -> BackboneSpec:
    """Returns a DINOv2, whose stages are the embeddings and each transformer block."""
    first = Stage(("embeddings",), PATCH, lambda _, x: Embeddings(width, name="embeddings")(x))
    blocks = [f"encoder.layer.{index}" for index in range(depth)]
    stages = transformer.stages(first, Block, blocks, norm="layernorm")
    return BackboneSpec(stages, weights, bfloat16_on_cpus=True, has_class_token=True)
