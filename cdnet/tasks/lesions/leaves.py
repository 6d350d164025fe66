"""Find the separate leaves and lesions in a mask."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Int

from cdnet.data.masks import Region

MIN_LEAF = 0.05  # A piece with less than this share of the typical leaf's area is no leaf.
MIN_LESION = 4  # A lesion of fewer pixels, at the network's scale, is not counted.
# A piece is tried for necks at these fractions of its width. A neck separates two leaves if each
# is at least NECK times as wide.
NECK_LEVELS, NECK = (0.15, 0.3, 0.45, 0.6), 1.5


class Piece(NamedTuple):
    """One leaf in a mask."""

    box: tuple[slice, slice]
    pixels: Region  # Within the box.
    touches_another: bool
    is_cut: bool  # Whether it reaches the edge of the photo.

    @property
    def centre(self) -> tuple[float, float]:
        """The row and the column of the centre of its box."""
        row, column = ((side.start + side.stop) / 2 for side in self.box)
        return row, column


def separate(leaf: Region) -> list[Piece]:
    """Returns the leaves in reading order. Leaves that touch are parted where they narrow."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(leaf.astype(np.uint8))
    areas, pieces = stats[1:, cv2.CC_STAT_AREA], []
    for label in np.flatnonzero(areas >= MIN_LEAF * _typical(areas)) + 1:
        left, top, width, height = stats[label, :4].tolist()
        parts = _parts(labels[top : top + height, left : left + width] == label)
        for part in parts:
            x, y, width, height = cv2.boundingRect(part.astype(np.uint8))
            box = np.s_[top + y : top + y + height, left + x : left + x + width]
            is_cut = any(s.start == 0 or s.stop == n for s, n in zip(box, leaf.shape, strict=True))
            pieces.append(Piece(box, part[y : y + height, x : x + width], len(parts) > 1, is_cut))
    rows: list[list[Piece]] = []
    for piece in sorted(pieces, key=lambda each: each.centre):
        if not rows or piece.centre[0] > rows[-1][0].box[0].stop:
            rows.append([])
        rows[-1].append(piece)
    return [piece for row in rows for piece in sorted(row, key=lambda each: each.centre[1])]


def typical_size(leaf: Region) -> float:
    """Returns the square root of a typical leaf's area, in pixels, or 0 if there is no leaf."""
    return _typical(np.array([piece.pixels.sum() for piece in separate(leaf)])) ** 0.5


def lesion_areas(lesions: Region) -> Int[np.ndarray, " lesion"]:
    """Returns the number of pixels in each separate lesion."""
    areas = cv2.connectedComponentsWithStats(lesions.astype(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    return areas[areas >= MIN_LESION]


def with_attached(leaf: Region, lesions: Region) -> Region:
    """Returns the leaf together with the lesions that touch it, as at a dead margin."""
    count, labels = cv2.connectedComponents((leaf | lesions).astype(np.uint8))
    return np.take(np.bincount(labels[leaf], minlength=count) > 0, labels.astype(np.int32))


def _typical(areas: np.ndarray) -> float:
    """Returns the area of the piece that holds the median pixel, on which specks have no effect."""
    if not len(areas):
        return 0.0
    return float(np.quantile(areas, 0.5, weights=areas, method="inverted_cdf"))


def _parts(piece: Region) -> list[Region]:
    """Parts a connected piece at its necks. Each pixel goes to the nearest wide core."""
    filled = np.pad(piece, 1).astype(np.uint8)
    contours, _ = cv2.findContours(filled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(filled, contours, -1, 1, cv2.FILLED)
    depth = cv2.distanceTransform(filled, cv2.DIST_L2, cv2.DIST_MASK_5)[1:-1, 1:-1]
    best: list[Region] = []
    for level in np.multiply(NECK_LEVELS, depth.max()):
        count, labels = cv2.connectedComponents((depth > level).astype(np.uint8))
        if count - 1 > max(len(best), 1):
            cores = np.unique(labels[depth > max(NECK * level, depth.max() / 3)])
            best = max(best, [labels == core for core in cores], key=len)
    if len(best) < 2:
        return [piece]
    nearest, least = np.zeros(piece.shape, int), np.full(piece.shape, np.inf)
    for index, core in enumerate(best):
        distance = cv2.distanceTransform((~core).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        nearest[distance < least], least = index, np.minimum(distance, least)
    parts = (piece & (nearest == index) for index in range(len(best)))
    return [part for part in parts if part.any()]
