"""Convolution and max-pooling, rearranged for XLA's CPU backend.

That backend runs matrix products near the machine's limit, and kernel gradients, grouped
convolutions and the max-pool gradient several times below it. Each function here computes what
XLA's own operation does. The fast forms all pad by half the window.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

from cdnet.models.cpu import depthwise, winograd
from cdnet.models.cpu.windows import Kernel, Maps, add_up, collect, taps, with_margin
from cdnet.runtime import devices

Padding = str | tuple[tuple[int, int], tuple[int, int]] | None  # As `lax` takes it, or None.
LONG_SUM = 100**2  # Over more pixels, a kernel's gradient is faster with a product for each photo.


def xla_convolution(
    x: Maps, kernel: Kernel, stride: int, dilation: int = 1, padding: Padding = None
) -> Maps:
    """Applies XLA's own convolution. The kernel's input channels decide the number of groups."""
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        (stride, stride),
        padding or [(side // 2 * dilation,) * 2 for side in kernel.shape[:2]],
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def convolution(
    x: Maps, kernel: Kernel, stride: int, dilation: int = 1, padding: Padding = None
) -> Maps:
    """Computes what `xla_convolution` does, in the form that is fastest for the kernel's shape.

    The maps are float32, going in and coming out. With a bfloat16 kernel, the factors of the
    matrix products are rounded to bfloat16.
    """
    window, columns, inputs, outputs = kernel.shape
    is_dense = dilation == 1 and inputs == x.shape[-1]
    if padding == "VALID" and is_dense and window == columns == stride:
        return product(_patches(x, window).astype(kernel.dtype), kernel.reshape(-1, outputs))
    if padding == "SAME" and window == columns and window % 2 and dilation == 1 and stride <= 2:
        # At stride 2, TensorFlow centres its windows on the odd pixels of an even side.
        down, right = (int(stride == 2 and window > 1 and side % 2 == 0) for side in x.shape[1:3])
        shifted = jnp.pad(x, ((0, 0), (down, 0), (right, 0), (0, 0)))
        return convolution(shifted, kernel, stride)[:, down:, right:]
    if padding == "VALID" and is_dense and window == columns == 3 and stride <= 2:
        return unpadded(lambda x: convolution(x, kernel, stride), x, stride)
    if not padding and is_dense and stride == min(window, columns) == 1 < max(window, columns):
        return _along_one_axis(x, kernel)
    if padding or window != columns or window % 2 == 0:
        return xla_convolution(x, kernel, stride, dilation, padding)
    if dilation > 1:
        return (_dilated if stride == 1 else xla_convolution)(x, kernel, stride, dilation)
    if inputs != x.shape[-1]:
        has_form = stride <= min(window, 2) and outputs == x.shape[-1] and inputs == 1
        return (depthwise.convolution if has_form else xla_convolution)(x, kernel, stride)
    if stride > 2:
        return xla_convolution(x, kernel, stride)
    x = x.astype(kernel.dtype)
    if window == 1:
        return product(x[:, ::stride, ::stride], kernel[0, 0])
    if stride == 1 and outputs == 1:
        return _banded(x, kernel)
    if stride == 1 and inputs == 3:  # A photo, whose patches are smaller than the gradient's.
        return product(jnp.concatenate(taps(x, window), -1), kernel.reshape(-1, outputs))
    return (_unstrided if stride == 1 else _strided)(x, kernel)


def unpadded(padded: Callable[[Maps], Maps], x: Maps, stride: int) -> Maps:
    """Applies a 3×3 window without padding, as the inner part of an operation that pads by one."""
    height, width = ((side - 3) // stride + 1 for side in x.shape[1:3])
    shifted = jnp.pad(x, ((0, 0), (stride - 1, 0), (stride - 1, 0), (0, 0)))
    return padded(shifted)[:, 1 : 1 + height, 1 : 1 + width]


def in_small_batches(function: Callable[[Maps], Any], x: Maps) -> Any:
    """Applies a function to so few photos at a time that its maps stay in the processor's cache."""
    few = math.gcd(len(x), devices.photos_at_once(x.shape[1]) * jax.device_count())
    # Every batch takes rows from all over, so that each device has some of each.
    results = lax.map(function, x.reshape(few, -1, *x.shape[1:]).swapaxes(0, 1))
    return jax.tree.map(lambda y: y.swapaxes(0, 1).reshape(len(x), *y.shape[2:]), results)


