"""Run a model that classifies pixels on a photo that is larger than its input."""

import itertools
from collections.abc import Sequence

import numpy as np

from cdnet.data.masks import BACKGROUND
from cdnet.data.photos.decode import Pixels
from cdnet.inference.batching import BatchedForward
from cdnet.inference.forward import Result
from cdnet.models.network import Variables

STRIDE = 16  # Tiles start at multiples of the decoder's coarsest stride.

Span = tuple[int, slice]  # Where a tile starts along one side, and the part of that side it gives.


def run(forward: BatchedForward, variables: Variables, pixels: Pixels, size: int) -> Result:
    """Returns the whole photo's logits in float16, from overlapping tiles of this size.

    The embedding is the mean of the tiles', weighted by how much of each is not background.
    """
    tiles = list(itertools.product(*(_spans(side, size) for side in pixels.shape[:2])))

    def cut(batch: Sequence[tuple[Span, ...]]) -> np.ndarray:
        squares = np.zeros((len(batch), size, size, 3), np.uint8)
        for square, ((top, _), (left, _)) in zip(squares, batch, strict=True):
            part = pixels[top : top + size, left : left + size]
            square[: part.shape[0], : part.shape[1]] = part
        return squares

    batch_size = forward.batch_size if len(tiles) >= forward.batch_size else forward.devices.count
    results = forward(variables, tiles, cut, False, batch_size=batch_size)
    first = next(results)
    logits = np.empty((*pixels.shape[:2], first.logits.shape[-1]), np.float16)
    embedding = np.zeros_like(first.embedding)
    for ((top, rows), (left, columns)), result in zip(
        tiles, itertools.chain([first], results), strict=True
    ):
        own = result.logits[rows.start - top : rows.stop - top]
        logits[rows, columns] = own = own[:, columns.start - left : columns.stop - left]
        embedding += result.embedding * ((own[::4, ::4].argmax(-1) != BACKGROUND).sum() + 1e-3)
    embedding /= np.linalg.norm(embedding) + 1e-12
    return first._replace(logits=logits, embedding=embedding, zoom=max(pixels.shape[:2]) / size)


def _spans(length: int, size: int) -> list[Span]:
    """Tiles overlap by a quarter, so that no pixel is judged at the inner edge of one."""
    step = STRIDE * round(0.75 * size / STRIDE - 0.01)
    starts, margin = range(0, max(length - size, 0) + step, step), (size - step) // 2
    edges = [0, *(start + margin for start in starts[1:]), length]
    return list(zip(starts, itertools.starmap(slice, itertools.pairwise(edges)), strict=True))
