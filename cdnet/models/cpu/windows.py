"""Sliding windows as shifted slices, and the sums that carry their gradients back."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Maps = Float[Array, "batch height width channel"]
Kernel = Float[Array, "rows columns input output"]


def add_up(terms: Iterable[Array]) -> Array:
    """Adds arrays one to another, which XLA does in a single loop over their elements."""
    return functools.reduce(operator.add, terms)


def pad(x: Maps, window: int, fill: float = 0.0) -> Maps:
    """Pads each side by half the window."""
    sides = [(window // 2, window // 2, 0)] * 2
    return lax.pad(x, jnp.array(fill, x.dtype), [(0, 0, 0), *sides, (0, 0, 0)])


def slide(padded: Maps, window: int, stride: int = 1) -> list[Maps]:
    """Returns the shifted copy of a padded input that each cell of a sliding window sees."""
    batch, height, width, channels = padded.shape
    return [
        lax.slice(
            padded,
            (0, row, column, 0),
            (batch, row + height - window + 1, column + width - window + 1, channels),
            (1, stride, stride, 1),
        )
        for row, column in itertools.product(range(window), repeat=2)
    ]


def taps(x: Maps, window: int, stride: int = 1, fill: float = 0.0) -> list[Maps]:
    """Pads the input, and returns what each cell of a sliding window sees."""
    return slide(pad(x, window, fill), window, stride)


def with_margin(x: Array, window: int = 3) -> Array:
    """Pads the output of a window at stride 2 as far as `collect` reads beyond its edges."""
    return jnp.pad(x, ((0, 0), *[(window // 4, (window + 1) // 4)] * 2, (0, 0)))


def collect(by_cell: Callable[[int], Maps], shape: tuple[int, ...], window: int = 3) -> Maps:
    """Transposes `taps` at stride 2: each pixel sums over its windows.

    `by_cell` gives the gradient of one cell's tap, padded by `with_margin`.
    """
    height, width = (shape[1] + 1) // 2, (shape[2] + 1) // 2
    # For the even and the odd pixels of an axis: each window's offset, and the pixel's cell in it.
    windows = [
        [((middle - cell) // 2 + window // 4, cell) for cell in range(middle % 2, window, 2)[::-1]]
        for middle in (window // 2, window // 2 + 1)
    ]

    def phase(rows: list[tuple[int, int]], columns: list[tuple[int, int]]) -> Maps:
        return add_up(
            by_cell(window * row + column)[:, down : down + height, right : right + width]
            for (down, row), (right, column) in itertools.product(rows, columns)
        )

    lines = [jnp.concatenate([phase(rows, columns) for columns in windows], -1) for rows in windows]
    return jnp.stack(lines, 2).reshape(shape[0], 2 * height, 2 * width, -1)[
        :, : shape[1], : shape[2]
    ]