@jax.custom_vjp
def product(x: Float[Array, "... channel"], matrix: Float[Array, "channel output"]) -> Array:
    """Multiplies the last axis by a matrix. The result is float32, even from bfloat16."""
    rows = x.reshape(-1, x.shape[-1])
    return jnp.matmul(rows, matrix, preferred_element_type=jnp.float32).reshape(*x.shape[:-1], -1)


def _product_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, matrix = saved
    gradient = gradient.astype(x.dtype)
    return product(gradient, matrix.T).astype(x.dtype), _outer_sum(x, gradient)


product.defvjp(lambda x, matrix: (product(x, matrix), (x, matrix)), _product_backward)


def _outer_sum(left: Array, right: Array) -> Float[Array, "left right"]:
    """Sums the outer product of two arrays' last axes over all others, as a kernel's gradient."""
    if left.dtype == jnp.float32 and math.prod(left.shape[1:-1]) > LONG_SUM:
        return jnp.einsum("b...i,b...j->bij", left, right).sum(0)
    left, right = (each.reshape(-1, each.shape[-1]) for each in (left, right))
    if left.dtype == jnp.float32:
        return left.T @ right
    if left.shape[1] > right.shape[1]:
        return _outer_sum(right, left).T
    # XLA uses bfloat16 instructions only if the left factor is stored as it is read.
    stored = _by_rows(_by_rows(left).T)
    return jnp.matmul(stored, right, preferred_element_type=jnp.float32).astype(left.dtype)


def _by_rows(matrix: Array) -> Array:
    """Makes XLA write a matrix to memory, row by row."""
    return lax.optimization_barrier(with_layout_constraint(matrix, Layout((0, 1))))


def _patches(x: Maps, side: int) -> Maps:
    """Returns the pixels of each square of a grid as channels. Any remainder is cut off."""
    batch, rows, columns = len(x), x.shape[1] // side, x.shape[2] // side
    squares = x[:, : rows * side, : columns * side].reshape(batch, rows, side, columns, -1)
    return squares.swapaxes(2, 3).reshape(batch, rows, columns, -1)


