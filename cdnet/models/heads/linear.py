"""The linear head: global average pooling, which the network's dense layer follows."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdnet.models.heads.base import Head
from cdnet.models.layers import EVIDENCE, Maps, watch


class LinearHead(Head):
    only_pools: ClassVar[bool] = True
    averages_cells: ClassVar[bool] = True

    @nn.nowrap
    def reduce_for_cache(self, feature_map: Maps) -> Maps:
        return feature_map.mean((1, 2), keepdims=True)

    @nn.compact
    def __call__(
        self, images: Maps, maps: list[Maps], *, train: bool
    ) -> Float[Array, "batch feature"]:
        return watch(self, EVIDENCE, maps[0].astype(jnp.float32)).mean((1, 2))
