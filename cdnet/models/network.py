"""A whole classifier: backbone, head and dense layer."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdnet.models import backbones
from cdnet.models.layers import Maps, Numerics
from cdnet.models.mfa import MFAHead

Variables = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """What decides a network's parameters and the function of them that it computes."""

    backbone: str
    p_fsa: bool
    b_fsa: bool
    ssr: bool
    classes: int


class Network(nn.Module):
    architecture: Architecture
    numerics: Numerics
    dropout: float = 0.0
    freeze_backbone: bool = False

    @nn.compact
    def __call__(self, images: Maps, *, train: bool) -> Float[Array, "batch class"]:
        shape = self.architecture
        backbone = backbones.named(shape.backbone).module(self.numerics, name="backbone")
        maps = backbone(images, train=train and not self.freeze_backbone)
        coarsest = maps[max(maps)]
        if self.freeze_backbone:
            coarsest = jax.lax.stop_gradient(coarsest)
        features = MFAHead(shape.p_fsa, shape.b_fsa, shape.ssr, name="head")(coarsest)
        features = nn.Dropout(self.dropout, deterministic=not train)(features)
        return nn.Dense(shape.classes, name="classifier")(features)

    @nn.nowrap
    def new_variables(self, seed: int) -> Variables:
        """Random variables, on the host."""
        return jax.device_get(jax.jit(self._init)(jax.random.key(seed)))

    @nn.nowrap
    def shapes(self) -> Variables:
        return jax.eval_shape(self._init, jax.random.key(0))

    @nn.nowrap
    def _init(self, key: Array) -> Variables:
        # No variable's shape depends on the image size or the forms, and these are quick to trace.
        plain = self.clone(numerics=Numerics())
        return dict(plain.init(key, jnp.zeros((1, 32, 32, 3)), train=False))
