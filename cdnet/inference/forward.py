"""The one function from pixels to all that a network says about them."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cdnet.data.augment import normalise
from cdnet.data.masks import BACKGROUND
from cdnet.models.network import Network, Outputs, Variables


class Reading(NamedTuple):
    """Of one photo or, with one more axis in front, of a batch."""

    logits: Any  # For the photo, or for each pixel.
    grade_logits: Any
    embedding: Any  # A unit vector, to compare photos by.
    evidence: dict[str, Any]  # Class activation maps, by the place in the network.
    attention: dict[str, Any]  # Spatial gates, by stage.

    def photos(self) -> Iterator["Reading"]:
        leaves, structure = jax.tree.flatten(self)
        for row in zip(*map(np.asarray, leaves), strict=True):
            yield jax.tree.unflatten(structure, row)


def forward(network: Network, explain: bool, variables: Variables, inputs: jax.Array) -> Reading:
    x = inputs if network.from_features else normalise(inputs)
    outputs: Any
    outputs, kept = network.apply(
        variables, x, train=False, mutable=["watched", "attention"] if explain else []
    )
    watched, attention = (kept.get(kind, {}).get("head", {}) for kind in ("watched", "attention"))
    return Reading(
        outputs.logits.astype(jnp.float32),
        outputs.grade_logits,
        _embedding(outputs, inputs),
        _evidence(network, variables, x, outputs, watched) if watched else {},
        {name: gate.astype(jnp.float32) for name, gate in attention.items()},
    )


def _embedding(outputs: Outputs, pixels: jax.Array) -> jax.Array:
    """The mean of the backbone's last map: over the leaf, if the network finds one."""
    if not outputs.maps:
        pooled = outputs.features
    elif outputs.logits.ndim == 2:
        pooled = outputs.maps[-1].astype(jnp.float32).mean((1, 2))
    else:
        stride = outputs.logits.shape[1] // outputs.maps[-1].shape[1]
        centres = np.s_[:, stride // 2 :: stride, stride // 2 :: stride]
        leaf = 1 - jax.nn.softmax(outputs.logits[centres])[..., BACKGROUND]
        leaf *= jnp.minimum(pixels[centres].astype(jnp.float32).sum(-1), 1.0)  # Not in the padding.
        pooled = (outputs.maps[-1] * leaf[..., None]).sum((1, 2))
    return pooled * jax.lax.rsqrt(jnp.square(pooled).sum(-1, keepdims=True) + 1e-12)


def _evidence(
    network: Network,
    variables: Variables,
    x: jax.Array,
    outputs: Outputs,
    watched: dict[str, jax.Array],
) -> dict[str, jax.Array]:
    """Gradient times activation, for the chosen class's lead over the mean class.

    Activations are centred over each map: what all cells share, like a class token, has no place.
    """
    chosen = jax.nn.one_hot(outputs.logits.argmax(-1), network.architecture.classes)

    def lead(nudges: dict[str, jax.Array]) -> jax.Array:
        nudged = variables | {"perturbations": {"head": nudges}}
        again: Any = network.apply(nudged, x, train=False, maps=outputs.maps)
        return (again.logits * (chosen - chosen.mean(-1, keepdims=True))).sum()

    gradients = jax.grad(lead)(jax.tree.map(jnp.zeros_like, watched))
    return collections.OrderedDict(  # JAX would sort a plain one.
        (name, (gradients[name] * (maps - maps.mean((1, 2), keepdims=True))).sum(-1))
        for name, maps in watched.items()
    )
