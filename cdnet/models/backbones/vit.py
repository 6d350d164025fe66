"""ViT (Dosovitskiy et al., arXiv 2010.11929) and DeiT (2012.12877), with timm's parameter names."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from cdnet.models.backbones import transformer
from cdnet.models.backbones.base import BackboneSpec, Layers, Stage
from cdnet.models.backbones.transformer import Tokens
from cdnet.models.layers import Maps
from cdnet.models.numerics import Numerics


def _bicubic(size: int, trained: int) -> Float[np.ndarray, "size trained"]:
    """Returns the matrix of bicubic resampling with antialiasing, which has a = -0.5."""
    centres = (np.arange(size) + 0.5) * trained / size - 0.5
    gap = np.abs(np.arange(trained) - centres[:, None]) / max(trained / size, 1)
    near, far = (1.5 * gap - 2.5) * gap**2 + 1, -0.5 * (gap - 1) * (gap - 2) ** 2
    weights = np.select([gap <= 1, gap < 2], [near, far])
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


class Block(nn.Module):
    """A pre-norm transformer block: self-attention, and then a two-layer perceptron."""

    numerics: Numerics

    @nn.compact
    def __call__(self, tokens: Tokens) -> Tokens:
        dense, (batch, count, width) = transformer.dense_layers(self.numerics), tokens.shape
        x = tokens.reshape(-1, width)  # The sum of the residuals stays in float32.
        y = dense(3 * width, name="attn.qkv")(nn.LayerNorm(name="norm1")(x))
        y = transformer.attend(*jnp.split(y.reshape(batch, count, -1), 3, axis=-1))
        x += dense(width, name="attn.proj")(y.reshape(x.shape))
        x += transformer.perceptron(self.numerics, nn.LayerNorm(name="norm2")(x))
        return x.reshape(tokens.shape)


def vit(width: int, depth: int, patch: int, trained_size: int) -> BackboneSpec:
    """Returns a ViT, whose stages are the embeddings and each transformer block."""
    side = trained_size // patch

    def embed(layers: Layers, images: Maps) -> Tokens:
        options = {"stride": patch, "padding": "VALID", "bias": True}
        patches = layers.conv("patch_embed.proj", width, patch, **options)(images)
        batch, rows, columns, _ = patches.shape
        normal = nn.initializers.normal(0.02)
        token = layers.backbone.param("cls_token", normal, (1, 1, width))
        positions = layers.backbone.param("pos_embed", normal, (1, 1 + side**2, width))
        grid = positions[0, 1:].reshape(side, side, width)
        patches += jnp.einsum("ya,abc,xb->yxc", _bicubic(rows, side), grid, _bicubic(columns, side))
        first = jnp.broadcast_to(token + positions[:, :1], (batch, 1, width))
        return jnp.concatenate([first, patches.reshape(batch, -1, width)], axis=1)

    first = Stage(("patch_embed", "cls_token", "pos_embed"), patch, embed)
    blocks = [f"blocks.{index}" for index in range(depth)]
    return BackboneSpec(
        transformer.stages(first, Block, blocks, "norm"),
        bfloat16_on_cpus=True,
        has_class_token=True,
    )


TINY, SMALL, BASE, LARGE = (192, 12), (384, 12), (768, 12), (1024, 24)  # Widths and depths.
MODELS = {
    "vit_tiny_patch16_224": vit(*TINY, 16, 224),
    "vit_tiny_patch16_384": vit(*TINY, 16, 384),
    "vit_small_patch16_224": vit(*SMALL, 16, 224),
    "vit_small_patch16_384": vit(*SMALL, 16, 384),
    "vit_small_patch32_224": vit(*SMALL, 32, 224),
    "vit_base_patch16_224": vit(*BASE, 16, 224),
    "vit_base_patch16_384": vit(*BASE, 16, 384),
    "vit_base_patch32_224": vit(*BASE, 32, 224),
    "vit_large_patch16_224": vit(*LARGE, 16, 224),
    "deit_tiny_patch16_224": vit(*TINY, 16, 224),
    "deit_small_patch16_224": vit(*SMALL, 16, 224),
    "deit_base_patch16_224": vit(*BASE, 16, 224),
}
