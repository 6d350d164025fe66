"""Put a laboratory photo's leaf on a random background that looks like blurred foliage.

The leaf is told from its background by colour, so that must be grey, white, black or bluish.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

# A leaf's green exceeds its blue, on average over a few pixels, or its red by this much out of 255.
GREEN_OVER_BLUE, GREEN_OVER_RED = 4, 8
SMOOTHING, LARGEST_HOLE = 0.022, 0.05  # As fractions of the photo's side.
FOLIAGE = (100, 115, 70)
# Each layer of noise has its cells along a side, its channels, and its strength in log intensity.
NOISE = ((4, 1, 0.3), (10, 1, 0.3), (28, 1, 0.2), (2, 3, 0.15), (8, 3, 0.15))


def replace(photo: Shaped[Array, "size size 3"], key: Array) -> Float[Array, "size size 3"]:
    """Returns the photo with all but its leaf replaced."""
    photo, (height, width, _) = photo.astype(jnp.float32), photo.shape
    noise = sum(
        strength
        * jax.image.resize(
            jax.random.normal(own, (cells, cells, channels)), (height, width, channels), "cubic"
        )
        for own, (cells, channels, strength) in zip(
            jax.random.split(key, len(NOISE)), NOISE, strict=True
        )
    )
    foliage = jnp.minimum(jnp.array(FOLIAGE) * jnp.exp(noise), 255)
    return jnp.where(_leaf(photo)[..., None], photo, foliage)


def _leaf(photo: Float[Array, "size size 3"]) -> Bool[Array, "size size"]:
    """Returns the leaf's pixels. Small holes, such as grey lesions, are closed."""
    red, green, blue = jnp.unstack(photo, axis=-1)
    is_leaf = (_local_mean(green - blue, SMOOTHING) > GREEN_OVER_BLUE) | (
        green - red > GREEN_OVER_RED
    )
    is_far = _local_mean(is_leaf.astype(jnp.float32), LARGEST_HOLE) == 0
    return _local_mean(is_far.astype(jnp.float32), LARGEST_HOLE) == 0


def _local_mean(plane: Float[Array, "size size"], fraction: float) -> Float[Array, "size size"]:
    """Returns the mean of a square around each pixel, with this fraction of the plane's side."""
    side = int(fraction * len(plane)) | 1  # An odd side has a centre.
    for window in ((side, 1), (1, side)):
        plane = jax.lax.reduce_window(plane, 0.0, jax.lax.add, window, (1, 1), "SAME") / side
    return plane
