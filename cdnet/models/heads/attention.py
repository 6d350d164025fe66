"""The attention head: several learnt queries, each of which takes a weighted mean of the map.

A lesion covers few cells, so it all but vanishes from the plain mean. A query can weight just those
cells (Ilse et al., arXiv 1802.04712).
"""

from typing import ClassVar, Self

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdnet.models.backbones.base import BackboneSpec
from cdnet.models.heads.base import Head
from cdnet.models.layers import EVIDENCE, Maps, watch

QUERIES = 8
# Small queries make every weighted mean start close to the plain one.
SMALL_UNIFORM = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class AttentionHead(Head):
    """Returns the class token, if there is one, followed by each query's weighted mean."""

    has_class_token: bool = False  # See `BackboneSpec`.

    only_pools: ClassVar[bool] = True

    @nn.nowrap
    def for_backbone(self, backbone: BackboneSpec) -> Self:
        return self.clone(has_class_token=backbone.has_class_token)

    @nn.nowrap
    def reduce_for_cache(self, feature_map: Maps) -> Array:
        """Stores the map in half precision, and a class token once and not in every cell."""
        if self.has_class_token:
            patches, token = jnp.split(feature_map, 2, axis=-1)
            feature_map = jnp.concatenate([patches, token[:, :1]], axis=1)
        return feature_map.astype(jnp.float16)

    @nn.nowrap
    def restore_from_cache(self, cached: Array) -> Maps:
        cached = cached.astype(jnp.float32)
        if not self.has_class_token:
            return cached
        return jnp.concatenate(jnp.broadcast_arrays(cached[:, :-1], cached[:, -1:, :1]), axis=-1)

    @nn.compact
    def __call__(
        self, images: Maps, maps: list[Maps], *, train: bool
    ) -> Float[Array, "batch feature"]:
        cells = watch(self, EVIDENCE, maps[0].astype(jnp.float32))
        batch, height, width, channels = cells.shape
        own = channels // 2 if self.has_class_token else channels
        token, cells = cells[:, 0, 0, own:], cells[..., :own].reshape(batch, height * width, own)
        scores = nn.Dense(QUERIES, use_bias=False, kernel_init=SMALL_UNIFORM, name="queries")(cells)
        attended = jnp.einsum("bcq,bcf->bqf", nn.softmax(scores, axis=1), cells)
        # With this scale, all queries together count as much as one mean would.
        attended = attended.reshape(batch, QUERIES * own) * QUERIES**-0.5
        return jnp.concatenate([token, attended], axis=-1) if self.has_class_token else attended
