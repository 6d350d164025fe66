"""EfficientNet (Tan and Le, arXiv 1905.11946) and V2 (2104.00298), with timm's parameter names."""

import math
from collections.abc import Sequence

import flax.linen as nn

from cdnet.models.backbones import mobile_blocks
from cdnet.models.backbones.base import BackboneSpec
from cdnet.models.backbones.mobile_blocks import Fused, Group, Inverted, Plain, Separable, Style
from cdnet.models.batch_norm import TORCH_EPSILON

TENSORFLOW_EPSILON = 1e-3  # The default of TensorFlow's batch norm.

# Each group has a kind of block, their number, and their width, stride, window and expansion.
B0 = (
    Group(Separable, 1, 16),
    Group(Inverted, 2, 24, 2, 3, 6),
    Group(Inverted, 2, 40, 2, 5, 6),
    Group(Inverted, 3, 80, 2, 3, 6),
    Group(Inverted, 3, 112, 1, 5, 6),
    Group(Inverted, 4, 192, 2, 5, 6),
    Group(Inverted, 1, 320, 1, 3, 6),
)
V2_S = (
    Group(Plain, 2, 24),
    Group(Fused, 4, 48, 2, 3, 4),
    Group(Fused, 4, 64, 2, 3, 4),
    Group(Inverted, 6, 128, 2, 3, 4),
    Group(Inverted, 9, 160, 1, 3, 6),
    Group(Inverted, 15, 256, 2, 3, 6),
)
V2_M = (
    Group(Plain, 3, 24),
    Group(Fused, 5, 48, 2, 3, 4),
    Group(Fused, 5, 80, 2, 3, 4),
    Group(Inverted, 7, 160, 2, 3, 4),
    Group(Inverted, 14, 176, 1, 3, 6),
    Group(Inverted, 18, 304, 2, 3, 6),
    Group(Inverted, 5, 512, 1, 3, 6),
)
# B0 to B7 multiply the widths and the depths of B0 by these.
SCALES = ((1, 1), (1, 1.1), (1.1, 1.2), (1.2, 1.4), (1.4, 1.8), (1.6, 2.2), (1.8, 2.6), (2, 3.1))


def efficientnet(
    groups: Sequence[Group],
    stem_width: int,
    scale: tuple[float, float] = (1, 1),
    from_tensorflow: bool = False,
) -> BackboneSpec:
    """Returns an EfficientNet, whose stages are the stem and each block."""
    wider, deeper = scale

    def widened(width: int) -> int:
        """Rounds to a multiple of 8, but never down by more than a tenth."""
        rounded = int(width * wider + 4) // 8 * 8
        return rounded + 8 * (rounded < 0.9 * width * wider)

    style = Style(nn.silu, excites=True, padding="SAME" if from_tensorflow else None)
    levels = [
        [group._replace(repeats=math.ceil(group.repeats * deeper), width=widened(group.width))]
        for group in groups
    ]
    *others, last = mobile_blocks.stages(style, widened(stem_width), levels)
    return BackboneSpec(
        (*others, mobile_blocks.with_last_convolution(last, style, widened(1280))),
        batch_norm_epsilon=TENSORFLOW_EPSILON if from_tensorflow else TORCH_EPSILON,
    )


MODELS = {
    **{f"efficientnet_b{n}": efficientnet(B0, 32, SCALES[n]) for n in range(6)},
    **{
        f"tf_efficientnet_b{n}": efficientnet(B0, 32, SCALES[n], from_tensorflow=True)
        for n in range(8)
    },
    "tf_efficientnetv2_s": efficientnet(V2_S, 24, from_tensorflow=True),
    "tf_efficientnetv2_m": efficientnet(V2_M, 24, from_tensorflow=True),
}
