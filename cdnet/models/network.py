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


class Trunk(nn.Module):
    """As much of the backbone's output as the head reads."""

    architecture: Architecture
    numerics: Numerics

    @nn.compact
    def __call__(self, images: Maps, *, train: bool) -> Maps:
        shape = self.architecture
        backbone = backbones.named(shape.backbone).module(self.numerics)
        nn.share_scope(self, backbone)
        maps = backbone(images, train=train)
        coarsest = maps[max(maps)].astype(np.float32)
        plain = not (shape.p_fsa or shape.b_fsa or shape.ssr)
        return coarsest.mean((1, 2), keepdims=True) if plain else coarsest


class Network(nn.Module):
    architecture: Architecture
    numerics: Numerics
    dropout: float = 0.0
    from_features: bool = False  # Leave the backbone out, and take what it would give.

    @nn.compact
    def __call__(self, x: Maps, *, train: bool) -> Float[Array, "batch class"]:
        shape = self.architecture
        if not self.from_features:
            x = Trunk(shape, self.numerics, name="backbone")(x, train=train)
        features = MFAHead(shape.p_fsa, shape.b_fsa, shape.ssr, name="head")(x)
        features = nn.Dropout(self.dropout, deterministic=not train)(features)
        return nn.Dense(shape.classes, name="classifier")(features)

    @nn.nowrap
    def shapes(self) -> Variables:
        """Of the whole network's variables."""
        # No variable's shape depends on the image size or the forms, and these are quick to trace.
        init = functools.partial(
            self.clone(numerics=Numerics(), from_features=False).init, train=False
        )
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


def split_backbone(variables: Variables) -> tuple[Variables, Variables]:
    """The variables of a `Trunk`, and those of a network that starts from its features."""
    backbone = {kind: parts["backbone"] for kind, parts in variables.items()}
    rest = {name: part for name, part in variables["params"].items() if name != "backbone"}
    return backbone, {"params": rest}


def join_backbone(backbone: Variables, rest: Variables) -> Variables:
    return {kind: {"backbone": part, **rest.get(kind, {})} for kind, part in backbone.items()}
