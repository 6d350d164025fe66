"""VGG16's convolutions (Simonyan and Zisserman, arXiv 1409.1556), with timm's parameter names."""

import flax.linen as nn
import jax

from cdnet.models.layers import Conv, Maps, Numerics, halve_by_max

# Each block's width, and its convolutions' places among timm's layers.
BLOCKS = (
    (64, (0, 2)),
    (128, (5, 7)),
    (256, (10, 12, 14)),
    (512, (17, 19, 21)),
    (512, (24, 26, 28)),
)


class VGG16(nn.Module):
    numerics: Numerics

    @nn.compact
    def __call__(self, images: Maps, *, train: bool, deepest: int) -> dict[int, Maps]:
        x, maps = images, {}
        for block, (width, places) in enumerate(BLOCKS, start=1):
            for place in places:
                x = nn.relu(Conv(width, 3, self.numerics, bias=True, name=f"features.{place}")(x))
            # Fused with the pooling, the convolutions run at half their speed on a CPU.
            x = jax.lax.optimization_barrier(x) if self.numerics.cpu_forms else x
            x = maps[2**block] = halve_by_max(x)
            if 2**block == deepest:
                break
        return maps
