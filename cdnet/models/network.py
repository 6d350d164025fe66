"""A whole network: a backbone, a head, and the dense layers that give the logits."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.extend.core import ClosedJaxpr
from jaxtyping import Array, Float, Shaped

from cdnet.models import backbones, heads, host_init
from cdnet.models.backbones.base import BackboneSpec
from cdnet.models.cpu import fast_forms
from cdnet.models.heads.base import COARSEST, Head
from cdnet.models.layers import Maps
from cdnet.models.numerics import Numerics
from cdnet.runtime import precision
from cdnet.runtime.errors import UserError

CLASSIFIER = "classifier"  # The name of the main output layer.

Variables = dict[str, Any]  # Flax's nested dicts, with "params" and "batch_stats" at the top.
Path = tuple[str, ...]  # The keys that lead to one array among the variables.


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Everything that decides a network's parameters and the function that it computes."""

    backbone_name: str
    head_name: str
    head_options: FrozenDict[str, Any]
    image_size: int
    outputs: FrozenDict[str, int]  # The width of each output layer, by its name.

    @classmethod
    def from_config(cls, config: Any, outputs: Mapping[str, int] = {}) -> "Architecture":
        """Returns the architecture that a config describes, with these output layers."""
        head, options = heads.named_in(config["model"])
        backbone, size = config["model"]["backbone"], config["data"]["image_size"]
        return cls(
            backbones.full_name(backbone), head, FrozenDict(options), size, FrozenDict(outputs)
        )

    @property
    def backbone(self) -> BackboneSpec:
        return backbones.named(self.backbone_name)

    @property
    def head(self) -> Head:
        """The head as a module outside any network, for reading what it declares."""
        head = heads.HEADS[self.head_name](Numerics(), **self.head_options, parent=None)
        return head.for_backbone(self.backbone)

    def numerics(self, wanted: str, norm_group: int = 0) -> Numerics:
        """Returns the policy for a precision, which may be "auto". No other place chooses one."""
        on_cpus = self.backbone.bfloat16_on_cpus and bool(self.strides)
        return Numerics.create(precision.choose(wanted, on_cpus), norm_group)

    @property
    def strides(self) -> list[int]:
        """The strides of the maps that the head reads. A backbone that lacks one is refused."""
        offered = self.backbone.strides
        wanted = [max(offered) if each == COARSEST else each for each in self.head.strides]
        if not set(wanted) <= set(offered):
            fitting = backbones.choices(lambda spec: set(wanted) <= set(spec.strides))
            raise UserError(
                f"The {self.head_name} head reads maps at the strides {wanted}, and "
                f"{self.backbone_name} has {offered}. Set model.backbone to one of: {fitting}."
            )
        return wanted


class Outputs(NamedTuple):
    """What a network computes for a batch."""

    logits: Float[Array, "batch ... class"]  # For each photo, or for each pixel.
    extra_logits: dict[str, Array]  # From any further output layers, by their names.
    features: Float[Array, "batch ... feature"]  # The head's output.
    maps: list[Maps]  # The backbone's feature maps that the head read.


