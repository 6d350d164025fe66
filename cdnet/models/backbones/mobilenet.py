"""MobileNetV2 (Sandler et al., doi 10.1109/CVPR.2018.00474), with timm's parameter names."""

import flax.linen as nn

from cdnet.models.layers import BatchNorm, Conv, Maps, Numerics

# Width, blocks and first stride of each stage after the first.
STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
EXPANSION = 6


class InvertedResidual(nn.Module):
    width: int
    stride: int
    numerics: Numerics
    train: bool

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        wide = EXPANSION * x.shape[-1]
        y = Conv(wide, 1, self.numerics, name="conv_pw")(x)
        y = nn.relu6(BatchNorm(self.train, name="bn1")(y))
        y = Conv(wide, 3, self.numerics, self.stride, depthwise=True, name="conv_dw")(y)
        y = nn.relu6(BatchNorm(self.train, name="bn2")(y))
        y = Conv(self.width, 1, self.numerics, name="conv_pwl")(y)
        y = BatchNorm(self.train, name="bn3")(y)
        return x + y if x.shape == y.shape else y


class MobileNetV2(nn.Module):
    numerics: Numerics

    @nn.compact
    def __call__(self, images: Maps, *, train: bool, deepest: int) -> dict[int, Maps]:
        x = Conv(32, 3, self.numerics, stride=2, name="conv_stem")(images)
        x = nn.relu6(BatchNorm(train, name="bn1")(x))
        x = Conv(32, 3, self.numerics, depthwise=True, name="blocks.0.0.conv_dw")(x)
        x = nn.relu6(BatchNorm(train, name="blocks.0.0.bn1")(x))
        x = Conv(16, 1, self.numerics, name="blocks.0.0.conv_pw")(x)
        x = BatchNorm(train, name="blocks.0.0.bn2")(x)
        maps = {2: x}
        for stage, (width, blocks, first_stride) in enumerate(STAGES, start=1):
            if max(maps) * first_stride > deepest:
                return maps
            for block in range(blocks):
                stride = first_stride if block == 0 else 1
                x = InvertedResidual(
                    width, stride, self.numerics, train, name=f"blocks.{stage}.{block}"
                )(x)
            maps[max(maps) * first_stride] = x
        x = Conv(1280, 1, self.numerics, name="conv_head")(x)
        maps[32] = nn.relu6(BatchNorm(train, name="bn2")(x))
        return maps
