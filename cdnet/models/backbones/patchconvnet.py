"""PatchConvNet (Touvron et al., arXiv 2112.13692), with its authors' parameter names."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdnet.models.backbones.base import BackboneSpec, Layers, Stage
from cdnet.models.backbones.transformer import dense_layers
from cdnet.models.layers import EVIDENCE, Maps, gelu, squeeze_and_excite, watch

WIDTH = 384
DEPTH = 60
PATCH = 16
STEM_WIDTHS = (48, 96, 192, WIDTH)  # Each of these convolutions halves the map.
LAYER_SCALE = nn.initializers.constant(1e-4)

Token = Float[Array, "batch 1 channel"]


class Block(nn.Module):
    """A residual block of the trunk, in which a depthwise convolution mixes the patches."""

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        y = nn.LayerNorm(name="norm1")(x)
        y = gelu(layers.conv("attn.qkv_pos.0", WIDTH, 1, bias=True)(y))
        y = gelu(layers.conv("attn.qkv_pos.2", WIDTH, 3, groups=WIDTH, bias=True)(y))
        gate = ("attn.qkv_pos.4.conv_reduce", "attn.qkv_pos.4.conv_expand")
        y = squeeze_and_excite(y, WIDTH // 4, nn.relu, layers.numerics, gate)
        y = layers.conv("attn.qkv_pos.5", WIDTH, 1, bias=True)(y)
        return x + self.param("gamma_1", LAYER_SCALE, (WIDTH,)) * y


class AttentionPooling(nn.Module):
    """The class token attends to itself and the patches, with one head, and passes a perceptron.

    Returns the token, and the normalised patches that it read.
    """

    @nn.compact
    def __call__(self, layers: Layers, token: Token, x: Maps) -> tuple[Token, Maps]:
        norm, dense = nn.LayerNorm(name="norm1"), dense_layers(layers.numerics)
        # Heat maps are made here, where the patches' weights in the pooling are yet to be decided.
        patches = watch(layers.backbone, EVIDENCE, norm(x))
        tokens = jnp.concatenate([norm(token), patches.reshape(x.shape[0], -1, WIDTH)], 1)
        query = dense(WIDTH, name="attn.q")(tokens[:, :1])
        key, value = (dense(WIDTH, name=f"attn.{name}")(tokens) for name in "kv")
        scores = jnp.einsum("bqc,bkc->bqk", query * WIDTH**-0.5, key)
        y = nn.softmax(scores.astype(jnp.float32)).astype(value.dtype) @ value
        token += self.param("gamma_1", LAYER_SCALE, (WIDTH,)) * dense(WIDTH, name="attn.proj")(y)
        y = gelu(dense(3 * WIDTH, name="mlp.fc1")(nn.LayerNorm(name="norm2")(token)))
        token += self.param("gamma_2", LAYER_SCALE, (WIDTH,)) * dense(WIDTH, name="mlp.fc2")(y)
        return token, patches


def _pool(layers: Layers, x: Maps) -> Maps:
    """Returns a map whose mean is the class token, and whose cells differ as the patches do.

    So the linear head gives the published classifier, and other heads still get a map.
    """
    token = layers.backbone.param("cls_token", nn.initializers.normal(0.02), (1, 1, WIDTH))
    token = jnp.broadcast_to(token, (x.shape[0], 1, WIDTH))
    token, patches = AttentionPooling(name="blocks_token_only.0")(layers, token, x)
    cells = nn.LayerNorm(name="norm")(token)[:, None] + patches
    return (cells - patches.mean((1, 2), keepdims=True)).astype(layers.numerics.dtype)


def patchconvnet_s60() -> BackboneSpec:
    """Returns PatchConvNet-S60, whose stages are each stem layer, each block and the pooling."""

    def stem_layer(index: int) -> Stage:
        name = f"patch_embed.proj.{2 * index}.0"

        def apply(layers: Layers, x: Maps) -> Maps:
            x = layers.conv(name, STEM_WIDTHS[index], 3, stride=2)(x)
            return x if index == len(STEM_WIDTHS) - 1 else gelu(x)

        return Stage((name,), 2 * 2**index, apply)

    def block(index: int) -> Stage:
        name = f"blocks.{index}"
        return Stage((name,), PATCH, lambda layers, x: Block(name=name)(layers, x))

    stem = map(stem_layer, range(len(STEM_WIDTHS)))
    pooling = Stage(("cls_token", "blocks_token_only", "norm"), PATCH, _pool)
    return BackboneSpec((*stem, *map(block, range(DEPTH)), pooling))
