"""The base class of heads. A head turns a backbone's feature maps into a classifier's input."""

from typing import ClassVar, Self

import flax.linen as nn
from jaxtyping import Array, Float

from cdnet.models.backbones.base import BackboneSpec
from cdnet.models.layers import Maps
from cdnet.models.numerics import Numerics
from cdnet.runtime.keys import Key, at_least, between

COARSEST = 0  # In `Head.strides`, this stands for the stride of the backbone's last map.

# For heads under which the backbone can learn.
FINE_TUNING_KEYS = {
    "train.backbone_rate": Key(
        1.0, "The backbone's learning rate, as a fraction of the head's", between(0.001, 1)
    ),
}
# For heads that read only the backbone's last map, so that cached features can replace the photo.
FREEZING_KEYS = {
    "train.freeze_backbone": Key(False, "Freeze the backbone, and train on its cached features"),
    "train.tuned_blocks": Key(
        0, "The number of a frozen backbone's last blocks that still learn", at_least(0)
    ),
    "train.views": Key(
        1, "Cached versions of each photo, all but the first augmented, if frozen", at_least(1)
    ),
}
# For heads whose output can be compared with masks.
MASK_KEYS = {
    "data.mask_colours": Key((), "The mask colours of background, leaf and lesion, if unusual"),
    "data.regions": Key(
        (), "The roles of the masks' regions, such as `hoja=leaf`, if their names do not tell"
    ),
}


class Head(nn.Module):
    """A head. For each of its `model.*` keys, a subclass has a field of the same name."""

    numerics: Numerics

    keys: ClassVar[dict[str, Key]] = FINE_TUNING_KEYS | FREEZING_KEYS
    freezes_backbone: ClassVar[bool] = False
    only_pools: ClassVar[bool] = False  # Whether its output is made of means of the map's cells.
    averages_cells: ClassVar[bool] = False  # Whether it is just their plain mean.
    size_multiple: ClassVar[int] = 1  # The image size must be a multiple of this.

    @classmethod
    def option_names(cls) -> list[str]:
        """Returns the names of the fields that come from the config's `model` section."""
        return [key.removeprefix("model.") for key in cls.keys if key.startswith("model.")]

    @nn.nowrap
    def for_backbone(self, backbone: BackboneSpec) -> Self:
        """Returns the head with any fields that depend on the backbone."""
        return self

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides of the backbone's feature maps that the head reads."""
        return (COARSEST,)

    @nn.nowrap
    def backbone_input(self, images: Maps) -> Maps:
        """Returns the images as the backbone is to see them."""
        return images

    @property
    def has_attention_maps(self) -> bool:
        """Whether the head puts spatial attention maps into the "attention" collection."""
        return False

    @nn.nowrap
    def with_images(self, feature_map: Maps, images: Maps) -> Maps:
        """Returns a frozen backbone's map, with the images in it if the head reads those too."""
        return feature_map

    @nn.nowrap
    def images_in(self, cached: Array) -> Maps:
        """Returns the images that `with_images` put there. Other heads' input passes through."""
        return cached

    @nn.nowrap
    def reduce_for_cache(self, feature_map: Maps) -> Array:
        """Returns the smallest form of the map that gives the same output, to be cached."""
        return feature_map

    @nn.nowrap
    def restore_from_cache(self, cached: Array) -> Maps:
        """Turns what `reduce_for_cache` returned into a map that the head can read."""
        return cached

    def __call__(
        self, images: Maps, maps: list[Maps], *, train: bool
    ) -> Float[Array, "batch ... feature"]:
        """Returns features for each photo or for each pixel, from the maps at its `strides`."""
        raise NotImplementedError
