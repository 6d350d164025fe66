"""DINOv2 (Oquab et al., arXiv 2304.07193), with the parameter names of its authors' release."""

import functools
import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdnet.models.layers import EVIDENCE, Maps, Numerics, watch

PATCH = 14
HEAD_WIDTH = 64
TRAINED_GRID = 37  # Patches a side, at the 518 px of its last training.

Tokens = Float[Array, "batch token channel"]


def _bicubic(size: int) -> Float[np.ndarray, "size trained"]:
    """PyTorch's resampling matrix, whose kernel has a = -0.75; JAX's own has -0.5."""
    centres = (np.arange(size) + 0.5) * TRAINED_GRID / size - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    weights = np.where(
        gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
    )
    sources = np.eye(TRAINED_GRID)[taps.clip(0, TRAINED_GRID - 1)]
    return np.einsum("st,stg->sg", weights, sources).astype(np.float32)


class Embeddings(nn.Module):
    width: int

    @nn.compact
    def __call__(self, images: Maps) -> Tokens:
        window = (PATCH, PATCH)
        patches = nn.Conv(self.width, window, window, "VALID", name="patch_embeddings.projection")(
            images
        )
        batch, height, width, _ = patches.shape
        token = self.param("cls_token", nn.initializers.zeros, (1, 1, self.width))
        positions = self.param(
            "position_embeddings", nn.initializers.zeros, (1, 1 + TRAINED_GRID**2, self.width)
        )
        grid = positions[0, 1:].reshape(TRAINED_GRID, TRAINED_GRID, -1)
        patches += jnp.einsum("ya,abc,xb->yxc", _bicubic(height), grid, _bicubic(width))
        first = jnp.broadcast_to(token + positions[:, :1], (batch, 1, self.width))
        return jnp.concatenate([first, patches.reshape(batch, -1, self.width)], axis=1)


class LayerScale(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        return x * self.param("lambda1", nn.initializers.zeros, x.shape[-1:])


class Block(nn.Module):
    numerics: Numerics

    @nn.compact
    def __call__(self, tokens: Tokens) -> Tokens:
        batch, count, width = tokens.shape
        dense = functools.partial(
            nn.Dense, dtype=self.numerics.dtype, dot_general=self.numerics.product
        )
        x = tokens.reshape(-1, width)  # The sum of the residuals stays in float32.
        y = nn.LayerNorm(name="norm1")(x)
        query, key, value = (
            dense(width, name=f"attention.attention.{name}")(y)
            .reshape(batch, count, -1, HEAD_WIDTH)
            .swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = jnp.einsum("bhqc,bhkc->bhqk", query * HEAD_WIDTH**-0.5, key)
        y = nn.softmax(scores.astype(jnp.float32)).astype(value.dtype) @ value
        y = dense(width, name="attention.output.dense")(y.swapaxes(1, 2).reshape(-1, width))
        x += LayerScale(name="layer_scale1")(y)
        y = dense(4 * width, name="mlp.fc1")(nn.LayerNorm(name="norm2")(x))
        y = dense(width, name="mlp.fc2")(nn.gelu(y, approximate=False))
        return (x + LayerScale(name="layer_scale2")(y)).reshape(tokens.shape)


class DINOv2(nn.Module):
    """Each cell of its one map holds a patch's token, and beside it the photo's class token."""

    numerics: Numerics
    width: int
    layers: int
    without_last: int = 0  # Stop this many blocks early, and give the tokens as one row of cells.
    only_last: int = 0  # Go on from there, for a square photo.

    @nn.compact
    def __call__(self, x: Maps, *, train: bool, deepest: int) -> dict[int, Maps]:
        if self.only_last:
            tokens, grid = x[:, 0], (math.isqrt(x.shape[2]),) * 2
        else:
            tokens = Embeddings(self.width, name="embeddings")(x)
            grid = x.shape[1] // PATCH, x.shape[2] // PATCH
        for layer in range(self.layers - self.without_last)[-self.only_last :]:
            if layer == self.layers - 1:
                # After this block, no patch can reach the class token, which carries the answer.
                patches = watch(self, EVIDENCE, tokens[:, 1:].reshape(-1, *grid, self.width))
                patches = patches.reshape(-1, math.prod(grid), self.width)
                tokens = jnp.concatenate([tokens[:, :1], patches], axis=1)
            tokens = Block(self.numerics, name=f"encoder.layer.{layer}")(tokens)
        if self.without_last:
            return {PATCH: tokens[:, None]}
        tokens = nn.LayerNorm(dtype=self.numerics.dtype, name="layernorm")(tokens)
        cells = jnp.concatenate(jnp.broadcast_arrays(tokens[:, 1:], tokens[:, :1]), axis=-1)
        return {PATCH: cells.reshape(x.shape[0], *grid, 2 * self.width)}
