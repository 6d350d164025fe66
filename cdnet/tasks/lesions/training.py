"""The training windows of a lesion model, and its loss."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from cdnet.data.augment import Augmentation, extent_of, recolour
from cdnet.data.loader import Batch
from cdnet.data.masks import BACKGROUND
from cdnet.models.heads import decoder
from cdnet.runtime.errors import UserError
from cdnet.runtime.keys import FRACTION, Key, between
from cdnet.training.step import Values

BLANK_EVERY = 8  # One window in this many has a quarter of it replaced by a plain colour.
KEYS = {
    "augment.window": Key(
        0.5, "The side of the training windows, as a fraction of the image's", between(0.1, 1)
    ),
    "augment.on_lesions": Key(0.0, "The share of windows that are placed on a lesion", FRACTION),
    "augment.colour": Key(
        0.0, "Vary brightness, contrast and colour by up to this fraction", FRACTION
    ),
}


def check_config(config: ConfigDict) -> None:
    """Refuses augmentation that cached features cannot have."""
    unused = [name for name in ("on_lesions", "colour", "background") if config.augment[name]]
    unused += [
        name for name in ("crop", "zoom", "rotation") if f"augment.{name}" in config.train.given
    ]
    if unused and config.train.freeze_backbone:
        raise UserError(
            f"augment.{unused[0]} would not be used, since the decoder learns on a frozen "
            "backbone's cached features. Leave it out, or set train.freeze_backbone=False."
        )


def augment(batch: Batch, key: Array, config: ConfigDict) -> Batch:
    """Cuts a random window from each photo. "mask" becomes each class's share of a pixel."""
    warp_key, jitter_key, colour_key = jax.random.split(key, 3)
    settings, side = config.augment, decoder.STRIDE * _cells_in_a_window(config)
    pixels, shares = Augmentation.from_config(settings).windows(
        batch["inputs"], batch["mask"], side, warp_key, settings.on_lesions
    )
    if settings.colour:
        pixels = recolour(pixels, settings.colour, jitter_key)
    # Blank corners teach that no plain colour is a leaf. Each batch has the same share of them, as
    # rare blank windows would skew batch norm's running statistics, and shrink the lesions.
    window, row, column, _ = np.ogrid[: len(pixels), :side, :side, :1]
    blank = (window % BLANK_EVERY == 0) & (row < side // 2) & (column < side // 2)
    # The range overshoots, so that pure black and pure white occur.
    colours = jax.random.uniform(colour_key, (len(pixels), 1, 1, 3), minval=-32, maxval=287)
    return batch | {
        "inputs": jnp.where(blank, colours.clip(0, 255), pixels),
        "mask": jnp.where(blank, jax.nn.one_hot(BACKGROUND, shares.shape[-1]), shares),
    }


def augment_features(batch: Batch, key: Array, config: ConfigDict) -> Batch:
    """Cuts a window of whole cells from a frozen backbone's map, and mirrors or transposes it.

    A transformer's tokens say little of direction, so they need not be computed again for that.
    """
    side, unit = _cells_in_a_window(config), decoder.STRIDE
    place_key, turn_key = jax.random.split(key)
    extent = jnp.ceil(extent_of(batch["mask"]) / unit)
    centres = extent * jax.random.uniform(place_key, extent.shape)
    corners = jnp.clip(centres - side / 2, 0, jnp.maximum(extent - side, 0)).round().astype(int)
    turns = jax.random.bernoulli(turn_key, 0.5 * config.augment.flip, (3, len(corners), 1, 1, 1))

    def cut(maps: Array, scale: int) -> Array:
        def one(x: Array, corner: Array) -> Array:
            shape = side * scale, side * scale, x.shape[-1]
            return jax.lax.dynamic_slice(x, (*(scale * corner), 0), shape)

        return jax.vmap(one)(maps, corners)

    def turn(x: Array) -> Array:
        x = jnp.where(turns[0], x[:, ::-1], x)
        x = jnp.where(turns[1], x[:, :, ::-1], x)
        return jnp.where(turns[2], x.swapaxes(1, 2), x)

    cells = decoder.with_blocks(*map(turn, decoder.without_blocks(cut(batch["inputs"], 1))))
    return batch | {"inputs": cells, "mask": turn(cut(batch["mask"], unit)) / 255}


def _cells_in_a_window(config: ConfigDict) -> int:
    return max(2, round(config.augment.window * config.data.image_size / decoder.STRIDE))


def loss(logits: Array, shares: Array, kinds: int) -> Values:
    """Returns cross-entropy plus the soft Dice loss of the batch's few lesion pixels.

    The last `kinds` classes are lesions. Padding and void pixels have no share in any class.
    """
    # The class axis goes first, since sums over a short last axis are slow.
    logits, shares = jnp.moveaxis(logits, -1, 0), jnp.moveaxis(shares, -1, 0)

    def dice(found: Array) -> Array:
        found, true = found * shares.sum(0), shares[-kinds:]
        return (2 * (found * true).sum() + 1) / (found.sum() + true.sum() + 1)

    entropy, probabilities = cross_entropy(logits, shares)
    total = entropy.mean((1, 2)) + 1 - dice(probabilities[-kinds:])
    return {"loss": total, "dice": jnp.full_like(total, dice(logits[-kinds:] == logits.max(0)))}


@jax.jit
def cross_entropy(logits: Float[Array, "class ..."], shares: Array) -> tuple[Array, Array]:
    """Returns each pixel's cross-entropy, and its probabilities."""
    log_probabilities = jax.nn.log_softmax(logits, axis=0)
    return -(shares * log_probabilities).sum(0), jnp.exp(log_probabilities)
