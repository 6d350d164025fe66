"""ResMLP (Touvron et al., arXiv 2105.03404), with timm's parameter names."""

import flax.linen as nn
from jaxtyping import Array

from cdnet.models.backbones.base import BackboneSpec, Layers, Stage, Weights
from cdnet.models.backbones.transformer import dense_layers
from cdnet.models.layers import Maps, gelu

WIDTH = 384
DEPTH = 12
PATCH = 16
SIZE = 224  # The layers across patches have a weight for each pair of them, which fixes the size.
LAYER_SCALE = nn.initializers.constant(0.1)  # The paper's value for twelve blocks.


class Affine(nn.Module):
    """Rescales and shifts each channel, in place of a normalisation (equation 1)."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        alpha = self.param("alpha", nn.initializers.ones, (1, 1, WIDTH))
        return alpha * x + self.param("beta", nn.initializers.zeros, (1, 1, WIDTH))


class Block(nn.Module):
    """A linear layer across the patches, and then a perceptron across the channels."""

    @nn.compact
    def __call__(self, layers: Layers, maps: Maps) -> Maps:
        dense, patches = dense_layers(layers.numerics), maps.shape[1] * maps.shape[2]
        x = maps.reshape(-1, patches, WIDTH)
        y = dense(patches, name="linear_tokens")(Affine(name="norm1")(x).swapaxes(1, 2))
        x += self.param("ls1", LAYER_SCALE, (WIDTH,)) * y.swapaxes(1, 2)
        y = gelu(dense(4 * WIDTH, name="mlp_channels.fc1")(Affine(name="norm2")(x)))
        x += self.param("ls2", LAYER_SCALE, (WIDTH,)) * dense(WIDTH, name="mlp_channels.fc2")(y)
        return x.reshape(maps.shape)


def resmlp_s12(weights: Weights) -> BackboneSpec:
    """Returns ResMLP-S12, whose stages are the patch embedding and each block."""

    def stem(layers: Layers, x: Maps) -> Maps:
        return layers.conv("stem.proj", WIDTH, PATCH, stride=PATCH, padding="VALID", bias=True)(x)

    def block(index: int) -> Stage:
        name = f"blocks.{index}"
        return Stage((name,), PATCH, lambda layers, x: Block(name=name)(layers, x))

    def norm(layers: Layers, x: Maps) -> Maps:
        return Affine(name="norm")(x).astype(layers.numerics.dtype)

    *blocks, last = map(block, range(DEPTH))
    stages = (Stage(("stem",), PATCH, stem), *blocks, last.then(Stage(("norm",), PATCH, norm)))
    return BackboneSpec(stages, weights, fixed_size=SIZE)
