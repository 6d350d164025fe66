"""Batches from the cache. Their order depends on the seed and the step alone."""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import grain
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8

from cdnet.data.cache import PhotoCache
from cdnet.data.listing import Photo
from cdnet.devices import Devices

READ_AHEAD = grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)
RESIDENT_SHARE = 0.2  # Of a device's memory, the most that the photos may take.
RESIDENT_CHUNK = 512


class Batch(NamedTuple):
    pixels: UInt8[Array, "batch size size 3"]
    labels: Int[Array, " batch"]


def _ahead(read: Callable[[int], object], positions: range) -> Generator:
    stream = iter(grain.MapDataset.source(positions).map(read).to_iter_dataset(READ_AHEAD))
    try:
        yield from stream
    finally:
        stream.close()


class TrainingBatches:
    """One endless stream of shuffled passes over the photos, cut into full batches.

    Each host reads only its devices' rows. Photos that fit easily stay on an accelerator.
    """

    def __init__(
        self,
        cache: PhotoCache,
        photos: Sequence[Photo],
        classes: Sequence[str],
        batch_size: int,
        seed: int,
        devices: Devices,
    ):
        number = {name: index for index, name in enumerate(classes)}
        self.cache, self.batch_size, self.devices = cache, batch_size, devices
        self.names = [photo.name for photo in photos]
        self.labels = np.array([number[photo.label] for photo in photos], np.int32)
        self.order = grain.MapDataset.range(len(photos)).shuffle(seed).repeat()

    def rows(self, step: int) -> Int[np.ndarray, " local"]:
        start = step * self.batch_size
        places = range(start, start + self.batch_size)[self.devices.share(self.batch_size)]
        return np.array([self.order[place] for place in places], np.int32)

    def __call__(self, steps: range) -> Generator[Batch]:
        size = len(self.names) * self.cache.size**2 * 3
        if jax.process_count() == 1 and size <= RESIDENT_SHARE * self.devices.memory():
            return self._from_device(steps)
        return self._from_cache(steps)

    def _from_cache(self, steps: range) -> Generator[Batch]:
        def read(step: int) -> Batch:
            rows = self.rows(step)
            pixels = self.cache.read([self.names[row] for row in rows])
            return Batch(self.devices.spread(pixels), self.devices.spread(self.labels[rows]))

        return _ahead(read, steps)

    def _from_device(self, steps: range) -> Generator[Batch]:
        chunks = [
            self.devices.replicate(self.cache.read(self.names[start : start + RESIDENT_CHUNK]))
            for start in range(0, len(self.names), RESIDENT_CHUNK)
        ]
        everything = Batch(jnp.concatenate(chunks), self.devices.replicate(self.labels))
        del chunks
        take = jax.jit(
            lambda held, rows: Batch(held.pixels[rows], held.labels[rows]),
            out_shardings=self.devices.by_rows,
        )
        for rows in _ahead(lambda step: self.devices.spread(self.rows(step)), steps):
            yield take(everything, rows)


def in_order(
    cache: PhotoCache, names: Sequence[str], batch_size: int, devices: Devices
) -> Generator[UInt8[Array, "batch size size 3"]]:
    """Every photo once. The last batch is filled up with repeats, for the caller to drop."""

    def read(start: int) -> Array:
        places = range(start, start + batch_size)[devices.share(batch_size)]
        return devices.spread(cache.read([names[min(place, len(names) - 1)] for place in places]))

    return _ahead(read, range(0, len(names), batch_size))
