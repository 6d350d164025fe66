"""Pallas kernels for Hopper GPUs, which fuse a dense layer's convolutions with its batch norms.

Each kernel scales, shifts and rectifies its input as it reads it, so no activated map is stored.
Maps are held as `Lines`: the photos of a pack are interleaved pixel by pixel, so a pixel's
neighbour is always `PACK` rows away, which is an offset that the tensor cores can read from.

A layer's place among its block's stacked weights is data, so a block's layers share the kernels.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, BFloat16, Float32, Int32

PACK = 8  # The number of photos that are interleaved.
TILE = 64  # A kernel works on this many rows, and this many input channels, at a time.
BOTTLENECK, GROWTH = 128, 32  # The output channels of a layer's two convolutions.
PROCESSORS = 132  # An H100 or H200 has this many multiprocessors.

Lines = BFloat16[Array, "pack*height width*PACK channel"]
# These lines begin with `PACK` more rows, which stand for the pixel left of the edge.
LinesWithMargin = BFloat16[Array, "pack*height PACK+width*PACK channel"]
Affine = Float32[Array, "pack 2 channel"]  # The scale and the bias that come before the ReLU.
Sums = Float32[Array, "pack part 2 channel"]  # Partial sums, which the caller adds up.
Place = Int32[Array, "2"]  # A layer's first tile of stacked channels, and its number of tiles.
Ref = Any

ROWS_BY_CHANNELS = plgpu.Layout.WGMMA


def pointwise(
    x: Lines, affine: Affine, place: Place, kernels: BFloat16[Array, "channel 128"]
) -> tuple[LinesWithMargin, Sums]:
    """Returns a layer's 1×1 convolution of `x`, and the sums of that and of its square."""
    packs, (lines, length, channels) = len(affine), x.shape
    height, columns = lines // packs, pl.cdiv(length, TILE)

    def body(x: Ref, affine: Ref, place: Ref, kernels: Ref, y: Ref, sums: Ref, staged: Ref) -> None:
        pack, tile = lax.axis_index("pack"), lax.axis_index("part")
        line, column = pack * height + lax.div(tile, columns), lax.rem(tile, columns)
        first, count = place[0], place[1]

        def multiply(total: Ref) -> Array:
            def add_channels(_: Any, x: Ref, affine: Ref, kernel: Ref) -> None:
                plgpu.wgmma(total, _rectify(x[...], *_along(1, affine, x.shape)), kernel)
                plgpu.wgmma_wait(0)

            specs = [
                plgpu.BlockSpec((None, TILE, TILE), lambda k: (line, column, k)),
                plgpu.BlockSpec((None, 2, TILE), lambda k: (pack, 0, first + k)),
                plgpu.BlockSpec((TILE, BOTTLENECK), lambda k: (first + k, 0)),
            ]
            stages = 2 if lines * columns > 2 * PROCESSORS else 4
            plgpu.emit_pipeline(
                add_channels, grid=(count,), in_specs=specs, max_concurrent_steps=stages
            )(x, affine, kernels)
            return total[...]

        result = pl.run_scoped(multiply, plgpu.ACC((TILE, BOTTLENECK))).astype(x.dtype)
        _store(result, staged, y.at[line, pl.ds(PACK + column * TILE, TILE)])
        inside = _positions(0, result.shape) < length - column * TILE
        result = jnp.where(inside, result.astype(jnp.float32), 0)
        sums[pack, tile, 0], sums[pack, tile, 1] = result.sum(0), (result * result).sum(0)
        plgpu.wait_smem_to_gmem(0, wait_read_only=True)

    results = (
        jax.ShapeDtypeStruct((lines, PACK + length, BOTTLENECK), x.dtype),
        jax.ShapeDtypeStruct((packs, height * columns, 2, BOTTLENECK), jnp.float32),
    )
    scratch = [plgpu.SMEM((TILE, BOTTLENECK), x.dtype)]
    call = _kernel(body, "pointwise", results, scratch, packs, height * columns)
    return call(x, affine, place, kernels)


