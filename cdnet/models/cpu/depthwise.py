"""Depthwise convolution at stride 1 or 2, and its gradients, as sums of shifted slices."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from cdnet.models.cpu.windows import Kernel, Maps, add_up, collect, pad, slide, with_margin


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolution(x: Maps, kernel: Kernel, stride: int) -> Maps:
    """Convolves each channel with its own window, padding by half of it."""
    return _forward(x, kernel, stride)[0]


def _forward(x: Maps, kernel: Kernel, stride: int) -> tuple[Maps, tuple[Maps, Kernel]]:
    # Without the barrier, XLA pads anew for each cell of the window, and stores every copy.
    padded = lax.optimization_barrier(pad(x, len(kernel)))
    weights, taps = kernel.reshape(-1, kernel.shape[-1]), slide(padded, len(kernel), stride)
    return add_up(tap * weights[cell] for cell, tap in enumerate(taps)), (padded, kernel)


def _backward(stride: int, saved: tuple[Maps, Kernel], gradient: Maps) -> tuple[Maps, Kernel]:
    padded, kernel = saved
    window = len(kernel)
    batch, height, width, channels = padded.shape
    if stride == 1:
        by_input = convolution(gradient, kernel[::-1, ::-1], 1)
    else:
        shape = (batch, height - window + 1, width - window + 1, channels)
        weights = kernel.reshape(window**2, -1)
        margined = lax.optimization_barrier(with_margin(gradient, window))
        by_input = collect(lambda cell: margined * weights[cell], shape, window)
    gradient = lax.optimization_barrier(gradient)
    rows = [_row_gradient(padded, gradient, row, window, stride) for row in range(window)]
    return by_input, jnp.stack(rows).reshape(kernel.shape).astype(kernel.dtype)


convolution.defvjp(_forward, _backward)


def _row_gradient(
    padded: Maps, gradient: Maps, row: int, window: int, stride: int
) -> Float[Array, "column channel"]:
    """Returns the gradient of one row of the kernel.

    XLA stores whatever it reduces. So the sum along the width is written out term by term, which
    leaves only a few columns to store.
    """
    batch, height, width, channels = gradient.shape

    def term(column: int) -> Array:
        start = (0, row, stride * column, 0)
        limit = (batch, row + stride * (height - 1) + 1, stride * column + window, channels)
        under_row = lax.slice(padded, start, limit, (1, stride, 1, 1))
        return lax.mul(under_row, lax.slice_in_dim(gradient, column, column + 1, axis=2))

    return lax.optimization_barrier(add_up(map(term, range(width)))).sum((0, 1))
