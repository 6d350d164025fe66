"""MobileNetV2 (Sandler et al., doi 10.1109/CVPR.2018.00474) and V4 (Qin et al., arXiv 2404.10518).

Of V4, these are the models without attention.
"""

from collections.abc import Sequence

import flax.linen as nn

from cdnet.models.backbones import mobile_blocks
from cdnet.models.backbones.base import BackboneSpec
from cdnet.models.backbones.mobile_blocks import (
    Fused,
    Group,
    Inverted,
    Separable,
    Style,
    Universal,
    WithoutShortcut,
)

# Each group of blocks has a number of blocks, a width, and the stride of its first block.
V2_GROUPS = ((2, 24, 2), (3, 32, 2), (4, 64, 2), (3, 96, 1), (3, 160, 2), (1, 320, 1))


def mobilenet_v2() -> BackboneSpec:
    """Returns MobileNetV2, whose stages are the stem and each inverted residual block."""
    groups = [Group(Separable, 1, 16), *(Group(Inverted, *each, expansion=6) for each in V2_GROUPS)]
    style = Style(nn.relu6)
    stem, first, *blocks, last = mobile_blocks.stages(style, 32, [[group] for group in groups])
    last = mobile_blocks.with_last_convolution(last, style, 1280)
    return BackboneSpec((stem.then(first), *blocks, last))


def mobilenet_v4(stem_width: int, *levels: Sequence[Group]) -> BackboneSpec:
    """Returns a MobileNetV4, whose stages are the stem and each block.

    It ends with the last feature map. The layer that follows the pooling is left out.
    """
    widen = [Group(WithoutShortcut, 1, 960, window=1)]
    *others, last, wide = mobile_blocks.stages(Style(nn.relu), stem_width, [*levels, widen])
    return BackboneSpec((*others, last.then(wide)))


def _plain(width: int, last_width: int) -> list[Group]:
    """Returns a level of two convolutions, of which the first halves the size."""
    return [Group(WithoutShortcut, 1, width, 2), Group(WithoutShortcut, 1, last_width, window=1)]


def _universal(width: int, *blocks: tuple[int, int, int]) -> list[Group]:
    """Returns a level that halves the size. Each block has its two windows and its expansion."""
    return [
        Group(Universal, 1, width, 1 if index else 2, window, expansion, first_window)
        for index, (first_window, window, expansion) in enumerate(blocks)
    ]


V2_MODELS = {"mobilenetv2_100": mobilenet_v2()}
V4_MODELS = {
    "mobilenetv4_conv_small": mobilenet_v4(
        32,
        _plain(32, 32),
        _plain(96, 64),
        _universal(96, (5, 5, 3), *[(0, 3, 2)] * 4, (3, 0, 4)),
        _universal(128, (3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4)),
    ),
    "mobilenetv4_conv_medium": mobilenet_v4(
        32,
        [Group(Fused, 1, 48, 2, expansion=4)],
        _universal(80, (3, 5, 4), (3, 3, 2)),
        _universal(160, (3, 5, 6), (3, 3, 4), (3, 3, 4), (3, 5, 4), (3, 3, 4), (3, 0, 4), (0, 0, 2),
                   (3, 0, 4)),
        _universal(256, (5, 5, 6), (5, 5, 4), (3, 5, 4), (3, 5, 4), (0, 0, 4), (3, 0, 4), (3, 5, 2),
                   (5, 5, 4), (0, 0, 4), (0, 0, 4), (5, 0, 2)),
    ),
    "mobilenetv4_conv_large": mobilenet_v4(
        24,
        [Group(Fused, 1, 48, 2, expansion=4)],
        _universal(96, (3, 5, 4), (3, 3, 4)),
        _universal(192, (3, 5, 4), *[(3, 3, 4)] * 3, (3, 5, 4), *[(5, 3, 4)] * 5, (3, 0, 4)),
        _universal(512, *[(5, 5, 4)] * 4, (5, 0, 4), (5, 3, 4), (5, 0, 4), (5, 0, 4), (5, 3, 4),
                   (5, 5, 4), *[(5, 0, 4)] * 3),
    ),
}  # fmt: skip
