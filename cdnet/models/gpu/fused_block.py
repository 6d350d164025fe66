"""A dense block in training, made of the kernels in `hopper`. It computes what `DenseBlock` does.

As in `dense_block`, all layers read from one buffer of standardised channels.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec
from jaxtyping import Array

from cdnet.models import moments
from cdnet.models.cpu.fast_forms import Maps
from cdnet.models.gpu import batch_norm, hopper
from cdnet.models.gpu.dense_block import Tree
from cdnet.models.gpu.hopper import BOTTLENECK, GROWTH, PACK, TILE, Lines
from cdnet.models.moments import Standardised


def fits(x: Maps, layers: int, groups: int) -> bool:
    """Returns whether each device and each group holds whole packs, and the block whole tiles."""
    shares = (groups, max(jax.typeof(x).sharding.mesh.size, 1))
    channels = x.shape[-1] + layers * GROWTH
    return all(len(x) % (PACK * each) == 0 for each in shares) and channels % TILE == 0


def apply(
    groups: int, epsilon: float, params: list[Tree], x: Maps
) -> tuple[Maps, list[moments.Statistics], list[moments.Statistics]]:
    """Returns the block's standardised output, and the statistics of each layer's two outputs."""
    batch, height, width, _ = x.shape
    lines = x.reshape(-1, PACK, height, width, x.shape[-1]).transpose(0, 2, 3, 1, 4)
    lines = lines.reshape(-1, width * PACK, x.shape[-1])
    lines, *statistics = _block(_Layout(batch // PACK, groups, epsilon, jax.typeof(x).sharding.mesh), params, lines)
    y = lines.reshape(-1, height, width, PACK, lines.shape[-1]).transpose(0, 3, 1, 2, 4)
    return y.reshape(batch, height, width, -1), *statistics


import dataclasses
@dataclasses.dataclass(frozen=True)
class _Layout:
    packs: int
    groups: int
    epsilon: float
    mesh: Any

    def run(self, kernel, x, affine, place, kernels, *rest):
        affine = jnp.repeat(affine, self.packs // len(affine), 0)
        return _on_each_device(kernel, self.mesh, x, affine, place, kernels, *rest)

    def by_group(self, partial, tiles):
        """Adds the thread blocks' partial sums of (bias, scale)."""
        parts = partial.shape[1] // tiles * tiles
        partial = partial[:, :parts].reshape(self.groups, -1, tiles, 2, TILE).sum(1)
        return partial.swapaxes(1, 2).reshape(self.groups, 2, -1)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _on_each_device(kernel: Callable[..., Any], mesh: Any, *arguments: Array) -> Any:
    if mesh.size <= 1:
        return kernel(*arguments)
    split, whole = PartitionSpec(mesh.axis_names), PartitionSpec()
    specs = (split, split, whole, whole, split, split)[: len(arguments)]
    return jax.shard_map(kernel, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)(
        *arguments
    )


def _stacked(arrays, axis):
    def padded(each):
        extra = [(0, 0)] * each.ndim
        extra[axis] = (0, -each.shape[axis] % TILE)
        return jnp.pad(each, extra)
    return jnp.concatenate([padded(each) for each in arrays], axis)


