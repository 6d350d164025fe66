"""VGG's convolutions (Simonyan and Zisserman, arXiv 1409.1556), with timm's parameter names."""

import flax.linen as nn
import jax

from cdnet.models.backbones.base import BackboneSpec, Layers, Stage
from cdnet.models.layers import Maps, halve_by_max

WIDTHS = (64, 128, 256, 512, 512)


def vgg(convolutions_per_block: tuple[int, ...]) -> BackboneSpec:
    """Returns a VGG network, with one stage for the convolutions before each pooling."""

    def block(index: int) -> Stage:
        # timm numbers the convolutions, their ReLUs and the poolings in one sequence.
        first = 2 * sum(convolutions_per_block[:index]) + index
        names = tuple(f"features.{first + 2 * n}" for n in range(convolutions_per_block[index]))

        def apply(layers: Layers, x: Maps) -> Maps:
            for name in names:
                x = nn.relu(layers.conv(name, WIDTHS[index], 3, bias=True)(x))
            # Fused with the pooling, the convolutions run at half their speed on a CPU.
            is_cpu = layers.numerics.forms == "cpu"
            return halve_by_max(jax.lax.optimization_barrier(x) if is_cpu else x)

        return Stage(names, 2 ** (index + 1), apply)

    return BackboneSpec(tuple(map(block, range(len(WIDTHS)))))


MODELS = {"vgg16": vgg((2, 2, 3, 3, 3))}
