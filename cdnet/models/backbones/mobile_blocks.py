"""The blocks of which MobileNets and EfficientNets are made, with timm's parameter names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn

from cdnet.models.backbones.base import Layers, Stage
from cdnet.models.batch_norm import Activation, identity
from cdnet.models.layers import Conv, Maps, Padding, squeeze_and_excite


class Style(NamedTuple):
    """What all the blocks of a network have in common."""

    activation: Activation
    excites: bool = False  # Whether blocks with a depthwise layer have squeeze-and-excitation.
    padding: Padding = None  # Weights that were trained with TensorFlow need "SAME".


class Group(NamedTuple):
    """A run of equal blocks. Only the first has the stride."""

    kind: type["Block"]
    repeats: int
    width: int
    stride: int = 1
    window: int = 3
    expansion: int = 1  # The width inside the block over that of its input.
    first_window: int = 0  # That of a `Universal` block's first layer.


class Block(nn.Module):
    """A block, whose subclass gives the branch that is added to the input if its shape allows."""

    group: Group
    style: Style
    stride: int

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        y = self.branch(layers, x)
        return x + y if self.stride == 1 and x.shape == y.shape else y

    def branch(self, layers: Layers, x: Maps) -> Maps:
        raise NotImplementedError

    @nn.nowrap
    def spatial(self, layers: Layers, name: str, width: int, **options: Any) -> Conv:
        """Returns the convolution that has the block's window and stride."""
        options |= {"stride": self.stride, "padding": self.style.padding}
        return layers.conv(name, width, self.group.window, **options)

    @nn.nowrap
    def excite(self, layers: Layers, y: Maps, inputs: int) -> Maps:
        """Applies any squeeze-and-excitation, at a quarter of the width of the block's input."""
        if not self.style.excites:
            return y
        names = ("se.conv_reduce", "se.conv_expand")
        return squeeze_and_excite(y, inputs // 4, self.style.activation, layers.numerics, names)


class Plain(Block):
    """One ordinary convolution."""

    def branch(self, layers: Layers, x: Maps) -> Maps:
        y = self.spatial(layers, "conv", self.group.width)(x)
        return layers.norm("bn1", self.style.activation)(y)


class WithoutShortcut(Plain):
    """One ordinary convolution, to which the input is never added."""

    @nn.compact
    def __call__(self, layers: Layers, x: Maps) -> Maps:
        return self.branch(layers, x)


class Separable(Block):
    """A depthwise convolution, and then a pointwise one."""

    def branch(self, layers: Layers, x: Maps) -> Maps:
        inputs = x.shape[-1]
        y = self.spatial(layers, "conv_dw", inputs, groups=inputs)(x)
        y = self.excite(layers, layers.norm("bn1", self.style.activation)(y), inputs)
        return layers.norm("bn2")(layers.conv("conv_pw", self.group.width, 1)(y))


class Inverted(Block):
    """An inverted residual block, which widens, applies a depthwise convolution, and narrows."""

    def branch(self, layers: Layers, x: Maps) -> Maps:
        wide, activation = self.group.expansion * x.shape[-1], self.style.activation
        y = layers.norm("bn1", activation)(layers.conv("conv_pw", wide, 1)(x))
        y = layers.norm("bn2", activation)(self.spatial(layers, "conv_dw", wide, groups=wide)(y))
        y = self.excite(layers, y, x.shape[-1])
        return layers.norm("bn3")(layers.conv("conv_pwl", self.group.width, 1)(y))


class Fused(Block):
    """An inverted residual block whose first two convolutions are one ordinary convolution."""

    def branch(self, layers: Layers, x: Maps) -> Maps:
        y = self.spatial(layers, "conv_exp", self.group.expansion * x.shape[-1])(x)
        y = layers.norm("bn1", self.style.activation)(y)
        return layers.norm("bn2")(layers.conv("conv_pwl", self.group.width, 1)(y))


class Universal(Block):
    """MobileNetV4's block, with depthwise layers before and after it widens.

    A window of 0 leaves a layer out.
    """

    def branch(self, layers: Layers, x: Maps) -> Maps:
        def layer(name: str, x: Maps, activation: Activation, *sizes: int, **options: int) -> Maps:
            y = layers.conv(f"{name}.conv", *sizes, **options)(x)
            return layers.norm(f"{name}.bn", activation)(y)

        group, activation, inputs = self.group, self.style.activation, x.shape[-1]
        wide = group.expansion * inputs
        if group.first_window:
            x = layer("dw_start", x, identity, inputs, group.first_window, groups=inputs)
        x = layer("pw_exp", x, activation, wide, 1)
        if group.window:
            x = layer("dw_mid", x, activation, wide, group.window, stride=self.stride, groups=wide)
        return layer("pw_proj", x, identity, group.width, 1)


def stages(style: Style, stem_width: int, levels: Sequence[Sequence[Group]]) -> list[Stage]:
    """Returns a stage for the stem and for each block. timm numbers the blocks level by level."""

    def stem(layers: Layers, x: Maps) -> Maps:
        x = layers.conv("conv_stem", stem_width, 3, stride=2, padding=style.padding)(x)
        return layers.norm("bn1", style.activation)(x)

    def block(name: str, group: Group, stride: int, stride_before: int) -> Stage:
        def apply(layers: Layers, x: Maps) -> Maps:
            return group.kind(group, style, stride, name=name)(layers, x)

        return Stage((name,), stride_before * stride, apply)

    made = [Stage(("conv_stem", "bn1"), 2, stem)]
    for level, groups in enumerate(levels):
        blocks = [(g, 1 if repeat else g.stride) for g in groups for repeat in range(g.repeats)]
        for index, (group, stride) in enumerate(blocks):
            made.append(block(f"blocks.{level}.{index}", group, stride, made[-1].stride))
    return made


def with_last_convolution(stage: Stage, style: Style, width: int) -> Stage:
    """Returns the last block's stage, followed by the 1×1 convolution that widens its output."""

    def widen(layers: Layers, x: Maps) -> Maps:
        return layers.norm("bn2", style.activation)(layers.conv("conv_head", width, 1)(x))

    return stage.then(Stage(("conv_head", "bn2"), stage.stride, widen))
