"""DenseNet121 (Huang et al., doi 10.1109/CVPR.2017.243), with timm's parameter names."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from cdnet.models.layers import BatchNorm, Conv, Maps, Moments, Numerics, max_pool, quads

GROWTH = 32
LAYERS_PER_BLOCK = (6, 12, 24, 16)


class DenseLayer(nn.Module):
    numerics: Numerics
    train: bool

    @nn.compact
    def __call__(self, x: Maps, moments: Moments) -> Maps:
        x = nn.relu(BatchNorm(self.train, name="norm1")(x, moments))
        x = Conv(4 * GROWTH, 1, self.numerics, name="conv1")(x)
        x = nn.relu(BatchNorm(self.train, name="norm2")(x))
        return Conv(GROWTH, 3, self.numerics, name="conv2")(x)


class DenseBlock(nn.Module):
    """Every layer normalises the same earlier channels, so each is measured only once."""

    layers: int
    numerics: Numerics
    train: bool

    @nn.compact
    def __call__(self, x: Maps) -> tuple[Maps, Moments]:
        moments = Moments.of(x)
        for layer in range(1, self.layers + 1):
            new = DenseLayer(self.numerics, self.train, name=f"denselayer{layer}")(x, moments)
            x, moments = jax.tree.map(
                lambda *parts: jnp.concatenate(parts, axis=-1), (x, moments), (new, Moments.of(new))
            )
        return x, moments


class DenseNet121(nn.Module):
    numerics: Numerics

    @nn.compact
    def __call__(self, images: Maps, *, train: bool, deepest: int) -> dict[int, Maps]:
        x = Conv(64, 7, self.numerics, stride=2, name="features.conv0")(images)
        maps = {2: nn.relu(BatchNorm(train, name="features.norm0")(x))}
        x = max_pool(maps[2], self.numerics)
        for block, layers in enumerate(LAYERS_PER_BLOCK, start=1):
            x, moments = DenseBlock(
                layers, self.numerics, train, name=f"features.denseblock{block}"
            )(x)
            last = block == len(LAYERS_PER_BLOCK)
            norm = "features.norm5" if last else f"features.transition{block}.norm"
            x = maps[2 ** (block + 1)] = nn.relu(BatchNorm(train, name=norm)(x, moments))
            if deepest in maps:
                break
            # Pooling commutes with a 1×1 convolution, and leaves it a quarter of the work.
            name = f"features.transition{block}.conv"
            x = Conv(x.shape[-1] // 2, 1, self.numerics, name=name)(quads(x).mean((2, 4)))
        return maps