def _dilated(x: Maps, kernel: Kernel, stride: int, gap: int) -> Maps:
    """Computes a dilated convolution as an ordinary one on each of the interleaved grids."""
    _, rows, columns, _ = x.shape
    x = jnp.pad(x, ((0, 0), (0, -rows % gap), (0, -columns % gap), (0, 0)))
    batch, height, width, _ = x.shape
    small = (height // gap, width // gap)
    grids = x.reshape(batch, small[0], gap, small[1], gap, -1).transpose(0, 2, 4, 1, 3, 5)
    y = convolution(grids.reshape(batch * gap**2, *small, -1), kernel, stride)
    y = y.reshape(batch, gap, gap, *small, -1).transpose(0, 3, 1, 4, 2, 5)
    return y.reshape(batch, height, width, -1)[:, :rows, :columns]


def _along_one_axis(x: Maps, kernel: Kernel) -> Maps:
    """Computes a convolution with one row or one column as a product with the stacked taps."""
    rows, columns, _, outputs = kernel.shape
    axis, window = (1, rows) if rows > 1 else (2, columns)
    x = jnp.pad(x, ((0, 0), (rows // 2,) * 2, (columns // 2,) * 2, (0, 0)))
    length = x.shape[axis] - window + 1
    shifted = [lax.slice_in_dim(x, start, start + length, axis=axis) for start in range(window)]
    return product(jnp.concatenate(shifted, -1).astype(kernel.dtype), kernel.reshape(-1, outputs))


def _banded(x: Maps, kernel: Kernel) -> Maps:
    """Computes a convolution with one output channel as whole rows times a banded matrix."""
    batch, height, width, _ = x.shape
    window, half = len(kernel), len(kernel) // 2
    bands = np.stack([np.eye(width, k=half - column, dtype=x.dtype) for column in range(window)])
    matrix = jnp.einsum("rci,cxy->rxiy", kernel[..., 0], bands).reshape(-1, width)
    rows = jnp.pad(x.reshape(batch, height, -1), ((0, 0), (half, half), (0, 0)))
    stacked = jnp.concatenate([rows[:, row : row + height] for row in range(window)], -1)
    return product(stacked, matrix)[..., None]


@jax.custom_vjp
def _unstrided(x: Maps, kernel: Kernel) -> Maps:
    window, _, inputs, outputs = kernel.shape
    if inputs <= outputs:
        x, kernel = x.astype(jnp.float32), kernel.astype(jnp.float32)
        if inputs >= winograd.FEWEST_CHANNELS and winograd.saves_products(x, kernel):
            return winograd.convolution(x, kernel)
        return xla_convolution(x, kernel, 1)
    # A narrowing kernel: one product for all the window's cells, then shifted sums of its columns.
    # Shifts run along the flattened pixels, and a mask drops what wraps around an edge; padding
    # the product in two dimensions would cost more than the sums themselves.
    batch, height, width, _ = x.shape
    half = window // 2
    margin = half * (width + 1)
    rows = jnp.pad(x.reshape(-1, inputs), ((margin, margin), (0, 0)))
    cells = product(rows, kernel.transpose(2, 0, 1, 3).reshape(inputs, -1))
    inside = np.pad(np.ones((height, width, 1), bool), ((half, half), (half, half), (0, 0)))
    terms = []
    for cell, (row, column) in enumerate(itertools.product(range(window), repeat=2)):
        start = row * width + column
        term = lax.slice(
            cells, (start, cell * outputs), (start + batch * height * width, (cell + 1) * outputs)
        )
        mask = inside[row : row + height, column : column + width]
        terms.append(jnp.where(mask, term.reshape(batch, height, width, outputs), 0))
    return add_up(terms)


def _unstrided_backward(saved: tuple[Maps, Kernel], gradient: Maps) -> tuple[Maps, Kernel]:
    x, kernel = saved
    if winograd.saves_products(x, kernel):
        return winograd.gradients(x, kernel, gradient)
    # Both gradients are products with the same patches of the incoming gradient.
    window, _, inputs, outputs = kernel.shape
    patches = jnp.concatenate(taps(gradient.astype(x.dtype), window)[::-1], axis=-1)
    by_kernel = _outer_sum(x, patches)
    return (
        product(patches, kernel.transpose(0, 1, 3, 2).reshape(-1, inputs)).astype(x.dtype),
        by_kernel.reshape(inputs, window, window, outputs).transpose(1, 2, 0, 3),
    )


_unstrided.defvjp(lambda x, kernel: (_unstrided(x, kernel), (x, kernel)), _unstrided_backward)


@jax.custom_vjp
def _strided(x: Maps, kernel: Kernel) -> Maps:
    return xla_convolution(x.astype(jnp.float32), kernel, 2)


def _strided_backward(saved: tuple[Maps, Kernel], gradient: Maps) -> tuple[Maps, Kernel]:
    x, kernel = saved
    window, gradient = len(kernel), gradient.astype(x.dtype)
    # Patches along one axis, then the other: 14 slices for a stem, not 49 of three channels each.
    patches = jnp.pad(x, ((0, 0), *[(window // 2,) * 2] * 2, (0, 0)))
    for axis in (2, 1):
        cuts = [lax.slice_in_dim(patches, at, at + x.shape[axis], 2, axis) for at in range(window)]
        patches = jnp.concatenate(cuts, axis=-1)
    by_kernel = _outer_sum(patches, gradient)
    if window == 3:
        padded = with_margin(gradient)
        by_input = collect(lambda cell: product(padded, kernel[divmod(cell, 3)].T), x.shape)
    else:  # Larger windows occur in stems, whose input needs no gradient in training.
        (by_input,) = jax.linear_transpose(lambda x: xla_convolution(x, kernel, 2), x)(gradient)
    return by_input.astype(x.dtype), by_kernel.reshape(kernel.shape)


_strided.defvjp(lambda x, kernel: (_strided(x, kernel), (x, kernel)), _strided_backward)


@jax.custom_vjp
def max_pool(x: Maps) -> Maps:
    """Applies 3×3 max-pooling at stride 2."""
    return functools.reduce(jnp.maximum, taps(x, 3, 2, -jnp.inf))


def _max_pool_forward(x: Maps) -> tuple[Maps, tuple[Array, Array]]:
    pooled = max_pool(x)
    winner = jnp.zeros(pooled.shape, jnp.int8)
    for cell, tap in reversed(list(enumerate(taps(x, 3, 2, -jnp.inf)))):
        winner = jnp.where(tap == pooled, cell, winner)
    return pooled, (winner, x[..., :0])


def _max_pool_backward(saved: tuple[Array, Array], gradient: Maps) -> tuple[Maps]:
    winner, gradient, shape = with_margin(saved[0]), with_margin(gradient), saved[1].shape
    return (collect(lambda cell: jnp.where(winner == cell, gradient, 0), shape),)


max_pool.defvjp(_max_pool_forward, _max_pool_backward)
