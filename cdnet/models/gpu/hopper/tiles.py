"""How the kernels lay out their data, and the operations on tiles that they share.

Maps are held as `Lines`, in which the photos of a pack are interleaved pixel by pixel. A pixel's
neighbour is then `PACK` rows away, which is an offset that the tensor cores can read from.

A block's weights are stacked, and a layer's `Place` among them is data. So all layers of a block
share each compiled kernel.
"""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, BFloat16, Float32, Int32

PACK = 8  # The number of photos that are interleaved.
TILE = 64  # A kernel works on this many rows, and this many input channels, at a time.
PROCESSORS = 132  # The multiprocessors of an H100 or H200.
REGISTERS = plgpu.Layout.WGMMA  # The way in which the tensor cores hold a tile.

Lines = BFloat16[Array, "pack*height width*PACK channel"]
# These lines begin with `PACK` unwritten rows, so that a read left of the edge is within bounds.
LinesWithMargin = BFloat16[Array, "pack*height PACK+width*PACK channel"]
Affine = Float32[Array, "pack 2 channel"]  # The scale and the bias that come before the ReLU.
Sums = Float32[Array, "pack part 2 channel"]  # Each thread block's share of two sums.
# The 1×1 kernels have one tap. The 3×3 ones have three, from left to right, and in each the three
# rows of the window lie side by side.
Weights = BFloat16[Array, "tap stacked_channel output"]
# A convolution's first tile of stacked channels, its number of tiles, and its first output channel.
Place = Int32[Array, "3"]
Ref = Any  # An array in global or shared memory, within a kernel.


def kernel(body: Any, name: str, results: Any, scratch: list[Any], packs: int, parts: int) -> Any:
    """Returns a function that runs `body` in `parts` thread blocks for each pack."""
    return plgpu.kernel(
        body,
        out_type=results,
        scratch_types=scratch,
        grid=(parts, packs),
        grid_names=("part", "pack"),
        kernel_name=name,
    )


def along(axis: int, vectors: Ref, shape: tuple[int, int]) -> list[Array]:
    """Loads a scale and a bias, and lays each along one axis of a tile."""
    layout = REGISTERS.reduce(1 - axis)
    loaded = (plgpu.load(vectors.at[row], layout=layout, optimized=False) for row in range(2))
    return [lax.broadcast_in_dim(each, shape, [axis]) for each in loaded]


def positions(axis: int, shape: tuple[int, ...]) -> Array:
    """Returns each element's index along one axis of a tile."""
    return plgpu.broadcasted_iota(jnp.int32, shape, axis, layout=REGISTERS)


def store(tile: Array, staged: Ref, destination: Ref, transposed: bool = False) -> None:
    """Starts to write a tile, by way of shared memory. Rows past the end of a line are dropped."""
    wait_for_store()
    (staged.T if transposed else staged)[...] = tile.astype(staged.dtype)
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(staged, destination)


def wait_for_store() -> None:
    """Waits until the last `store` has left shared memory. A kernel must do so before it ends."""
    plgpu.wait_smem_to_gmem(0, wait_read_only=True)
