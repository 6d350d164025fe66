"""What the vision transformers share: attention, the perceptron, and the list of stages."""

import functools
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdnet.models.backbones.base import Layers, Stage
from cdnet.models.layers import EVIDENCE, Maps, gelu, watch
from cdnet.models.numerics import Numerics

HEAD_WIDTH = 64

Tokens = Float[Array, "batch token channel"]


def dense_layers(numerics: Numerics) -> Callable[..., nn.Module]:
    """Returns `nn.Dense` with the settings that make it follow the policy."""
    return functools.partial(nn.Dense, dtype=numerics.dtype, dot_general=numerics.dot_general)


def attend(query: Tokens, key: Tokens, value: Tokens) -> Tokens:
    """Applies multi-head attention, with its softmax in float32."""
    shape = query.shape
    query, key, value = (
        each.reshape(*shape[:2], -1, HEAD_WIDTH).swapaxes(1, 2) for each in (query, key, value)
    )
    scores = jnp.einsum("bhqc,bhkc->bhqk", query * HEAD_WIDTH**-0.5, key)
    attended = nn.softmax(scores.astype(jnp.float32)).astype(value.dtype) @ value
    return attended.swapaxes(1, 2).reshape(shape)


def perceptron(numerics: Numerics, x: Array) -> Array:
    """Applies a block's two dense layers, which become part of the calling module."""
    dense, width = dense_layers(numerics), x.shape[-1]
    y = gelu(dense(4 * width, name="mlp.fc1")(x))
    return dense(width, name="mlp.fc2")(y)


def stages(
    embed: Stage, kind: Callable[..., nn.Module], names: Sequence[str], norm: str
) -> tuple[Stage, ...]:
    """Returns the stage that makes the tokens, and one for each block with these names.

    The stages pass tokens on. The last one returns a feature map in which each cell holds a
    patch's token and, beside it, the photo's class token.
    """
    patch = embed.stride

    def block(name: str) -> Stage:
        return Stage((name,), patch, lambda layers, x: kind(layers.numerics, name=name)(x))

    def last_block(layers: Layers, tokens: Tokens) -> Maps:
        (rows, columns), width = (side // patch for side in layers.image_shape), tokens.shape[-1]
        # Heat maps are made here, since after this block no patch can reach the class token.
        patches = watch(layers.backbone, EVIDENCE, tokens[:, 1:].reshape(-1, rows, columns, width))
        tokens = jnp.concatenate([tokens[:, :1], patches.reshape(-1, rows * columns, width)], 1)
        tokens = block(names[-1]).apply(layers, tokens)
        tokens = nn.LayerNorm(dtype=layers.numerics.dtype, name=norm)(tokens)
        cells = jnp.concatenate(jnp.broadcast_arrays(tokens[:, 1:], tokens[:, :1]), axis=-1)
        return cells.reshape(-1, rows, columns, 2 * width)

    return embed, *map(block, names[:-1]), Stage((names[-1], norm), patch, last_block)