def spatial(
    y: LinesWithMargin, affine: Affine, place: Place, kernels: BFloat16[Array, "3 channel 96"]
) -> Lines:
    """Returns a layer's 3×3 convolution of `y`.

    Each line is read once, and multiplied by the kernel's three rows side by side.
    """
    packs, lines, length = len(affine), len(y), y.shape[1] - PACK
    height, columns = lines // packs, pl.cdiv(length, TILE)
    span = pl.cdiv(height, max(1, PROCESSORS // (packs * columns)))  # A thread block's lines.
    shape = (TILE, BOTTLENECK)

    def body(y: Ref, affine: Ref, place: Ref, kernels: Ref, z: Ref, *scratch: Ref) -> None:
        kernel, loaded, staged = scratch
        pack, part = lax.axis_index("pack"), lax.axis_index("part")
        top, left = lax.div(part, columns) * span, lax.rem(part, columns) * TILE
        bottom = jnp.minimum(top + span, height)
        start, stop = jnp.maximum(top - 1, 0), jnp.minimum(bottom + 1, height)
        plgpu.copy_gmem_to_smem(kernels.at[:, pl.ds(place[0] * TILE, BOTTLENECK)], kernel, loaded)
        scale, bias = _along(1, affine.at[pack], shape)
        plgpu.barrier_wait(loaded)

        def finish(line: Array, result: Array) -> None:
            @pl.when((line >= top) & (line < bottom))
            def _() -> None:
                plgpu.wait_smem_to_gmem(0, wait_read_only=True)
                _store(result.astype(z.dtype), staged, z.at[pack * height + line, pl.ds(left, TILE)])

        def add_line(step: Any, y: Ref, pending: tuple[Array, Array]) -> tuple[Array, Array]:
            def multiply(total: Ref) -> Array:
                for tap in range(3):
                    rows = _positions(0, shape) + (left + (tap - 1) * PACK)
                    activated = _rectify(y[pl.ds(tap * PACK, TILE)], scale, bias)
                    activated = jnp.where((rows >= 0) & (rows < length), activated, 0)
                    plgpu.wgmma(total, activated, kernel.at[tap])
                return total[...]

            total = pl.run_scoped(multiply, plgpu.ACC((TILE, 3 * GROWTH)))
            below, level, above = (total[:, k * GROWTH : (k + 1) * GROWTH] for k in range(3))
            finish(start + step[0] - 1, pending[0] + above)
            return pending[1] + level, below

        spec = plgpu.BlockSpec(
            (None, pl.Element(TILE + 2 * PACK), BOTTLENECK),
            lambda step: (pack * height + start + step, left, 0),
        )
        zeros = plgpu.layout_cast(jnp.zeros((TILE, GROWTH)), ROWS_BY_CHANNELS)
        last, _ = plgpu.emit_pipeline(
            add_line,
            grid=(stop - start,),
            in_specs=[spec],
            max_concurrent_steps=3,
            init_carry=(zeros, zeros),
        )(y)
        finish(stop - 1, last)
        plgpu.wait_smem_to_gmem(0, wait_read_only=True)

    result = jax.ShapeDtypeStruct((lines, length, GROWTH), y.dtype)
    scratch = [
        plgpu.SMEM((3, BOTTLENECK, 3 * GROWTH), y.dtype),
        plgpu.Barrier(),
        plgpu.SMEM((TILE, GROWTH), y.dtype),
    ]
    call = _kernel(body, "spatial", result, scratch, packs, pl.cdiv(height, span) * columns)
    return call(y, affine, place, kernels)


def pointwise_backward(
    x: Lines, affine: Affine, place: Place, kernels: Array, by_y: Lines, by_x: Lines
) -> tuple[Lines, Sums, Float32[Array, "pack part 1 64 128"]]:
    """Adds the gradient of `pointwise` to `by_x`, in place. See `_backward` for the results."""
    total = jax.new_ref(by_x)

    def operands(kernel: Ref, by_y: Ref) -> list[tuple[Ref, Ref]]:
        return [(kernel.at[0], by_y)]

    def spec(locate: Callable[[Array], tuple[Array, ...]]) -> plgpu.BlockSpec:
        return plgpu.BlockSpec((None, TILE, BOTTLENECK), lambda step: (*locate(step)[1:], 0))

    sums = _backward(x, affine, place, kernels[None], by_y, total, spec, operands, accumulate=True)
    return jax.freeze(total), *sums


def spatial_backward(
    y: LinesWithMargin, affine: Affine, place: Place, kernels: Array, by_z: Array
) -> tuple[Lines, Sums, Float32[Array, "pack part 9 64 32"]]:
    """Returns the gradients of `spatial`. Each pack of `by_z` has a border of one zero pixel."""
    by_y = jax.new_ref(lax.empty((len(y), y.shape[1] - PACK, BOTTLENECK), y.dtype))

    def operands(kernel: Ref, by_z: Ref) -> list[tuple[Ref, Ref]]:
        return [
            (
                kernel.at[across, :, pl.ds(down * GROWTH, GROWTH)],
                by_z.at[2 - down, pl.ds((2 - across) * PACK, TILE)],
            )
            for down in range(3)
            for across in range(3)
        ]

    def spec(locate: Callable[[Array], tuple[Array, ...]]) -> plgpu.BlockSpec:
        def corner(step: Array) -> tuple[Any, ...]:
            pack, line, column = locate(step)
            return line + 2 * pack, column * TILE, 0

        return plgpu.BlockSpec((pl.Element(3), pl.Element(TILE + 2 * PACK), GROWTH), corner)

    sums = _backward(y, affine, place, kernels, by_z, by_y, spec, operands, accumulate=False)
    return jax.freeze(by_y), *sums


def parts_of_a_pack(packs: int, tiles: int, channels: int) -> int:
    """Returns the number of thread blocks that share one pack's gradient."""
    most = channels // TILE
    return max(most, min(2 * PROCESSORS // packs, most * tiles // 4))


def _backward(x, affine, place, kernels, incoming, by_x, incoming_spec, operands, accumulate):
    """Carries a gradient back through a convolution, its ReLU and the scaling before that."""
    packs, (lines, length, channels) = len(affine), by_x.shape
    height, columns, margin = lines // packs, pl.cdiv(length, TILE), x.shape[1] - length
    parts, shape = parts_of_a_pack(packs, height * columns, channels), (TILE, TILE)
    taps, width = len(kernels) ** 2, incoming.shape[-1]

    def body(x, affine, place, kernels, incoming, sums, by_kernel, kernel, loaded, staged):
        pack, part = lax.axis_index("pack"), lax.axis_index("part")
        first, count = place[0], place[1]
        chunk, worker, workers = lax.rem(part, count), lax.div(part, count), lax.div(parts, count)
        steps = jnp.where(worker < workers, lax.div(height * columns - worker - 1 + workers, workers), 0)
        plgpu.copy_gmem_to_smem(kernels.at[:, pl.ds((first + chunk) * TILE, TILE)], kernel, loaded)
        own = pl.ds((first * accumulate + chunk) * TILE, TILE)
        scale, bias = _along(0, affine.at[pack, :, own], shape)
        plgpu.barrier_wait(loaded)

        def locate(step):
            tile = worker + step * workers
            return pack, pack * height + lax.div(tile, columns), lax.rem(tile, columns)

        def accumulate_tiles(*totals):
            def add_tile(step, x, incoming, *rest):
                *before, (by_bias, by_scale) = rest
                _, line, column = locate(step[0])
                pairs = operands(kernel, incoming)

                def multiply(total):
                    for weights, gradient in pairs:
                        plgpu.wgmma(total, weights, gradient.T)
                    return total[...]

                by_activated = pl.run_scoped(multiply, plgpu.ACC(shape))
                inputs = plgpu.load(x.T, layout=plgpu.Layout.WGMMA).astype(jnp.float32)
                linear = inputs * scale + bias
                active = (linear > 0) & (_positions(1, shape) < length - column * TILE)
                activated = jnp.where(active, linear, 0).astype(x.dtype)
                for total, (_, gradient) in zip(totals, pairs, strict=True):
                    plgpu.wgmma(total, activated, gradient)
                by_linear = jnp.where(active, by_activated, 0)
                result = by_linear * scale
                for each in before:
                    result += plgpu.load(each.T, layout=plgpu.Layout.WGMMA).astype(jnp.float32)
                plgpu.wait_smem_to_gmem(0, wait_read_only=True)
                staged.T[...] = result.astype(x.dtype)
                plgpu.commit_smem()
                plgpu.copy_smem_to_gmem(staged, by_x.at[line, pl.ds(column * TILE, TILE), pl.ds(chunk * TILE, TILE)])
                sums = by_bias + by_linear.sum(1), by_scale + (by_linear * inputs).sum(1)
                plgpu.wgmma_wait(0)
                return sums

            def corner(step):
                _, line, column = locate(step)
                return line, margin + column * TILE, chunk

            own = plgpu.BlockSpec((None, *shape), lambda step: (*locate(step)[1:], chunk))
            specs = [plgpu.BlockSpec((None, pl.Element(TILE), TILE), corner), incoming_spec(locate)]
            zeros = plgpu.layout_cast(jnp.zeros(TILE), plgpu.Layout.WGMMA.reduce(1))
            sums[pack, part, 0], sums[pack, part, 1] = plgpu.emit_pipeline(
                add_tile,
                grid=(steps,),
                in_specs=specs + [own] * accumulate,
                max_concurrent_steps=2,
                init_carry=(zeros, zeros),
            )(x, incoming, *[by_x] * accumulate)
            for tap, total in enumerate(totals):
                by_kernel[pack, part, tap] = total[...]
            plgpu.wait_smem_to_gmem(0, wait_read_only=True)

        pl.run_scoped(accumulate_tiles, *[plgpu.ACC((TILE, width))] * taps)

    results = (
        jax.ShapeDtypeStruct((packs, parts, 2, TILE), jnp.float32),
        jax.ShapeDtypeStruct((packs, parts, taps, TILE, width), jnp.float32),
    )
    scratch = [plgpu.SMEM((len(kernels), TILE, kernels.shape[-1]), x.dtype), plgpu.Barrier(), plgpu.SMEM(shape, x.dtype)]
    call = _kernel(body, f"backward_{taps}", results, scratch, packs, parts)
    return call(x, affine, place, kernels, incoming)


def _kernel(body: Any, name: str, results: Any, scratch: list[Any], *grid: int) -> Any:
    return plgpu.kernel(
        body,
        out_type=results,
        scratch_types=scratch,
        grid=grid,
        grid_names=("pack", "part"),
        kernel_name=name,
    )


def _along(axis: int, vectors: Ref, shape: tuple[int, int]) -> list[Array]:
    """Loads two vectors, and lays each along one axis of a tile."""
    layout = plgpu.Layout.WGMMA.reduce(1 - axis)
    loaded = (plgpu.load(vectors.at[row], layout=layout, optimized=False) for row in range(2))
    return [lax.broadcast_in_dim(each, shape, [axis]) for each in loaded]


def _positions(axis: int, shape: tuple[int, ...]) -> Array:
    return plgpu.broadcasted_iota(jnp.int32, shape, axis, layout=plgpu.Layout.WGMMA)


def _rectify(x: Array, scale: Array, bias: Array) -> Array:
    return jnp.maximum(x.astype(jnp.float32) * scale + bias, 0).astype(x.dtype)


def _store(tile: Array, staged: Ref, destination: Ref) -> None:
    """Starts to write a tile by way of shared memory. Rows past the end of a line are dropped."""
    staged[...] = tile
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(staged, destination)
