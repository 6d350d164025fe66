"""A dense layer's two convolutions, each fused with the batch norm and the ReLU before it.

Each kernel scales, shifts and rectifies its input as it reads it, so no activated map is stored.
It also sums its output and the output's square, from which the next batch norm is made.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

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


def pointwise(
    place: Place, weights: Weights, affine: Affine, x: Lines
) -> tuple[LinesWithMargin, Sums]:
    """Returns the 1×1 convolution of the first channels of `x`. A thread block does one tile."""
    packs, (lines, length, _) = len(affine), x.shape
    height, columns = lines // packs, pl.cdiv(length, TILE)
    # With few tiles, each must read further ahead to hide the memory's latency.
    stages = 2 if lines * columns > 2 * PROCESSORS else 4

    def body(place: Ref, weights: Ref, affine: Ref, x: Ref, y: Ref, sums: Ref, staged: Ref) -> None:
        pack, part = lax.axis_index("pack"), lax.axis_index("part")
        line, column = pack * height + lax.div(part, columns), lax.rem(part, columns)
        first, count = place[0], place[1]

        def multiply(total: Ref) -> Array:
            def add_channels(_: Any, weights: Ref, affine: Ref, x: Ref) -> None:
                plgpu.wgmma(total, _activate(x[...], *tiles.along(1, affine, x.shape)), weights)
                plgpu.wgmma_wait(0)

            specs = [
                plgpu.BlockSpec((None, TILE, BOTTLENECK), lambda step: (0, first + step, 0)),
                plgpu.BlockSpec((None, 2, TILE), lambda step: (pack, 0, step)),
                plgpu.BlockSpec((None, TILE, TILE), lambda step: (line, column, step)),
            ]
            plgpu.emit_pipeline(
                add_channels, grid=(count,), in_specs=specs, max_concurrent_steps=stages
            )(weights, affine, x)
            return total[...]

        result = pl.run_scoped(multiply, plgpu.ACC((TILE, BOTTLENECK)))
        tiles.store(result, staged, y.at[line, pl.ds(PACK + column * TILE, TILE)])
        result = _as_stored(result, length - column * TILE)
        sums[pack, part, 0], sums[pack, part, 1] = result.sum(0), (result * result).sum(0)
        tiles.wait_for_store()

    results = (
        jax.ShapeDtypeStruct((lines, PACK + length, BOTTLENECK), x.dtype),
        jax.ShapeDtypeStruct((packs, height * columns, 2, BOTTLENECK), jnp.float32),
    )
    scratch = [plgpu.SMEM((TILE, BOTTLENECK), x.dtype)]
    run = tiles.kernel(body, "pointwise", results, scratch, packs, height * columns)
    return run(place, weights, affine, x)


def spatial(
    place: Place, weights: Weights, affine: Affine, y: LinesWithMargin, buffer: Lines
) -> tuple[Lines, Sums]:
    """Writes the 3×3 convolution of `y` into its channels of the buffer, in place.

    A thread block goes down a strip of lines. It multiplies each by all three rows of the window,
    and adds the products to the results for the line below, the line itself and the line above.
    """
    packs, (lines, length, _), z = len(affine), buffer.shape, jax.new_ref(buffer)
    height, columns, shape = lines // packs, pl.cdiv(length, TILE), (TILE, BOTTLENECK)
    strip = pl.cdiv(height, max(1, PROCESSORS // (packs * columns)))

    def body(place: Ref, weights: Ref, affine: Ref, y: Ref, sums: Ref, *scratch: Ref) -> None:
        own, loaded, staged = scratch
        pack, part = lax.axis_index("pack"), lax.axis_index("part")
        top, left = lax.div(part, columns) * strip, lax.rem(part, columns) * TILE
        bottom = jnp.minimum(top + strip, height)
        start, stop = jnp.maximum(top - 1, 0), jnp.minimum(bottom + 1, height)
        plgpu.copy_gmem_to_smem(weights.at[:, pl.ds(place[0] * TILE, BOTTLENECK)], own, loaded)
        channels = pl.ds(pl.multiple_of(place[2], GROWTH), GROWTH)
        scale, bias = tiles.along(1, affine.at[pack], shape)
        plgpu.barrier_wait(loaded)

        def finish(line: Array, result: Array, total: Array, squares: Array) -> tuple[Array, Array]:
            is_own = (line >= top) & (line < bottom)
            destination = z.at[pack * height + line, pl.ds(left, TILE), channels]
            pl.when(is_own)(lambda: tiles.store(result, staged, destination))
            result = _as_stored(result, jnp.where(is_own, length - left, 0))
            return total + result, squares + result * result

        def add_line(step: Any, y: Ref, carried: tuple[Array, ...]) -> tuple[Array, ...]:
            def multiply(total: Ref) -> Array:
                for tap in range(3):
                    rows = tiles.positions(0, shape) + (left + (tap - 1) * PACK)
                    activated = _activate(y[pl.ds(tap * PACK, TILE)], scale, bias)
                    padded = jnp.where((rows >= 0) & (rows < length), activated, 0)
                    plgpu.wgmma(total, padded, own.at[tap])
                    plgpu.wgmma_wait(1)
                return total[...]

            products = pl.run_scoped(multiply, plgpu.ACC((TILE, 3 * GROWTH)))
            below, level, above = (products[:, k * GROWTH : (k + 1) * GROWTH] for k in range(3))
            previous, current, *totals = carried
            return current + level, below, *finish(start + step[0] - 1, previous + above, *totals)

        spec = plgpu.BlockSpec(
            (None, pl.Element(TILE + 2 * PACK), BOTTLENECK),
            lambda step: (pack * height + start + step, left, 0),
        )
        zeros: Any = (plgpu.layout_cast(jnp.zeros((TILE, GROWTH)), tiles.REGISTERS),) * 4
        last, _, *totals = plgpu.emit_pipeline(
            add_line,
            grid=(stop - start,),
            in_specs=[spec],
            max_concurrent_steps=3,
            init_carry=zeros,
        )(y)
        for row, total in enumerate(finish(stop - 1, last, *totals)):
            sums[pack, part, row] = total.sum(0)
        tiles.wait_for_store()

    parts = pl.cdiv(height, strip) * columns
    result = jax.ShapeDtypeStruct((packs, parts, 2, GROWTH), jnp.float32)
    scratch = [
        plgpu.SMEM((3, BOTTLENECK, 3 * GROWTH), y.dtype),
        plgpu.Barrier(),
        plgpu.SMEM((TILE, GROWTH), y.dtype),
    ]
    sums = tiles.kernel(body, "spatial", result, scratch, packs, parts)(place, weights, affine, y)
    return jax.freeze(z), sums


def _activate(x: Array, scale: Array, bias: Array) -> Array:
    return jnp.maximum(x.astype(jnp.float32) * scale + bias, 0).astype(x.dtype)


def _as_stored(tile: Array, rows: Array) -> Array:
    """Rounds a tile to bfloat16, and zeroes all but its first rows."""
    rounded = tile.astype(jnp.bfloat16).astype(jnp.float32)
    return jnp.where(tiles.positions(0, tile.shape) < rows, rounded, 0)
