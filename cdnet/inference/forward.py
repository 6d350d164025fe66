"""The one function from pixels to everything that a network says about them."""

import collections
import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdnet.inference.batching import BatchedForward
from cdnet.models.network import CLASSIFIER, Network, Outputs, Variables
from cdnet.runtime.devices import Devices, photos_at_once


class Result(NamedTuple):
    """What a network says about one photo or, with a leading axis, about a batch."""

    logits: Any  # They have the shape (class), or (height, width, class).
    extra_logits: dict[str, Any]  # These come from further output layers, by their names.
    embedding: Any  # A unit vector, by which photos are compared.
    attention: dict[str, Any]  # A head's spatial attention maps, by stage.
    evidence: dict[str, Any]  # If explained: heat maps as (map, height, width), by layer.
    explained: Any = None  # If explained: the index of each heat map's class.
    features: Any = None  # If a photo has one class: the classifier's input, as a unit vector.
    class_maps: Any = None  # If asked for: each cell's part in each logit, if the head has that.
    zoom: float | None = None  # If it was run in tiles: the photo's longer side over a tile's.
    leaf: Any = None  # If the model is told where the leaves are: a mask of them, of any size.
    # `Familiarity.mark` fills these in.
    novelty: Any = None
    is_unfamiliar: bool | None = None


class Readout(Protocol):
    """The part of a task that the forward pass needs. `tasks.base.Task` describes each member."""

    @property
    def heat_map_count(self) -> int: ...

    def heat_map_weights(self, logits: Array) -> Float[Array, "map batch class"]: ...

    def pool(self, outputs: Outputs, inputs: Array) -> Float[Array, "batch feature"]: ...

    def class_features(self, outputs: Outputs) -> Float[Array, "batch feature"] | None: ...


def forward(
    network: Network,
    task: Readout,
    variables: Variables,
    inputs: Array,
    explain: bool = False,
    class_maps: bool = False,
) -> Result:
    """Runs the network in inference mode on pixels or, if it is cut, on cached features."""
    x = inputs if network.cut else network.normalise(inputs)
    if explain and task.heat_map_count:
        outputs, attention, evidence, explained = _with_heat_maps(network, task, variables, x)
    else:
        (outputs, attention, _), evidence, explained = _apply(network, variables, x), {}, None
    vectors = task.pool(outputs, network.pixels_in(inputs)), task.class_features(outputs)
    embedding, features = jax.tree.map(_unit, vectors)
    logits = outputs.logits.astype(jnp.float32)
    result = Result(
        logits, outputs.extra_logits, embedding, attention, evidence, explained, features
    )
    if class_maps and network.architecture.head.averages_cells:
        # These are what `_with_heat_maps` gives for such a head, but they need no gradient.
        centred = outputs.maps[-1] - outputs.maps[-1].mean((1, 2), keepdims=True)
        return result._replace(class_maps=centred @ variables["params"][CLASSIFIER]["kernel"])
    return result


def batched(network: Network, task: Readout, devices: Devices, limit: int = 0) -> BatchedForward:
    """Returns `forward` for many photos, at the fastest batch size that is within the limit."""
    size = photos_at_once(network.architecture.image_size) * devices.count
    if limit:  # Cached features are small, so they go in batches as large as those of training.
        size = limit if network.cut else min(size, limit)
    return BatchedForward(functools.partial(forward, network, task), devices, size)


def _unit(x: Float[Array, "batch feature"]) -> Float[Array, "batch feature"]:
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


def _apply(network: Network, variables: Variables, x: Array) -> tuple[Any, Any, Any]:
    """Returns the outputs, the attention maps, and the watched maps of the backbone and head."""
    outputs, kept = network.apply(variables, x, train=False, mutable=["watched", "attention"])
    attention = jax.tree.map(jnp.float32, kept.get("attention", {}).get("head", {}))
    # JAX would sort a plain dict, and lose the order of the layers.
    watched = {
        part: collections.OrderedDict(each) for part, each in kept.get("watched", {}).items()
    }
    return outputs, attention, watched


def _with_heat_maps(network: Network, task: Readout, variables: Variables, x: Array) -> tuple:
    """Also computes class activation maps, as gradient times activation at each watched layer.

    The activations are centred over each map, since what all cells share has no location.
    """

    def run(perturbations: Variables) -> tuple[Array, Any]:
        results = _apply(network, variables | {"perturbations": perturbations}, x)
        return results[0].logits, results

    _, _, shapes = jax.eval_shape(functools.partial(_apply, network), variables, x)
    zeros = {part: dict(jax.tree.map(jnp.zeros_like, maps)) for part, maps in shapes.items()}
    logits, pull_back, (outputs, attention, watched) = jax.vjp(run, zeros, has_aux=True)
    weights = task.heat_map_weights(logits)
    (gradients,) = jax.vmap(pull_back, out_axes=1)(weights)
    evidence: dict[str, Any] = collections.OrderedDict()
    for part in ("backbone", "head"):
        for name, maps in watched.get(part, {}).items():
            centred = maps - maps.mean((1, 2), keepdims=True)
            evidence.setdefault(name, (gradients[part][name] * centred[:, None]).sum(-1))
    return outputs, attention, evidence, weights.argmax(-1).T
