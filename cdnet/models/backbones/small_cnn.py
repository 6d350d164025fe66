"""A five-layer network that trains from scratch in a minute, for the quickstart and tests."""

import flax.linen as nn

from cdnet.models.layers import BatchNorm, Conv, Maps, Numerics

# Width and stride of each layer.
LAYERS = ((16, 2), (32, 2), (32, 1), (64, 2), (96, 2))


class SmallCNN(nn.Module):
    numerics: Numerics

    @nn.compact
    def __call__(self, images: Maps, *, train: bool, deepest: int) -> dict[int, Maps]:
        x, maps, total_stride = images, {}, 1
        for layer, (width, stride) in enumerate(LAYERS):
            x = Conv(width, 3, self.numerics, stride, name=f"conv{layer}")(x)
            total_stride *= stride
            x = maps[total_stride] = nn.relu(BatchNorm(train, name=f"norm{layer}")(x))
        return maps
