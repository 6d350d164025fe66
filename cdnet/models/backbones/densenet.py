"""DenseNet (Huang et al., doi 10.1109/CVPR.2017.243), with timm's parameter names."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from cdnet.models.backbones.base import BackboneSpec, Layers, Stage
from cdnet.models.batch_norm import TORCH_EPSILON, BatchNorm, standardise
from cdnet.models.gpu.dense_block import Tree, in_one_buffer
from cdnet.models.layers import Conv, Maps, max_pool, windows_2x2
from cdnet.models.moments import Standardised, moving_average
from cdnet.models.numerics import Numerics

GROWTH = 32  # The number of channels that each layer adds, in all but DenseNet161.
BOTTLENECK = 4 * GROWTH  # The number of channels between a layer's two convolutions.


class DenseLayer(nn.Module):
    """A bottleneck and a 3×3 convolution, which compute the channels that one layer adds."""

    numerics: Numerics
    train: bool
    epsilon: float = TORCH_EPSILON
    growth: int = GROWTH

    @nn.compact
    def __call__(self, x: Any, skip_first_norm: bool = False) -> Maps:
        norm = functools.partial(BatchNorm, self.numerics, self.train, nn.relu, self.epsilon)
        x = x if skip_first_norm else norm(name="norm1")(x)
        x = Conv(BOTTLENECK * self.growth // GROWTH, 1, self.numerics, name="conv1")(x)
        return Conv(self.growth, 3, self.numerics, name="conv2")(norm(name="norm2")(x))


class DenseBlock(nn.Module):
    """A dense block, whose result is the input of a `BatchNorm`.

    Every layer normalises all earlier channels. In training their statistics are the same each
    time, so each channel is standardised only once.
    """

    layers: int
    numerics: Numerics
    train: bool
    epsilon: float = TORCH_EPSILON
    growth: int = GROWTH

    @nn.compact
    def __call__(self, x: Maps) -> Maps | Standardised:
        names = [f"denselayer{number + 1}" for number in range(self.layers)]
        if self.numerics.forms != "gpu" or self.is_initializing() or not self.train:
            y = self._shared(x)
            for name in names:
                new = self._shared(self._layer(name=name)(y))
                y = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), y, new)
                if self.train:  # Otherwise XLA repeats the later layers' gradients in each layer.
                    y = jax.lax.optimization_barrier(y)
            return y
        params: list[Tree] = [self.get_variable("params", name) for name in names]
        running: list[Tree] = [self.get_variable("batch_stats", name) for name in names]
        y, running = self._on_a_gpu(params, running, x)
        for name, statistics in zip(names, running, strict=True):
            self.put_variable("batch_stats", name, statistics)
        return y

    @nn.nowrap
    def _on_a_gpu(
        self, params: list[Tree], running: list[Tree], x: Maps
    ) -> tuple[Maps | Standardised, list[Tree]]:
        """Returns the block's output in training, and each layer's new running statistics."""
        if self.numerics.hopper and self.growth == GROWTH:
            from cdnet.models.gpu.hopper import dense_block as fused  # Pallas is slow to import.

            if fused.fits(x, self.layers, groups := self.numerics.norm_groups(len(x))):
                y, measured = fused.apply(groups, self.epsilon, params, x)
                return y, jax.tree.map(moving_average, running, measured)

        def grow(params: Tree, running: Tree, activated: Maps) -> tuple[Standardised, Tree]:
            variables = {"params": params, "batch_stats": running}
            new, updated = self._layer(parent=None).apply(
                variables, activated, True, mutable="batch_stats"
            )
            return self._shared(new), updated["batch_stats"]

        return in_one_buffer(grow, self.growth, params, running, self._shared(x))

    @nn.nowrap
    def _layer(self, **fields: Any) -> DenseLayer:
        return DenseLayer(self.numerics, self.train, self.epsilon, self.growth, **fields)

    @nn.nowrap
    def _shared(self, x: Maps) -> Any:
        """Returns new channels as all later layers read them: in training, standardised."""
        return standardise(self.numerics, self.epsilon, x) if self.train else x


def densenet(layers_per_block: tuple[int, ...], growth: int = GROWTH) -> BackboneSpec:
    """Returns a DenseNet, whose stages are the stem and each dense block."""

    def stem(layers: Layers, x: Maps) -> Maps:
        x = layers.conv("features.conv0", 2 * growth, 7, stride=2)(x)
        return layers.norm("features.norm0", nn.relu)(x)

    def block(number: int, depth: int) -> Stage:
        is_last = number == len(layers_per_block)
        conv, dense = f"features.transition{number - 1}.conv", f"features.denseblock{number}"
        norm = "features.norm5" if is_last else f"features.transition{number}.norm"

        def apply(layers: Layers, x: Maps) -> Maps:
            if number == 1:
                x = max_pool(x, layers.numerics)
            else:  # Pooling commutes with a 1×1 convolution, and leaves it a quarter of the work.
                x = layers.conv(conv, x.shape[-1] // 2, 1)(windows_2x2(x).mean((2, 4)))
            block = DenseBlock(
                depth, layers.numerics, layers.train, layers.epsilon, growth, name=dense
            )
            return layers.norm(norm, nn.relu)(block(x))

        return Stage((dense, conv, norm), 2 ** (number + 1), apply)

    blocks = (block(*each) for each in enumerate(layers_per_block, start=1))
    first = Stage(("features.conv0", "features.norm0"), 2, stem)
    return BackboneSpec((first, *blocks))


MODELS = {
    "densenet121": densenet((6, 12, 24, 16)),
    "densenet161": densenet((6, 12, 36, 24), growth=48),
    "densenet169": densenet((6, 12, 32, 32)),
    "densenet201": densenet((6, 12, 48, 32)),
}