def _forward(layout, params, x):
    widths = [len(each["norm1"]["scale"]) for each in params]
    counts = -(-np.array(widths, np.int32) // TILE)
    places = np.stack([counts.cumsum() - counts, counts], 1).astype(np.int32)
    affine1 = jnp.stack([_stacked([each["norm1"][name] for each in params], 0) for name in ("scale", "bias")])
    affine1 = jnp.repeat(affine1[None], layout.packs, 0)
    kernels1 = _stacked([each["conv1"]["kernel"][0, 0].astype(x.dtype) for each in params], 0)
    kernels2 = jnp.concatenate([each["conv2"]["kernel"].astype(x.dtype) for each in params], 2)
    kernels2 = kernels2.transpose(1, 2, 0, 3).reshape(3, -1, 3 * GROWTH)
    count = x.shape[0] * x.shape[1] // layout.groups
    buffer = jnp.pad(x, [(0, 0), (0, 0), (0, GROWTH * len(params))])
    ones = jnp.ones(GROWTH)
    standardise = lambda z: batch_norm.normalise(batch_norm.identity, layout.groups, layout.epsilon, z, ones, 0 * ones)
    saved, inner, outer = [], [], []
    for number, (layer, width, place) in enumerate(zip(params, widths, places)):
        y, sums = layout.run(hopper.pointwise, buffer, affine1, place, kernels1)
        sums = sums.reshape(layout.groups, -1, 2, BOTTLENECK).sum(1)
        mean, factor, statistics = moments.from_sums(sums[:, :1], sums[:, 1:], count, layout.epsilon)
        scale = factor * layer["norm2"]["scale"]
        affine2 = jnp.concatenate([scale, layer["norm2"]["bias"] - mean * scale], 1)
        place2 = np.array([2 * number, 2], np.int32)
        z = layout.run(hopper.spatial, y, affine2, place2, kernels2)
        new, pull_back, measured = jax.vjp(standardise, z, has_aux=True)
        buffer = lax.dynamic_update_slice_in_dim(buffer, new, width, axis=-1)
        saved.append((place, place2, y, mean, factor, affine2, pull_back))
        inner.append(statistics); outer.append(measured)
    buffer = lax.optimization_barrier(buffer)
    return (buffer, inner, outer), (buffer, affine1, kernels1, kernels2, saved)


def _backward(layout, residuals, gradients):
    buffer, affine1, kernels1, kernels2, saved = residuals
    by_buffer, by_params, width = gradients[0], [], buffer.shape[-1]
    count = buffer.shape[0] * buffer.shape[1] // layout.groups

    def kernel_gradient(partial, tiles):
        parts = partial.shape[1] // tiles * tiles
        total = partial[:, :parts].reshape(layout.packs, -1, tiles, *partial.shape[2:]).sum((0, 1))
        return total.swapaxes(0, 1).reshape(total.shape[1], tiles * TILE, -1)

    for place, place2, y, mean, factor, affine2, pull_back in saved[::-1]:
        width -= GROWTH
        (by_z,) = pull_back(by_buffer[..., width : width + GROWTH])
        by_z = by_z.reshape(layout.packs, -1, *by_z.shape[1:])
        by_z = jnp.pad(by_z, [(0, 0), (1, 1), (PACK, PACK), (0, 0)])
        by_z = by_z.reshape(-1, *by_z.shape[2:])
        by_y, sums, by_kernel2 = layout.run(hopper.spatial_backward, y, affine2, place2, kernels2, by_z)
        sums = layout.by_group(sums, 2)
        by_bias = sums[:, :1]
        by_scale = factor * (sums[:, 1:] - mean * by_bias)
        grouped = functools.partial(moments.in_groups, groups=layout.groups)
        one = lambda v: v[0] if layout.groups == 1 else v
        standard = (grouped(y[:, PACK:]) - one(mean)) * one(factor)
        by_y = (grouped(by_y) - one(affine2[:, :1]) * (one(by_bias) + standard * one(by_scale)) / count).astype(y.dtype).reshape(by_y.shape)
        by_buffer, sums, by_kernel1 = layout.run(hopper.pointwise_backward, buffer, affine1, place, kernels1, by_y, by_buffer)
        tiles = -(-width // TILE)
        sums = layout.by_group(sums, tiles).sum(0)[:, :width]
        by_params.append({
            "norm1": {"bias": sums[0], "scale": sums[1]},
            "conv1": {"kernel": kernel_gradient(by_kernel1, tiles)[None, :, :width]},
            "norm2": {"bias": by_bias.sum((0, 1)), "scale": by_scale.sum((0, 1))},
            "conv2": {"kernel": kernel_gradient(by_kernel2, 2).reshape(3, 3, BOTTLENECK, GROWTH)},
        })
    return by_params[::-1], by_buffer[..., :width]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _block(layout, params, x):
    return _forward(layout, params, x)[0]


_block.defvjp(_forward, _backward)
