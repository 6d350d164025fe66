"""ResNet50 (He et al., doi 10.1109/CVPR.2016.90), with timm's strides and parameter names."""

import flax.linen as nn

from cdnet.models.layers import BatchNorm, Conv, Maps, Numerics, max_pool

BLOCKS_PER_STAGE = (3, 4, 6, 3)


class Bottleneck(nn.Module):
    width: int
    stride: int
    numerics: Numerics
    train: bool

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        y = Conv(self.width, 1, self.numerics, name="conv1")(x)
        y = nn.relu(BatchNorm(self.train, name="bn1")(y))
        y = Conv(self.width, 3, self.numerics, self.stride, name="conv2")(y)
        y = nn.relu(BatchNorm(self.train, name="bn2")(y))
        y = Conv(4 * self.width, 1, self.numerics, name="conv3")(y)
        y = BatchNorm(self.train, name="bn3")(y)
        if x.shape != y.shape:
            x = Conv(4 * self.width, 1, self.numerics, self.stride, name="downsample.0")(x)
            x = BatchNorm(self.train, name="downsample.1")(x)
        return nn.relu(x + y)


class ResNet50(nn.Module):
    numerics: Numerics

    @nn.compact
    def __call__(self, images: Maps, *, train: bool, deepest: int) -> dict[int, Maps]:
        x = Conv(64, 7, self.numerics, stride=2, name="conv1")(images)
        maps = {2: nn.relu(BatchNorm(train, name="bn1")(x))}
        x = max_pool(maps[2], self.numerics)
        for stage, blocks in enumerate(BLOCKS_PER_STAGE):
            for block in range(blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                name = f"layer{stage + 1}.{block}"
                x = Bottleneck(64 * 2**stage, stride, self.numerics, train, name=name)(x)
            maps[4 * 2**stage] = x
            if deepest in maps:
                break
        return maps
