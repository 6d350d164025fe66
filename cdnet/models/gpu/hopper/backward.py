"""The gradients of the kernels in `forward`, each with respect to everything at once.

A thread block takes `TILE` input channels and some of a pack's tiles. It holds its tiles
transposed, with a row for each channel, so that both of its products take them from registers.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float32

from cdnet.models.backbones.densenet import BOTTLENECK, GROWTH
from cdnet.models.gpu.hopper import tiles
from cdnet.models.gpu.hopper.tiles import (
    PACK,
    PROCESSORS,
    TILE,
    Affine,
    Lines,
    LinesWithMargin,
    Place,
    Ref,
    Sums,
    Weights,
)

TILES_PER_PART = 4  # With fewer, writing a part's gradient of the weights would take most time.
SHAPE = (TILE, TILE)

# The gradients of the input, of the affine and of the weights. The last two come in parts. For a
# layer with n tiles of channels, part p holds a share of tile p % n.
Gradients = tuple[Lines, Sums, Float32[Array, "pack part window 64 output"]]


@dataclasses.dataclass(frozen=True)
class _Convolution:
    """What differs between the gradients of the two convolutions."""

    name: str
    accumulates: bool  # Whether the input's gradient is added to what is there.
    block: tuple[Any, ...]  # The piece of the output's gradient that one tile needs.
    corner: Callable[..., tuple[Any, ...]]  # Where that lies, given the pack, line and column.
    # Each cell of the window's weights, and the output's gradient as that cell sees it.
    cells: Callable[[Ref, Ref], list[tuple[Ref, Ref]]]


POINTWISE = _Convolution(
    name="pointwise_backward",
    accumulates=True,
    block=(None, TILE, BOTTLENECK),
    corner=lambda pack, line, column: (line, column, 0),
    cells=lambda weights, by_y: [(weights.at[0], by_y)],
)
SPATIAL = _Convolution(
    name="spatial_backward",
    accumulates=False,
    block=(pl.Element(3), pl.Element(TILE + 2 * PACK), GROWTH),
    corner=lambda pack, line, column: (line + 2 * pack, column * TILE, 0),
    cells=lambda weights, by_z: [
        (
            weights.at[across, :, pl.ds(down * GROWTH, GROWTH)],
            by_z.at[2 - down, pl.ds((2 - across) * PACK, TILE)],
        )
        for down in range(3)
        for across in range(3)
    ],
)


def pointwise(
    place: Place, weights: Weights, affine: Affine, x: Lines, by_y: Lines, by_x: Lines
) -> Gradients:
    """Returns the gradients of `forward.pointwise`. That of `x` is added to `by_x`, in place."""
    return _gradients(POINTWISE, place, weights, affine, x, by_y, by_x)


def spatial(
    place: Place, weights: Weights, affine: Affine, y: LinesWithMargin, by_z: Lines
) -> Gradients:
    """Returns the gradients of `forward.spatial`. Each pack of `by_z` has a border of zeros."""
    by_y = lax.empty((len(y), y.shape[1] - PACK, BOTTLENECK), y.dtype)
    return _gradients(SPATIAL, place, weights, affine, y, by_z, by_y)


def _gradients(
    convolution: _Convolution,
    place: Place,
    weights: Weights,
    affine: Affine,
    x: Lines,
    incoming: Lines,
    initial: Lines,
) -> Gradients:
    """Runs the kernel, given the gradient of its output. That of `x` is written over `initial`."""
    packs, (lines, length, channels), by_x = len(affine), initial.shape, jax.new_ref(initial)
    height, columns, margin = lines // packs, pl.cdiv(length, TILE), x.shape[1] - length
    cells, outputs, widest = len(weights) ** 2, incoming.shape[-1], channels // TILE
    parts = min(2 * PROCESSORS // packs, widest * height * columns // TILES_PER_PART)
    parts = max(parts, widest)

    def body(place: Ref, weights: Ref, affine: Ref, x: Ref, incoming: Ref, *rest: Ref) -> None:
        by_affine, by_weights, own, loaded, staged = rest
        pack, part = lax.axis_index("pack"), lax.axis_index("part")
        first, count = place[0], place[1]
        chunk, worker = lax.rem(part, count), lax.div(part, count)
        workers = lax.div(parts - chunk + count - 1, count)
        plgpu.copy_gmem_to_smem(weights.at[:, pl.ds((first + chunk) * TILE, TILE)], own, loaded)
        scale, bias = tiles.along(0, affine.at[pack, :, pl.ds(chunk * TILE, TILE)], SHAPE)
        plgpu.barrier_wait(loaded)

        def locate(step: Array) -> tuple[Array, Array]:
            tile = worker + step * workers
            return pack * height + lax.div(tile, columns), lax.rem(tile, columns)

        def add_tile(
            totals: Any, step: Any, x: Ref, incoming: Ref, *rest: Any
        ) -> tuple[Array, Array]:
            *earlier, (by_scale, by_bias) = rest
            (line, column), pairs = locate(step[0]), convolution.cells(own, incoming)
            by_activated = pl.run_scoped(functools.partial(_carry_back, pairs), plgpu.ACC(SHAPE))
            inputs = _transposed(x)
            linear = inputs * scale + bias
            is_active = (linear > 0) & (tiles.positions(1, SHAPE) < length - column * TILE)
            activated = jnp.where(is_active, linear, 0).astype(x.dtype)
            for total, (_, gradient) in zip(totals, pairs, strict=True):
                plgpu.wgmma(total, activated, gradient)
            by_linear = jnp.where(is_active, by_activated, 0)
            result = sum(map(_transposed, earlier), by_linear * scale)
            destination = by_x.at[line, pl.ds(column * TILE, TILE), pl.ds(chunk * TILE, TILE)]
            tiles.store(result, staged, destination, transposed=True)
            sums = by_scale + (by_linear * inputs).sum(1), by_bias + by_linear.sum(1)
            plgpu.wgmma_wait(0)
            return sums

        def tile_spec(margin: int) -> plgpu.BlockSpec:
            def corner(step: Array) -> tuple[Array, ...]:
                line, column = locate(step)
                return line, margin + column * TILE, chunk

            return plgpu.BlockSpec((None, pl.Element(TILE), TILE), corner)

        def add_tiles(*totals: Ref) -> None:
            piece = plgpu.BlockSpec(
                convolution.block, lambda step: convolution.corner(pack, *locate(step))
            )
            zeros = plgpu.layout_cast(jnp.zeros(TILE), tiles.REGISTERS.reduce(1))
            by_affine[pack, part, 0], by_affine[pack, part, 1] = plgpu.emit_pipeline(
                functools.partial(add_tile, totals),
                grid=(lax.div(height * columns - worker + workers - 1, workers),),
                in_specs=[tile_spec(margin), piece, *[tile_spec(0)] * convolution.accumulates],
                max_concurrent_steps=2,
                init_carry=(zeros, zeros),
            )(x, incoming, *[by_x] * convolution.accumulates)
            for cell, total in enumerate(totals):
                by_weights[pack, part, cell] = total[...]

        pl.run_scoped(add_tiles, *[plgpu.ACC((TILE, outputs))] * cells)
        tiles.wait_for_store()

    results = (
        jax.ShapeDtypeStruct((packs, parts, 2, TILE), jnp.float32),
        jax.ShapeDtypeStruct((packs, parts, cells, TILE, outputs), jnp.float32),
    )
    scratch = [
        plgpu.SMEM((len(weights), TILE, weights.shape[-1]), x.dtype),
        plgpu.Barrier(),
        plgpu.SMEM(SHAPE, x.dtype),
    ]
    run = tiles.kernel(body, convolution.name, results, scratch, packs, parts)
    by_affine, by_weights = run(place, weights, affine, x, incoming)
    return jax.freeze(by_x), by_affine, by_weights


def _carry_back(pairs: list[tuple[Ref, Ref]], total: Ref) -> Array:
    """Returns the gradient of a tile of the convolution's input, with a row for each channel."""
    for weights, gradient in pairs:
        plgpu.wgmma(total, weights, gradient.T)
    return total[...]


def _transposed(tile: Ref) -> Array:
    return plgpu.load(tile.T, layout=tiles.REGISTERS).astype(jnp.float32)
