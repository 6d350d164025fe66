"""A backbone is a spec that lists stages, and one module that runs any range of them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
from jaxtyping import Array

from cdnet.models.batch_norm import TORCH_EPSILON, Activation, BatchNorm, identity
from cdnet.models.layers import Conv, Maps
from cdnet.models.numerics import Numerics


@dataclasses.dataclass(frozen=True)
class Layers:
    """What a stage needs to make its layers with the backbone's settings."""

    backbone: "Backbone"
    train: bool
    image_shape: tuple[int, ...]  # The height and width of the backbone's input.

    @property
    def numerics(self) -> Numerics:
        return self.backbone.numerics

    @property
    def epsilon(self) -> float:
        return self.backbone.spec.batch_norm_epsilon

    def conv(self, name: str, features: int, window: int | tuple[int, int], **options: Any) -> Conv:
        return Conv(features, window, self.numerics, name=name, **options)

    def norm(self, name: str, activation: Activation = identity) -> BatchNorm:
        return BatchNorm(self.numerics, self.train, activation, self.epsilon, name=name)


@dataclasses.dataclass(frozen=True)
class Stage:
    """A part of a backbone, such as a residual block, after which the backbone can be cut."""

    modules: tuple[str, ...]  # The names of the modules that it makes, or their dotted prefixes.
    stride: int  # The side of the image over that of the stage's output.
    apply: Callable[[Layers, Array], Array]

    def owns(self, module: str) -> bool:
        return any(f"{module}.".startswith(f"{name}.") for name in self.modules)

    def then(self, other: "Stage") -> "Stage":
        """Returns one stage that applies this one and then the other."""
        return Stage(
            self.modules + other.modules,
            other.stride,
            lambda layers, x: other.apply(layers, self.apply(layers, x)),
        )


@dataclasses.dataclass(frozen=True)
class Weights:
    """The pretrained weights in the `model.safetensors` of a Hugging Face repository."""

    repository: str
    revision: str  # A full commit hash, or "main" if the weights are not pinned.
    sha256: str  # The digest of the file at that commit. It is empty if they are not pinned.
    licence: str  # The SPDX name of the licence that the publisher gives.

    @classmethod
    def unpinned(cls, repository: str, licence: str) -> "Weights":
        """Returns whatever the repository's main branch holds. A run records the file it got."""
        return cls(repository, "main", "", licence)


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """Everything that defines a backbone. The defaults are those of torchvision's models."""

    stages: tuple[Stage, ...]
    weights: Weights | None = None
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # For pixels on a scale of 0 to 1.
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    batch_norm_epsilon: float = TORCH_EPSILON
    bfloat16_on_cpus: bool = False  # Whether "auto" means bfloat16 on CPUs with such instructions.
    # Whether the second half of each cell of the last map is the photo's class token.
    has_class_token: bool = False
    min_size: int = 0  # The smallest side of the images that it takes.
    fixed_size: int | None = None  # The only side that it takes, if its weights depend on that.

    @property
    def strides(self) -> list[int]:
        return sorted({stage.stride for stage in self.stages})

    def module(self, numerics: Numerics, **fields: Any) -> "Backbone":
        return Backbone(self, numerics, **fields)


class Backbone(nn.Module):
    """Runs the stages from `start` up to `stop`, and returns the last feature map of each stride.

    Its input is a batch of normalised images or, if `start` is above 0, the output of the stage
    before. The side of those images must then be given as `image_size`.
    """

    spec: BackboneSpec
    numerics: Numerics
    start: int = 0
    stop: int | None = None
    image_size: int = 0

    @nn.compact
    def __call__(self, x: Array, *, train: bool, deepest: int) -> dict[int, Maps]:
        layers = Layers(self, train, (self.image_size,) * 2 if self.start else x.shape[1:3])
        maps = {self.spec.stages[self.start - 1].stride: x} if self.start else {}
        for stage in self.spec.stages[self.start : self.stop]:
            if stage.stride <= deepest:
                x = maps[stage.stride] = stage.apply(layers, x)
        return maps
