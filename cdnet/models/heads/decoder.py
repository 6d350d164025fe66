"""A light decoder, after U-Net, from a backbone's maps to features for each pixel."""

from typing import ClassVar, Self

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdnet.models.backbones.base import BackboneSpec
from cdnet.models.batch_norm import BatchNorm
from cdnet.models.heads.base import COARSEST, FINE_TUNING_KEYS, FREEZING_KEYS, MASK_KEYS, Head
from cdnet.models.layers import Conv, Maps
from cdnet.runtime.keys import Key

STRIDE = 16  # That of the coarsest map.
TOKEN_DROPOUT = 0.3  # The share of a transformer's channels that each window goes without.
WIDTHS = {8: 64, 4: 32, 2: 16}  # The decoder's width at each stride.


def double(x: Maps) -> Maps:
    """Doubles the height and width by bilinear interpolation with half-pixel centres."""
    for axis in (1, 2):
        rows = jnp.moveaxis(x, axis, 0)
        before = jnp.moveaxis(jnp.concatenate([rows[:1], rows[:-1]]), 0, axis)
        after = jnp.moveaxis(jnp.concatenate([rows[1:], rows[-1:]]), 0, axis)
        pairs = jnp.stack([0.75 * x + 0.25 * before, 0.75 * x + 0.25 * after], axis + 1)
        x = pairs.reshape(*x.shape[:axis], 2 * x.shape[axis], *x.shape[axis + 1 :])
    return x


def with_blocks(feature_map: Maps, images: Maps) -> Maps:
    """Appends to each cell of a map the pixels that it covers, so that one array can be cached."""
    batch, rows, columns, _ = feature_map.shape
    blocks = images.reshape(batch, rows, STRIDE, columns, STRIDE, 3).swapaxes(2, 3)
    return jnp.concatenate([feature_map, blocks.reshape(batch, rows, columns, -1)], -1)


def without_blocks(cells: Maps) -> tuple[Maps, Maps]:
    """Returns the map and the images that `with_blocks` joined."""
    (batch, rows, columns, _), split = cells.shape, -3 * STRIDE**2
    blocks = cells[..., split:].reshape(batch, rows, columns, STRIDE, STRIDE, 3).swapaxes(2, 3)
    return cells[..., :split], blocks.reshape(batch, rows * STRIDE, columns * STRIDE, 3)


class LesionDecoder(Head):
    """Upsamples the coarsest map to the image's size, adding each finer map on the way.

    A vision transformer has no finer maps, so a few convolutions make those.
    """

    patch: int = 0  # The side of the transformer's patches, if the backbone is one.

    keys: ClassVar[dict[str, Key]] = (
        FINE_TUNING_KEYS
        | MASK_KEYS
        | {"train.freeze_backbone": FREEZING_KEYS["train.freeze_backbone"]}
    )
    size_multiple: ClassVar[int] = STRIDE

    @nn.nowrap
    def for_backbone(self, backbone: BackboneSpec) -> Self:
        return self.clone(patch=max(backbone.strides)) if backbone.has_class_token else self

    @property
    def strides(self) -> tuple[int, ...]:
        return (COARSEST,) if self.patch else (*reversed(WIDTHS), STRIDE)

    @nn.nowrap
    def backbone_input(self, images: Maps) -> Maps:
        """Shrinks the images, by averaging areas, until a patch covers STRIDE of their pixels."""
        if not self.patch:
            return images
        fine = np.eye(STRIDE, dtype=np.float32).repeat(self.patch, 1)
        shrink = fine.reshape(STRIDE, self.patch, STRIDE).mean(-1)
        for _ in range(2):
            batch, height, _, channels = images.shape
            blocks = images.transpose(0, 1, 3, 2).reshape(-1, STRIDE) @ shrink
            images = blocks.reshape(batch, height, channels, -1).transpose(0, 3, 1, 2)
        return images

    @nn.nowrap
    def with_images(self, feature_map: Maps, images: Maps) -> Maps:
        return with_blocks(feature_map, images)

    @nn.nowrap
    def images_in(self, cached: Array) -> Maps:
        return without_blocks(cached)[1]

    @nn.nowrap
    def restore_from_cache(self, cached: Array) -> Maps:
        return without_blocks(cached)[0]

    @nn.compact
    def __call__(
        self, images: Maps, maps: list[Maps], *, train: bool
    ) -> Float[Array, "batch height width feature"]:
        *skips, x = maps
        if self.patch:
            x, y = x[..., : x.shape[-1] // 2], images  # The other half is the class token.
            x = nn.Dropout(TOKEN_DROPOUT, broadcast_dims=(1, 2), deterministic=not train)(x)
            for name, window in (("tokens", 1), ("context", 3)):
                x = Conv(WIDTHS[8], window, self.numerics, name=name)(x)
                x = BatchNorm(self.numerics, train, nn.relu, name=f"{name}_norm")(x)
            for stride, width in reversed(WIDTHS.items()):
                y = Conv(width, 3, self.numerics, stride=2, name=f"stem{stride}")(y)
                skips.append(
                    y := BatchNorm(self.numerics, train, nn.relu, name=f"stem_norm{stride}")(y)
                )
        for (stride, width), skip in zip(WIDTHS.items(), reversed(skips), strict=True):
            x = double(Conv(width, 1, self.numerics, name=f"up{stride}")(x))
            x += Conv(width, 1, self.numerics, name=f"skip{stride}")(skip)
            x = BatchNorm(self.numerics, train, nn.relu, name=f"sum_norm{stride}")(x)
            x = Conv(width, 3, self.numerics, name=f"conv{stride}")(x)
            x = BatchNorm(self.numerics, train, nn.relu, name=f"conv_norm{stride}")(x)
        # Each pixel's own colour sharpens the edges of the masks.
        colours = Conv(width, 1, self.numerics, bias=True, name="colour")(images)
        return nn.relu(double(Conv(width, 1, self.numerics, name="up1")(x)) + colours)
