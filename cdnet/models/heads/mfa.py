"""The multi-granularity attention head (Zuo et al., doi 10.3390/agriculture12091499).

The paper upsamples the backbone's map to 28×28, cuts it into 16 blocks, and applies self-attention
(equations 1 to 5) within each block, then among the blocks, then an LSTM (equations 6 to 11).

Upsampling is a constant matrix whose rows sum to one, so it commutes with every 1×1 convolution, as
does the mean over a block. The same function is computed here without forming the 28×28 map.
"""

from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cdnet.models.heads.base import Head
from cdnet.models.layers import EVIDENCE, Maps, watch
from cdnet.runtime.keys import Key

CHANNELS = 512
LSTM_WIDTH = 256
BLOCKS_PER_SIDE = 4
PIXELS_PER_SIDE = 7
MODULE_KEYS = {
    "model.p_fsa": Key(True, "Use self-attention among the pixels of each block (P-FSA)"),
    "model.b_fsa": Key(True, "Use self-attention among the blocks (B-FSA)"),
    "model.ssr": Key(True, "Use an LSTM over the blocks (SSR)"),
}

Cells = Float[Array, "batch cell channel"]
Blocks = Float[Array, "batch block channel"]
Interpolation = Float[np.ndarray, "block pixel cell"]


def block_interpolation(height: int, width: int, antialias: bool = True) -> Interpolation:
    """Returns the bilinear weights that make each block's pixels from the feature map's cells.

    With antialiasing, the kernel widens on a map larger than 28×28, so that every cell counts.
    """

    def along(cells: int) -> np.ndarray:
        pixels = BLOCKS_PER_SIDE * PIXELS_PER_SIDE
        centres = np.clip((np.arange(pixels) + 0.5) * cells / pixels - 0.5, 0, cells - 1)
        reach = max(cells / pixels, 1) if antialias else 1
        weights = np.maximum(1 - np.abs(centres[:, None] - np.arange(cells)) / reach, 0)
        weights /= weights.sum(1, keepdims=True)
        return weights.reshape(BLOCKS_PER_SIDE, PIXELS_PER_SIDE, cells)

    weights = np.einsum("apy,bqx->abpqyx", along(height), along(width))
    return weights.reshape(BLOCKS_PER_SIDE**2, PIXELS_PER_SIDE**2, -1).astype(np.float32)


def block_means(cells: Cells, weights: Interpolation) -> Blocks:
    """Returns the mean over each block of the upsampled map."""
    return jnp.einsum("rj,bjc->brc", weights.mean(1), cells)


def pass_shortcut(key: Array, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> Array:
    """Initialises a projection of concat(attended, input) so that it returns the input.

    The attention thus starts as the paper's text has it, a sum with the input. From a random start,
    B-FSA overfits by choosing among the blocks; docs/model.md has the comparison.
    """
    rows, columns = shape
    return jnp.asarray(np.eye(rows, columns, k=columns - rows), dtype)


class FeatureSelfAttention(nn.Module):
    """Self-attention as in equations 1 to 5, with one set of parameters for both granularities."""

    def setup(self) -> None:
        self.phi = nn.Dense(CHANNELS // 2)
        self.theta = nn.Dense(CHANNELS // 2)
        self.gamma = nn.Dense(CHANNELS)
        self.output = nn.Dense(CHANNELS, kernel_init=pass_shortcut)

    def scores(self, x: Cells) -> Float[Array, "batch cell cell"]:
        return jnp.einsum("bic,bjc->bij", self.phi(x), self.theta(x)) * (CHANNELS // 2) ** -0.5

    def project(self, attended: Blocks, shortcut: Blocks) -> Blocks:
        return self.output(jnp.concatenate([self.gamma(attended), shortcut], axis=-1))

    def within_blocks(self, cells: Cells, weights: Interpolation) -> Blocks:
        """Applies pixel-level attention (P-FSA), and returns the mean over each block."""
        scores = jnp.einsum("bij,rpi->rbpj", self.scores(cells), weights)
        scores = jnp.einsum("rbpj,rqj->rbpq", scores, weights)
        cell_shares = jnp.einsum("rbq,rqj->brj", nn.softmax(scores).mean(2), weights)
        return self.project(cell_shares @ cells, block_means(cells, weights))

    def among_blocks(self, blocks: Blocks) -> Blocks:
        """Applies block-level attention (B-FSA)."""
        return self.project(nn.softmax(self.scores(blocks)) @ blocks, blocks)


class SequentialSpatialReasoning(nn.Module):
    """SSR, as in equations 6 to 11: an LSTM over the blocks in raster order."""

    unroll: bool = False  # A GPU launches an unrolled loop as part of one graph.

    @nn.compact
    def __call__(self, blocks: Blocks) -> Float[Array, "batch block state"]:
        inputs = nn.Dense(4 * LSTM_WIDTH, name="input")(blocks)
        shape = (LSTM_WIDTH, 4 * LSTM_WIDTH)
        recurrent = self.param("recurrent", nn.initializers.lecun_normal(), shape)

        def step(carry: tuple[Array, Array], gates: Array) -> tuple[tuple[Array, Array], Array]:
            state, memory = carry
            forget, admit, candidate, emit = jnp.split(gates + state @ recurrent, 4, axis=-1)
            memory = nn.sigmoid(forget) * memory + nn.sigmoid(admit) * jnp.tanh(candidate)
            state = nn.sigmoid(emit) * jnp.tanh(memory)
            return (state, memory), state

        zeros = jnp.zeros((blocks.shape[0], LSTM_WIDTH), inputs.dtype)
        _, states = jax.lax.scan(step, (zeros, zeros), inputs.swapaxes(0, 1), unroll=self.unroll)
        return states.swapaxes(0, 1)


class MFAHead(Head):
    """Applies the chosen modules in turn to the backbone's last feature map."""

    p_fsa: bool
    b_fsa: bool
    ssr: bool
    antialias: bool = True  # Models of format 1 were trained without it.

    keys: ClassVar[dict[str, Key]] = Head.keys | MODULE_KEYS

    @nn.compact
    def __call__(
        self, images: Maps, maps: list[Maps], *, train: bool
    ) -> Float[Array, "batch feature"]:
        batch, height, width, channels = maps[0].shape
        cells = watch(self, EVIDENCE, maps[0].astype(jnp.float32))
        cells = cells.reshape(batch, height * width, channels)
        if not (self.p_fsa or self.b_fsa or self.ssr):
            return cells.mean(1)

        def watched(name: str, blocks: Blocks) -> Blocks:
            grid = blocks.reshape(batch, BLOCKS_PER_SIDE, BLOCKS_PER_SIDE, blocks.shape[-1])
            return watch(self, name, grid).reshape(blocks.shape)

        reduce = nn.Dense(CHANNELS, name="reduce")
        attention = FeatureSelfAttention(name="attention")
        weights = block_interpolation(height, width, self.antialias)
        if self.p_fsa:
            blocks = watched("P-FSA", attention.within_blocks(reduce(cells), weights))
        else:
            blocks = reduce(block_means(cells, weights))
        if self.b_fsa:
            blocks = watched("B-FSA", attention.among_blocks(blocks))
        if self.ssr:
            lstm = SequentialSpatialReasoning(self.numerics.forms == "gpu", name="ssr")
            states = watched("SSR", lstm(blocks))
            return states.reshape(batch, BLOCKS_PER_SIDE**2 * LSTM_WIDTH)
        return blocks.mean(1)
