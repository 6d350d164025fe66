"""The statistics of batch normalisation, over fixed groups of photos.

In training, each group of consecutive photos has its own mean and variance. A device that holds
whole groups then exchanges no statistics, and the result does not depend on the number of devices.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from cdnet.models.cpu.fast_forms import Maps

# Flax's default of 0.99 leaves stale statistics after a short fine-tune.
MOMENTUM = 0.9

Channels = Float[Array, " channel"]
Grouped = Float[Array, "*group pixel channel"]
Statistics = dict[str, Channels]  # Each channel's "mean" and unbiased variance, "var".


class Standardised(NamedTuple):
    """Feature maps whose channels have a mean of 0 and a variance of 1, and what those were."""

    maps: Maps
    statistics: Statistics


def in_groups(x: Maps, groups: int) -> Grouped:
    """Returns the pixels of each group of photos, in float32."""
    # A single group gets no axis of its own, which would cost a CPU both time and memory.
    return x.reshape(*[groups] * (groups > 1), -1, x.shape[-1]).astype(jnp.float32)


def sum_each(*arrays: Grouped) -> list[Grouped]:
    """Sums each array over each group's pixels."""
    return [each.sum(-2, keepdims=True) for each in arrays]


def measure(
    x: Grouped, epsilon: float, sums: Callable[..., list[Grouped]] = sum_each
) -> tuple[Grouped, Grouped, Statistics]:
    """Returns each group's mean and inverse deviation, and the mean of the groups' statistics."""
    total, of_squares = sums(x, jnp.square(x))
    return from_sums(total, of_squares, x.shape[-2], epsilon)


def from_sums(
    total: Grouped, of_squares: Grouped, count: int, epsilon: float
) -> tuple[Grouped, Grouped, Statistics]:
    """Returns what `measure` does, given the sums over each group's `count` pixels."""
    mean, mean_square = total / count, of_squares / count
    variance = jnp.maximum(mean_square - jnp.square(mean), 0.0)
    unbiased = variance * count / max(count - 1, 1)  # PyTorch tracks this variance too.
    leading = tuple(range(total.ndim - 1))
    statistics = {"mean": mean.mean(leading), "var": unbiased.mean(leading)}
    return mean, lax.rsqrt(variance + epsilon), statistics


def moving_average(running: Channels, measured: Channels) -> Channels:
    """Returns a running statistic after one more batch."""
    return running + (1 - MOMENTUM) * (measured - running)