class Network(nn.Module):
    """Maps normalised images to `Outputs`.

    With `cut` above 0, the backbone's first `cut` stages are frozen and left out. The input is
    then their output, which `features` computes, and which can be cached.
    """

    architecture: Architecture
    numerics: Numerics
    dropout: float = 0.0
    cut: int = 0

    @nn.compact
    def __call__(self, x: Maps, *, train: bool) -> Outputs:
        architecture, strides = self.architecture, self.architecture.strides
        head = architecture.head.clone(parent=self, numerics=self.numerics, name="head")
        backbone: Any = architecture.backbone.module(
            self.numerics, start=self.cut, image_size=architecture.image_size, name="backbone"
        )
        deepest = max(strides, default=0)
        if self._is_cut_at_the_head:
            x, seen = head.images_in(x), head.restore_from_cache(x)
        else:
            seen = head.backbone_input(x)
        if head.freezes_backbone and strides and not self.is_initializing():
            # It is a fixed function of each photo, and has no part in gradients or heat maps.
            unbound = backbone.clone(parent=None)
            run = functools.partial(unbound.apply, backbone.variables, train=False, deepest=deepest)
            by_stride = (
                fast_forms.in_small_batches(run, seen)
                if self.numerics.forms == "cpu"
                else run(seen)
            )
            by_stride = jax.lax.stop_gradient(by_stride)
        else:
            by_stride = backbone(seen, train=train, deepest=deepest)
        maps = [by_stride[stride] for stride in strides]
        features = nn.Dropout(self.dropout, deterministic=not train)(head(x, maps, train=train))
        logits = {
            name: nn.Dense(n, name=name)(features) for name, n in architecture.outputs.items()
        }
        return Outputs(logits.pop(CLASSIFIER), logits, features, maps)

    @nn.nowrap
    def normalise(self, pixels: Shaped[Array, "batch height width 3"]) -> Maps:
        """Turns pixels from 0 to 255 into the backbone's input. No other function does this."""
        spec = self.architecture.backbone
        return (pixels.astype(jnp.float32) / 255 - jnp.array(spec.mean)) / jnp.array(spec.std)

    @nn.nowrap
    def pixels_in(self, inputs: Array) -> Array:
        """Returns the pixels in the network's inputs, or any cached features that hold none."""
        if not self.cut or (images := self.architecture.head.images_in(inputs)) is inputs:
            return inputs
        spec = self.architecture.backbone
        return jnp.round(255 * (images * jnp.array(spec.std) + jnp.array(spec.mean)))

    @nn.nowrap
    def is_frozen(self, path: Path) -> bool:
        """Returns whether the variable at this path stays as it is during training."""
        stages = self.architecture.backbone.stages
        frozen = stages if self.architecture.head.freezes_backbone else stages[: self.cut]
        return path[1] == "backbone" and any(stage.owns(path[2]) for stage in frozen)

    @nn.nowrap
    def split(self, variables: Variables) -> tuple[Variables, Variables]:
        """Returns the frozen variables and the trainable ones."""
        frozen = select(variables, self.is_frozen)
        return frozen, select(variables, lambda path: not self.is_frozen(path))

    @nn.nowrap
    def features(self, frozen: Variables, images: Maps) -> Array:
        """Runs the stages before the cut, and returns the input for the rest of the network."""
        spec, head = self.architecture.backbone, self.architecture.head
        own = {collection: parts["backbone"] for collection, parts in frozen.items()}
        maps: Any = spec.module(self.numerics, stop=self.cut, parent=None).apply(
            own, head.backbone_input(images), train=False, deepest=max(spec.strides)
        )
        return head.with_images(maps[max(maps)].astype(jnp.float32), images)

    @nn.nowrap
    def reduce_for_cache(self, features: Array) -> Array:
        """Returns the smallest form of `features` from which the network computes the same."""
        head = self.architecture.head
        return head.reduce_for_cache(features) if self._is_cut_at_the_head else features

    @property
    def only_pools_frozen_maps(self) -> bool:
        """Whether the classifier's input is no more than a mean of a frozen backbone's cells."""
        return self._is_cut_at_the_head and self.architecture.head.only_pools

    @property
    def _is_cut_at_the_head(self) -> bool:
        return self.cut == len(self.architecture.backbone.stages)

    @nn.nowrap
    def for_inference(self, variables: Variables) -> Variables:
        """Rounds the matrices of the backbone's dense layers, so that no batch has to."""

        def rounded(path: Path, leaf: np.ndarray) -> np.ndarray:
            is_matrix = path[1] == "backbone" and path[-1] == "kernel" and leaf.ndim == 2
            return leaf.astype(self.numerics.precision, copy=False) if is_matrix else leaf

        return unflatten_dict({p: rounded(p, x) for p, x in flatten_dict(variables).items()})

    @nn.nowrap
    def shapes(self) -> Variables:
        """Returns the shapes of the whole network's variables, without computing any."""
        return unflatten_dict(dict(_traced_init(self.architecture)[1]))

    @nn.nowrap
    def new_variables(self, seed: int, given: Mapping[Path, np.ndarray] = {}) -> Variables:
        """Returns the whole network's first variables, as NumPy arrays.

        Those that are not `given`, as pretrained weights are, come from the modules' initialisers.
        """
        traced, shapes = _traced_init(self.architecture)
        missing = {path: index for index, path in enumerate(shapes) if path not in given}
        values = host_init.evaluate(traced, jax.random.key(seed), missing.values())
        return unflatten_dict(dict(zip(missing, values, strict=True)) | dict(given))


@functools.lru_cache(maxsize=2)
def _traced_init(architecture: Architecture) -> tuple[ClosedJaxpr, dict[Path, Any]]:
    """Returns `Network.init` traced as a function of a key, and its outputs' shapes in order."""
    network, size = Network(architecture, Numerics(), parent=None), architecture.image_size

    def init(key: Array) -> dict[Path, Array]:
        images, collections = jnp.zeros((1, size, size, 3)), ("params", "batch_stats")
        return flatten_dict(network.init(key, images, train=False, mutable=collections))

    return jax.make_jaxpr(init, return_shape=True)(jax.random.key(0))


def select(variables: Variables, is_wanted: Callable[[Path], bool]) -> Variables:
    """Returns the variables whose paths pass a test."""
    return unflatten_dict(
        {p: value for p, value in flatten_dict(variables).items() if is_wanted(p)}
    )


def like(template: Variables, variables: Variables) -> Variables:
    """Returns the variables whose paths the template has too."""
    return select(variables, flatten_dict(template).__contains__)


def merge(first: Variables, second: Variables) -> Variables:
    """Returns the variables of both trees, which undoes `Network.split`."""
    return unflatten_dict(flatten_dict(first) | flatten_dict(second))
