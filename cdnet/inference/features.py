"""Cache the output of a backbone's frozen stages, so that epochs, seeds and runs share it.

Each photo has one or more views. View 0 is the photo itself. Every further view is one fixed draw
of the augmentation, which is seeded by the photo's bytes and the view's number.
"""

import dataclasses
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cdnet.data import augment
from cdnet.data.photos import decode, filling
from cdnet.data.photos.cache import PhotoCache
from cdnet.data.photos.packs import Packs, Rows
from cdnet.inference.batching import BatchedForward
from cdnet.models.network import Network, Variables
from cdnet.runtime import paths
from cdnet.runtime.console import log
from cdnet.runtime.devices import Devices, photos_at_once
from cdnet.runtime.errors import UserError
from cdnet.runtime.hosts import ALONE, Hosts
from cdnet.training.checkpoints import checksum

VIEWS_PER_PACK = 256  # A run that is killed loses at most this many.
NOTABLE_BYTES = 10**9

View = str | tuple[str, int]  # A photo's name for view 0, or its name and a further view's number.


def views_of(names: Sequence[str], count: int) -> list[View]:
    """Returns the first `count` views of these photos, view by view."""
    return [*names, *((name, number) for number in range(1, count) for name in names)]


def build(
    network: Network,
    frozen: Variables,
    photos: PhotoCache,
    views: Sequence[View],
    augmentation: augment.Augmentation,
    hosts: Hosts = ALONE,
) -> Rows:
    """Returns the features of these views, and computes those that the cache lacks.

    Each host computes its share of them, on all of its devices.
    """
    architecture, devices = network.architecture, Devices(local=True)
    numerics = network.numerics

    def compute(variables: Variables, inputs: tuple[Array, Array]) -> Array:
        pixels, seeds = inputs
        keys, is_plain = jax.vmap(jax.random.key)(seeds), seeds[:, None, None] == 0
        drawn = jax.vmap(lambda key: augmentation.sample(key, 1)[0])(keys)
        affine = jnp.where(is_plain, jnp.eye(2, 3), drawn)
        pixels = jnp.where(is_plain[..., None], pixels, augmentation.with_backgrounds(pixels, keys))
        return network.features(variables, network.normalise(augment.warp(pixels, affine)))

    def record(view: View) -> str:
        """Returns the text by which the cache knows a view."""
        if isinstance(view, str):
            return photos.digest(view)
        return f"{photos.digest(view[0])} {view[1]} {augmentation}"

    def read(batch: list[View]) -> tuple[np.ndarray, np.ndarray]:
        names = [view if isinstance(view, str) else view[0] for view in batch]
        # The seed 0 means no augmentation, so all others are made odd.
        seeds = [0 if isinstance(v, str) else zlib.crc32(record(v).encode()) | 1 for v in batch]
        return photos.read(names), np.array(seeds, np.uint32)

    whole = jax.eval_shape(compute, frozen, read([views[0]]))
    identity = (
        f"{architecture.backbone_name}-{checksum(frozen):08x}-{photos.size}px-v{decode.VERSION}"
        + "-padded" * photos.padded
    )
    precision = f"{jnp.dtype(numerics.dtype)}{'-short' * numerics.bfloat16_matmul}"
    hosts.check_agree("the frozen backbone's weights or precision", f"{identity}-{precision}")

    def packs_for(batch: jax.ShapeDtypeStruct) -> Packs:
        shape, stored_as = batch.shape[1:], f"-as-{batch.dtype}" * (batch.dtype != np.float32)
        name = f"{identity}-{shape[0]}x{shape[1]}-{precision}{stored_as}".replace("/", "-")
        return Packs(paths.cache_folder() / "features" / name, shape, batch.dtype, VIEWS_PER_PACK)

    packs = packs_for(jax.eval_shape(network.reduce_for_cache, whole))
    by_record = {record(view): view for view in views}

    def run(records: Sequence[str]) -> Iterator[np.ndarray]:
        _check_room(packs, len(records))
        size = photos_at_once(photos.size) * devices.count
        # Another head may have cached the whole maps, which saves running the backbone again.
        whole_maps = packs_for(whole)
        maps = Rows(whole_maps, dict(whole_maps.records()))
        if maps.places.keys() >= set(records):
            forward = BatchedForward(lambda _, x: network.reduce_for_cache(x), devices, size)
            return forward({}, records, maps.read)
        forward = BatchedForward(lambda *x: network.reduce_for_cache(compute(*x)), devices, size)
        variables = devices.replicate(network.for_inference(frozen))
        return forward(variables, (by_record[each] for each in records), read)

    stored = filling.fill(packs, list(by_record), _Computing(run), hosts)
    return Rows(packs, {view: stored[record(view)].place for view in views})


def _check_room(packs: Packs, count: int) -> None:
    """Says how much room many more rows take, and refuses them if a local disk lacks it."""
    if (needed := count * packs.row_bytes) < NOTABLE_BYTES:
        return
    log.info("The features take %.1f GB in %s", needed / 1e9, packs.folder.parent)
    cache = paths.cache_folder()
    if paths.is_local(cache) and needed > (free := shutil.disk_usage(cache.path).free):
        raise UserError(
            f"The features need {needed / 1e9:.1f} GB, and {cache} has {free / 1e9:.1f} free. Make "
            "room there, or set CDNET_CACHE to a folder on a larger disk."
        )


@dataclasses.dataclass
class _Computing(filling.Work):
    """Computes the features of views, which are stored by their records."""

    title = "Computing features"

    run: Callable[[Sequence[str]], Iterator[np.ndarray]]

    def compute(self, items: Sequence[str]) -> Iterator[filling.Row]:
        return zip(self.run(items), items, strict=True)
