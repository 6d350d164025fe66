"""A dense block in training, made of the fused kernels. It computes what `DenseBlock` does.

All layers read from one buffer, and write to it. A batch norm is an affine map that depends on the
sums of its input and of that input's square. So its gradient reaches the input by two paths: the
kernels compute the direct one, and `_through_sums` adds the other.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, PartitionSpec
from jaxtyping import Array, Float

from cdnet.models import moments
from cdnet.models.backbones.densenet import BOTTLENECK, GROWTH
from cdnet.models.cpu.fast_forms import Maps
from cdnet.models.gpu.dense_block import Tree
from cdnet.models.gpu.hopper import backward, forward
from cdnet.models.gpu.hopper.tiles import PACK, TILE, Lines, Place, Weights

Totals = Float[Array, "group 2 channel"]  # The sums of each channel and of its square.


@dataclasses.dataclass(frozen=True)
class _Batch:
    """How a batch is divided, and the batch norm of its groups."""

    packs: int
    groups: int
    pixels: int  # The number of pixels in a group.
    epsilon: float
    mesh: AbstractMesh

    def measure(self, totals: Totals) -> tuple[Array, Array, moments.Statistics]:
        """Returns each group's mean and inverse deviation, and the running statistics' update."""
        return moments.from_sums(totals[:, :1], totals[:, 1:], self.pixels, self.epsilon)

    def affine(self, norm: Tree, totals: Totals) -> Float[Array, "group 2 channel"]:
        """Returns the scale and the bias to which a batch norm comes in each group."""
        mean, factor, _ = self.measure(totals)
        scale = factor * norm["scale"]
        return jnp.where(np.array([[True], [False]]), scale, norm["bias"] - mean * scale)

    def affine_gradients(self, norm: Tree, totals: Totals, by_affine: Array) -> tuple[Tree, Totals]:
        """Carries the gradient of `affine` back to its two arguments."""
        return jax.vjp(self.affine, norm, totals)[1](by_affine)

    def for_kernel(self, norm: Tree, totals: Totals, channels: int) -> Array:
        """Returns each pack's affine. It is zero for the channels that the layer does not read."""
        affine = _padded(self.affine(norm, totals), 2, channels)
        return jnp.repeat(affine, self.packs // self.groups, 0)

    def add_up(self, sums: Array) -> Totals:
        """Adds a kernel's partial sums within each group."""
        return lax.optimization_barrier(sums.reshape(self.groups, -1, *sums.shape[2:]).sum(1))

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        return _on_each_device(kernel, self.mesh, *arguments)


def fits(x: Maps, layers: int, groups: int) -> bool:
    """Returns whether each device and each group holds whole packs, and the block whole tiles."""
    shares = (groups, max(jax.typeof(x).sharding.mesh.size, 1))
    channels = x.shape[-1] + layers * GROWTH
    return all(len(x) % (PACK * each) == 0 for each in shares) and channels % TILE == 0


def apply(groups: int, epsilon: float, params: list[Tree], x: Maps) -> tuple[Maps, list[Tree]]:
    """Returns the block's output, and the statistics that each layer's batch norms measured."""
    photos, height, width, channels = x.shape
    pixels, mesh = photos // groups * height * width, jax.typeof(x).sharding.mesh
    batch = _Batch(photos // PACK, groups, pixels, epsilon, mesh)
    lines = x.reshape(-1, PACK, height, width, channels).transpose(0, 2, 3, 1, 4)
    lines, outer, inner = _block(batch, params, lines.reshape(-1, width * PACK, channels))
    y = lines.reshape(batch.packs, height, width, PACK, -1).transpose(0, 3, 1, 2, 4)
    outer, inner = lax.optimization_barrier([batch.measure(each)[2] for each in (outer, inner)])
    measured = [
        {
            "norm1": {name: each[: channels + n * GROWTH] for name, each in outer.items()},
            "norm2": {name: each.reshape(-1, BOTTLENECK)[n] for name, each in inner.items()},
        }
        for n in range(len(params))
    ]
    return y.reshape(photos, height, width, -1), measured


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _block(batch: _Batch, params: list[Tree], x: Lines) -> tuple[Lines, Totals, Totals]:
    """Returns the buffer, its totals and those of all bottlenecks. The totals have no gradient."""
    return _forward(batch, params, x)[0]


def _forward(batch: _Batch, params: list[Tree], x: Lines) -> tuple[Any, Any]:
    """Returns the results of `_block`, and what `_backward` needs."""
    channels = x.shape[-1] + GROWTH * len(params)
    buffer, grouped = _padded(x, 2, channels), x.reshape(batch.groups, -1, x.shape[-1])
    outer = [jnp.stack([(grouped.astype(jnp.float32) ** n).sum(1) for n in (1, 2)], 1)]
    inner, saved = [], []
    first, second = (_stacked(params, name, x.dtype) for name in ("conv1", "conv2"))
    for number, layer in enumerate(params):
        affine1 = batch.for_kernel(layer["norm1"], jnp.concatenate(outer, -1), channels)
        y, sums = batch.run(forward.pointwise, *first[number], affine1, buffer)
        inner.append(batch.add_up(sums))
        affine2 = batch.for_kernel(layer["norm2"], inner[-1], BOTTLENECK)
        buffer, sums = batch.run(forward.spatial, *second[number], affine2, y, buffer)
        outer.append(batch.add_up(sums))
        saved.append(((*first[number], affine1), (*second[number], affine2), y))
    # Without the barrier, XLA would launch more kernels above, to share their work with later ones.
    totals = lax.optimization_barrier([jnp.concatenate(each, -1) for each in (outer, inner)])
    return (buffer, *totals), (params, buffer, *totals, saved)


def _backward(batch: _Batch, residuals: Any, gradients: Any) -> tuple[list[Tree], Lines]:
    """Goes back through the layers. A name such as `by_y` is the loss's gradient by `y`."""
    params, buffer, outer, inner, saved = residuals
    by_buffer, by_outer = gradients[0], jnp.zeros_like(outer)
    by_params: list[Tree] = [{} for _ in params]
    norms = {}  # Each batch norm's parameters, totals and affine's gradient, by layer and name.

    def gradient_of(channels: slice) -> Lines:
        return _through_sums(*(each[..., channels] for each in (buffer, by_buffer, by_outer)))

    def collect(number: int, half: int, totals: Totals, by_affine: Array, by_weights: Array) -> Any:
        """Keeps the gradients of one convolution and its affine. Returns that of the totals."""
        norm, conv, width = f"norm{half}", f"conv{half}", totals.shape[-1]
        by_kernel = _sum_parts(by_weights, 1, width).reshape(params[number][conv]["kernel"].shape)
        by_params[number][conv] = {"kernel": by_kernel}
        arguments = params[number][norm], totals, _sum_parts(by_affine, batch.groups, width)
        norms[number, norm] = arguments
        return batch.affine_gradients(*arguments)[1]

    for number, totals in reversed(list(enumerate(jnp.split(inner, len(params), -1)))):
        (first, second, y), width = saved[number], len(params[number]["norm1"]["scale"])
        by_z = _with_border(gradient_of(slice(width, width + GROWTH)), batch.packs)
        by_y, *parts = batch.run(backward.spatial, *second, y, by_z)
        by_inner = lax.optimization_barrier(collect(number, 2, totals, *parts))
        by_y = _through_sums(y[:, PACK:], by_y, by_inner)
        by_buffer, *parts = batch.run(backward.pointwise, *first, buffer, by_y, by_buffer)
        by_totals = collect(number, 1, outer[..., :width], *parts)
        by_outer = lax.optimization_barrier(by_outer[..., :width] + by_totals)

    # Nothing waits for the batch norms' own gradients, so a few kernels compute them all.
    joined = jax.tree.map(lambda *each: jnp.concatenate(each, -1), *norms.values())
    by_norms, start = batch.affine_gradients(*lax.optimization_barrier(joined))[0], 0
    for (number, norm), (_, totals, _) in norms.items():
        own = slice(start, start := start + totals.shape[-1])
        by_params[number][norm] = {name: each[own] for name, each in by_norms.items()}
    return by_params, gradient_of(slice(width))


_block.defvjp(_forward, _backward)


def _through_sums(x: Lines, direct: Lines, by_totals: Totals) -> Lines:
    """Adds to the direct gradient of `x` what reaches it by way of its totals."""
    by_sum, by_squares = by_totals.swapaxes(0, 1)[:, :, None]
    grouped, direct = (each.reshape(len(by_totals), -1, x.shape[-1]) for each in (x, direct))
    return (direct + by_sum + 2 * by_squares * grouped).astype(x.dtype).reshape(x.shape)


def _sum_parts(parts: Array, groups: int, width: int) -> Array:
    """Adds up the parts of `backward.Gradients` within each group, for a layer of this width."""
    count = -(-width // TILE)
    parts = _padded(parts, 1, -(-parts.shape[1] // count) * count)
    total = parts.reshape(groups, -1, count, *parts.shape[2:]).sum(1).swapaxes(1, 2)
    return total.reshape(*total.shape[:2], count * TILE, *total.shape[4:])[:, :, :width]


def _stacked(params: list[Tree], name: str, dtype: Any) -> list[tuple[Place, Weights]]:
    """Returns the place of each layer's convolution of this name, with the stacked weights."""
    kernels = [layer[name]["kernel"].astype(dtype) for layer in params]
    counts = np.array([-(-each.shape[2] // TILE) for each in kernels])
    padded = [_padded(each, 2, count * TILE) for each, count in zip(kernels, counts, strict=True)]
    weights = jnp.concatenate(padded, 2).transpose(1, 2, 0, 3)
    widths = [len(layer["norm1"]["scale"]) for layer in params]
    places = np.stack([counts.cumsum() - counts, counts, widths], 1).astype(np.int32)
    weights = weights.reshape(*weights.shape[:2], -1)
    return [(place, weights) for place in places]


def _padded(x: Array, axis: int, size: int) -> Array:
    return jnp.pad(x, [(0, (size - x.shape[axis]) * (each == axis)) for each in range(x.ndim)])


def _with_border(x: Lines, packs: int) -> Lines:
    """Surrounds each photo with one pixel of zeros."""
    padded = jnp.pad(x.reshape(packs, -1, *x.shape[1:]), [(0, 0), (1, 1), (PACK, PACK), (0, 0)])
    return padded.reshape(-1, *padded.shape[2:])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _on_each_device(kernel: Callable[..., Any], mesh: AbstractMesh, *arguments: Array) -> Any:
    """Runs a kernel on each device's packs. Its place and its weights are the same on all."""
    if mesh.size > 1:
        split = PartitionSpec(mesh.axis_names)
        specs = (PartitionSpec(),) * 2 + (split,) * (len(arguments) - 2)
        kernel = jax.shard_map(kernel, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return kernel(*arguments)
