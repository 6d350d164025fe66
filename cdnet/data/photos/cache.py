"""Decode each photo once, and keep the pixels until its file changes."""

import contextlib
import dataclasses
import hashlib
import os
import posixpath
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import IO, Any

import numpy as np

from cdnet.data.listing import Files
from cdnet.data.photos import decode, filling
from cdnet.data.photos.packs import Packs, Rows
from cdnet.runtime import paths, threads
from cdnet.runtime.hosts import ALONE, Hosts

Decoder = Callable[[str, IO[bytes], int], decode.Decoded]  # It takes a name, a file and a size.


@dataclasses.dataclass(frozen=True)
class PhotoCache(Rows):
    """Decoded square pixels, looked up by the photo's name."""

    digests: dict[str, str]  # The hash of each file's bytes.
    shapes: dict[str, tuple[int, int]]  # Each photo's original height and width.
    padded: bool = False  # Whether the photos were padded to a square, rather than stretched.

    @property
    def size(self) -> int:
        """The side of the cached squares, in pixels."""
        return self.packs.shape[0]

    def digest(self, name: str) -> str:
        """Returns the hash of a photo's file."""
        return self.digests[name]

    def unpadded(self, name: str) -> decode.Pixels:
        """Returns a photo's pixels, without the padding that made them square."""
        (pixels,) = self.read([name])
        height, width = decode.fit_within(self.shapes[name], self.size)
        return pixels[:height, :width] if self.padded else pixels


def folder_name(files: Files, names: Collection[str], form: str = "") -> str:
    """Returns a name for the cache folder of these files in this form."""
    place = _common_folder(names).removesuffix("/") or files.identity
    return hashlib.sha256(os.fsencode(f"{place} {form}")).hexdigest()[:16]


def _common_folder(names: Collection[str]) -> str:
    """Returns the folder that holds these files, with a closing slash, if their names are absolute.

    A manifest of absolute paths then shares that folder's cache, wherever it lies itself.
    """
    if not (names and all(map(posixpath.isabs, names))):
        return ""
    return posixpath.join(posixpath.commonpath(map(posixpath.dirname, names)), "")


def build(
    files: Files, names: Sequence[str], size: int, keep_aspect: bool = False, hosts: Hosts = ALONE
) -> tuple[PhotoCache, dict[str, str]]:
    """Caches these photos. Returns the cache, and the reason for each photo that was skipped."""

    def read(_: str, file: IO[bytes], size: int) -> decode.Decoded:
        return decode.decode(file, size, keep_aspect)

    form = "padded" if keep_aspect else ""
    cache, skipped = build_with(read, form, files, names, (size, size, 3), hosts)
    return dataclasses.replace(cache, padded=keep_aspect), skipped


def build_with(
    read: Decoder,
    form: str,
    files: Files,
    names: Sequence[str],
    shape: tuple[int, int, int],
    hosts: Hosts,
) -> tuple[PhotoCache, dict[str, str]]:
    """Caches these files as `read` decodes them. `form` tells that decoder from any other."""
    place = folder_name(files, names, form)
    folder = paths.cache_folder() / "photos" / f"{place}-{shape[0]}px-v{decode.VERSION}"
    packs, stamps, skipped = Packs(folder, shape, np.uint8), {}, {}
    for name, stamp in files.stamps(names).items():
        if isinstance(stamp, str):
            stamps[name] = stamp
        else:
            skipped[name] = _reason(stamp)
    work = _Decoding(files, stamps, read, packs, _common_folder(names))
    places, digests, shapes = {}, {}, {}
    for name, (record, at) in filling.fill(packs, list(stamps), work, hosts).items():
        places[name], digests[name], shapes[name] = at, record[2], tuple(record[3])
    skipped |= {name: reason for name, reason in work.reasons.items() if name not in places}
    return PhotoCache(packs, places, digests, shapes), dict(sorted(skipped.items()))


@dataclasses.dataclass
class _Decoding(filling.Work):
    """Decodes photos by name. A record is a photo's name, stamp, digest and original shape."""

    title = "Decoding"

    files: Files
    stamps: dict[str, str]
    read: Decoder
    packs: Packs
    prefix: str  # The records' names lack this start.
    reasons: dict[str, str] = dataclasses.field(default_factory=dict)  # Why decoding failed.

    def compute(self, items: Sequence[str]) -> Iterator[filling.Row | None]:
        return threads.map_ahead(self._decode, items, self.packs.capacity)

    def item_of(self, record: Any) -> str | None:
        name, stamp = self.prefix + record[0], record[1]
        return name if self.stamps.get(name) == stamp else None

    def adopt(self, row: filling.Row) -> filling.Row | None:
        """Takes another host's pixels only if this host's file is the same, or has its bytes."""
        pixels, (recorded, stamp, digest, shape) = row
        if stamp == self.stamps[name := self.prefix + recorded]:
            return row
        with contextlib.suppress(OSError), self.files.open(name) as file:
            if _digest(file) == digest:
                return pixels, [recorded, self.stamps[name], digest, shape]
        return None

    def _decode(self, name: str) -> filling.Row | None:
        try:
            with self.files.open(name) as file:
                pixels, shape = self.read(name, file, self.packs.shape[0])
                digest = _digest(file)
        except (decode.Unreadable, OSError) as error:  # A read error would be a `ReadFailed`.
            self.reasons[name] = _reason(error)
            return None
        record = [name.removeprefix(self.prefix), self.stamps[name], digest, shape]
        return decode.pad_to_square(pixels), record


def _digest(file: IO[bytes]) -> str:
    return paths.sha256(file)[:32]


def _reason(error: Exception) -> str:
    return "missing" if isinstance(error, FileNotFoundError) else str(error)
