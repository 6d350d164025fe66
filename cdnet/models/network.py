"""A whole classifier: backbone, head and dense layer."""

import dataclasses
import functools
import math
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util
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
    def shapes(self) -> Variables:
        # No variable's shape depends on the image size or the forms, and these are quick to trace.
        init = functools.partial(self.clone(numerics=Numerics()).init, train=False)
        images = jax.ShapeDtypeStruct((1, 32, 32, 3), np.float32)
        return dict(jax.eval_shape(init, jax.random.key(0), images))

    @nn.nowrap
    def new_variables(self, seed: int) -> Variables:
        """He-normal convolutions and LeCun-normal matrices, drawn on the host.

        The modules only declare shapes: compiling a hundred initialisers would take ten seconds.
        """
        rng = np.random.default_rng(seed)

        def draw(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> np.ndarray:
            if leaf.ndim == 1:
                return np.full(leaf.shape, path[-1] in ("scale", "var"), np.float32)
            variance = (2 if leaf.ndim == 4 else 1) / math.prod(leaf.shape[:-1])
            return rng.standard_normal(leaf.shape, np.float32) * math.sqrt(variance)

        return dict(traverse_util.path_aware_map(draw, self.shapes()))
