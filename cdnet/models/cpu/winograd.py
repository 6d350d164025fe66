"""Winograd's F(4×4, 3×3) convolution (Lavin and Gray, arXiv 1509.09308).

A tile of 4×4 outputs takes 36 products for each pair of channels, where the plain form takes 144.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from cdnet.models.cpu.windows import Kernel, Maps

FEWEST_CHANNELS = 128  # With fewer, XLA's own forward pass is as fast.
KERNEL_COST = 40  # Transforming the kernel takes about as long as the products of this many tiles.

# These transforms act along one axis, and come from interpolation at 0, ±1, ±2 and infinity.
_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def _tiles_along(side: int) -> int:
    return -(-side // 4)


def saves_products(x: Maps, kernel: Kernel) -> bool:
    """Returns whether this form applies to these shapes, and has less to multiply."""
    batch, height, width, _ = x.shape
    tiles = batch * _tiles_along(height) * _tiles_along(width)
    return len(kernel) == 3 and 36 * (tiles + KERNEL_COST) < 9 * batch * height * width


def convolution(x: Maps, kernel: Kernel) -> Maps:
    """Convolves at stride 1 with a padding of one, in float32."""
    batch, height, width, inputs = x.shape
    rows, columns = _tiles_along(height), _tiles_along(width)

    def transform(matrix: np.ndarray, cells: Array) -> Array:
        both_axes = np.kron(matrix, matrix).astype(np.float32)
        return both_axes @ cells.reshape(both_axes.shape[1], -1)

    def overlapping(x: Array, axis: int, count: int) -> Array:
        """Adds a first axis for the six cells that each tile reads along this one."""
        return jnp.stack([lax.slice_in_dim(x, at, at + 4 * count - 3, 4, axis) for at in range(6)])

    padded = jnp.pad(x, ((0, 0), (1, 4 * rows + 1 - height), (1, 4 * columns + 1 - width), (0, 0)))
    tiles = overlapping(overlapping(padded.astype(jnp.float32), -2, columns), -3, rows)
    tiles = transform(_INPUT, tiles).reshape(36, -1, inputs)
    products = tiles @ transform(_KERNEL, kernel).reshape(36, inputs, -1)
    y = transform(_OUTPUT, products).reshape(4, 4, batch, rows, columns, -1)
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(batch, 4 * rows, 4 * columns, -1)
    return y[:, :height, :width]


def gradients(x: Maps, kernel: Kernel, gradient: Maps) -> tuple[Maps, Kernel]:
    """Returns the gradients of `convolution`, which share the incoming gradient's tiles.

    The input's is a convolution with the reversed kernel. Its inner product with the input equals
    that of the output with the incoming gradient, so both have the same derivative by the kernel.
    """
    by_input, pull_back = jax.vjp(
        lambda kernel: convolution(gradient, kernel[::-1, ::-1].swapaxes(2, 3)), kernel
    )
    return by_input.astype(x.dtype), pull_back(x.astype(jnp.float32))[0]
