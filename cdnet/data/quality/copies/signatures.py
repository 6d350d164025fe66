"""Compute and cache what the search for copies needs to know of each photo.

A signature is always made from the same pixels, whatever a run's image size, so that every command
finds the same copies.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from upath import UPath

from cdnet.data.listing import Files
from cdnet.data.photos import decode, filling
from cdnet.data.photos.cache import PhotoCache
from cdnet.data.photos.packs import PACK_ROWS, Packs, Rows
from cdnet.data.quality.copies import keypoints, sketches
from cdnet.runtime import threads
from cdnet.runtime.hosts import Hosts

IMAGE_SIZE = 224  # This is the default image size, so most runs need no second decoding.
THUMBNAIL_SIDE = 112

SIGNATURE = np.dtype(
    [
        ("keypoints", keypoints.KEYPOINT, keypoints.COUNT),
        ("frame", np.int16, 2),  # The width and height in which the keypoints lie.
        ("thumbnail", np.uint8, (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),  # It is grey, and stretched.
        ("sketch", np.uint8, sketches.BYTES),
    ]
)


def build(
    folder: UPath, files: Files, photos: PhotoCache, names: Sequence[str], hosts: Hosts
) -> Rows:
    """Returns these photos' signatures by name, computing those that the folder lacks."""
    packs, by_digest = Packs(folder, (), SIGNATURE), {photos.digest(name): name for name in names}
    stored = filling.fill(packs, list(by_digest), _Describing(files, photos, by_digest), hosts)
    return Rows(packs, {name: stored[photos.digest(name)].place for name in names})


@dataclasses.dataclass
class _Describing(filling.Work):
    """Computes signatures, which are stored by the digests of their photos."""

    title = "Describing photos"

    files: Files
    photos: PhotoCache
    names: dict[str, str]  # The name of a photo with each digest.

    def compute(self, items: Sequence[str]) -> Iterator[filling.Row]:
        rows = threads.map_ahead(self._describe, (self.names[each] for each in items), PACK_ROWS)
        return zip(rows, items, strict=True)

    def _describe(self, name: str) -> np.ndarray:
        if self.photos.size == IMAGE_SIZE and not self.photos.padded:
            return _signature(self.photos.read([name])[0], self.photos.shapes[name])
        with self.files.open(name) as file:
            return _signature(*decode.decode(file, IMAGE_SIZE))


def _signature(pixels: decode.Pixels, shape: tuple[int, int]) -> np.ndarray:
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(grey, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    fields = keypoints.detect(grey, shape), keypoints.frame(shape), thumbnail
    return np.array((*fields, sketches.sketch(pixels)), SIGNATURE)
