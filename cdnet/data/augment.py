"""Random augmentation of photos and their masks, on the device."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from cdnet.data import backgrounds
from cdnet.data.masks import LESION

MAX_ASPECT = 4 / 3  # A crop's aspect ratio lies between this and its inverse.

Images = Shaped[Array, "batch size size channel"]
Affine = Float[Array, "batch 2 3"]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Crop, zoom, rotation and flip, composed into one affine warp, after any new background."""

    crop: float  # The smallest share of a photo's area that a crop keeps.
    zoom: float  # The scale varies by up to this fraction, either way.
    rotation: float  # The largest angle, in degrees.
    flip: bool  # Whether half of the photos are mirrored from left to right.
    # The share of photos that get another background.
    background: float = dataclasses.field(default=0.0, repr=False)

    @classmethod
    def from_config(cls, section: Any) -> "Augmentation":
        """Returns the augmentation that a config's `augment` section describes."""
        return cls(section.crop, section.zoom, section.rotation, section.flip, section.background)

    def __str__(self) -> str:
        """This text seeds the cached views, so it must stay as it is for a run to resume."""
        return repr(self) + f" background={self.background}" * bool(self.background)

    def __call__(self, pixels: Images, key: Array) -> Images:
        pixels = self.with_backgrounds(pixels, jax.random.split(key, len(pixels)))
        return warp(pixels, self.sample(key, len(pixels)))

    def with_backgrounds(self, pixels: Images, keys: Array) -> Images:
        """Returns the photos, some of them on another background. Each photo has its own key."""

        def one(photo: Array, key: Array) -> Array:
            choice, noise = jax.random.split(jax.random.fold_in(key, 1))
            is_chosen = jax.random.bernoulli(choice, self.background)
            return jnp.where(is_chosen, backgrounds.replace(photo, noise), photo)

        return jax.vmap(one)(pixels, keys) if self.background else pixels

    def windows(
        self, pixels: Images, masks: Images, side: int, key: Array, on_lesions: float = 0.0
    ) -> tuple[Images, Images]:
        """Cuts the same random window, `side` pixels wide, from each padded photo and its mask.

        The photo is not shrunk to fit the window. The masks are returned with values from 0 to 1.
        The share `on_lesions` of the windows holds a random pixel of lesion, if there is one.
        """
        size = pixels.shape[1]
        warp_key, place_key = jax.random.split(key)
        linear = self.sample(warp_key, len(pixels))[:, :, :2] * (side / size)
        extent = extent_of(masks) / size
        places = jax.random.uniform(place_key, extent.shape)
        centres = 2 * extent * places - 1
        if on_lesions:
            choice_key, pixel_key = jax.random.split(jax.random.fold_in(key, 2))
            areas = masks[:, ::4, ::4, LESION:].sum(-1, jnp.float32).reshape(len(masks), -1)
            chosen = jax.random.categorical(pixel_key, jnp.log(areas))
            near = 8 * jnp.stack(divmod(chosen, size // 4), 1) / size - 1
            near += (places - 0.5) * side / size
            is_near = jax.random.bernoulli(choice_key, on_lesions, chosen.shape) & areas.any(1)
            centres = jnp.where(is_near[:, None], near, centres)
        affine = jnp.concatenate([linear, centres[..., None]], -1)
        return warp(pixels, affine, side), warp(masks, affine, side) / 255

    def sample(self, key: Array, batch: int) -> Affine:
        """Returns a random affine matrix for each photo, in the form that `warp` takes."""
        area, aspect, down, across, zoom, angle, side = jax.random.uniform(
            key, (7, batch), minval=-1, maxval=1
        )
        area = 1 - (1 - self.crop) * (area + 1) / 2
        # The aspect ratio is limited so that the crop fits in the photo and keeps its area.
        aspect = jnp.exp(aspect * jnp.minimum(math.log(MAX_ASPECT), -jnp.log(area)))
        height, width = jnp.sqrt(area / aspect), jnp.sqrt(area * aspect)
        angle = angle * math.radians(self.rotation)
        cos, sin = jnp.stack([jnp.cos(angle), jnp.sin(angle)]) / (1 + self.zoom * zoom)
        mirror = jnp.where(self.flip & (side < 0), -1, 1)
        rows = [
            [height * cos, height * sin * mirror, down * (1 - height)],
            [-width * sin, width * cos * mirror, across * (1 - width)],
        ]
        return jnp.array(rows).transpose(2, 0, 1)


def extent_of(masks: Images) -> Int[Array, "batch 2"]:
    """Returns each photo's height and width without its padding, in which its mask is zero."""
    marked = jnp.stack([masks.max((2, 3)), masks.max(1).max(-1)], 1) > 0
    return masks.shape[1] - marked[..., ::-1].argmax(-1)


def recolour(pixels: Images, strength: float, key: Array) -> Images:
    """Varies each photo's contrast, saturation, brightness and, by a third as much, its tint."""
    factors = strength * jax.random.uniform(key, (4, len(pixels), 1, 1, 3), minval=-1, maxval=1)
    contrast, saturation, brightness = 1 + factors[:3, ..., :1]
    grey = pixels.mean(-1, keepdims=True)
    level = grey.mean((1, 2), keepdims=True)
    pixels = level + contrast * (grey - level + saturation * (pixels - grey))
    return (pixels * brightness * (1 + factors[3] / 3)).clip(0, 255)


def warp(pixels: Images, affine: Affine, side: int | None = None) -> Images:
    """Resamples photos bilinearly, reflecting at the edges. `side` defaults to their own size.

    Each matrix maps an output pixel's (y, x, 1) to its source (y, x). Both run from -1 to 1.
    """
    batch, size, _, channels = pixels.shape
    side = side or size
    axis = (2 * jnp.arange(side) + 1) / side - 1
    terms = affine[..., None, None]
    source = terms[:, :, 0] * axis[:, None] + terms[:, :, 1] * axis + terms[:, :, 2]
    reflected = jnp.abs(source + 1 - 4 * jnp.round((source + 1) / 4))
    position = jnp.clip(reflected * size / 2 - 0.5, 0, size - 1)
    corner = jnp.minimum(position.astype(jnp.int32), size - 2)
    down, across = (position - corner).swapaxes(0, 1)[..., None]
    first = (corner[:, 0] * size + corner[:, 1]).reshape(batch, -1, 1)
    flat = pixels.reshape(batch, -1, channels)

    def neighbour(offset: int) -> Images:
        taken = jnp.take_along_axis(flat, first + offset, axis=1, mode="promise_in_bounds")
        return taken.reshape(batch, side, side, channels).astype(jnp.float32)

    upper = neighbour(0) * (1 - across) + neighbour(1) * across
    lower = neighbour(size) * (1 - across) + neighbour(size + 1) * across
    return upper * (1 - down) + lower * down
