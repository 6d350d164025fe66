"""Decode each photo once, and keep the pixels until its file changes."""

import base64
import dataclasses
import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cdnet import paths
from cdnet.console import Progress
from cdnet.data import copies, decode
from cdnet.data.listing import Files
from cdnet.data.packs import Packs, Rows


@dataclasses.dataclass(frozen=True)
class PhotoCache(Rows):
    """Pixels by the photo's name."""

    digests: dict[str, str]  # Of the files' bytes.
    sketches: dict[str, copies.Sketch]

    @property
    def size(self) -> int:
        return self.packs.shape[0]

    def digest(self, name: str) -> str:
        return self.digests[name]


def build(files: Files, names: Sequence[str], size: int) -> tuple[PhotoCache, dict[str, str]]:
    """The cache of these photos, and the reason for each that is not in it."""
    place = hashlib.sha256(os.fsencode(files.identity)).hexdigest()[:16]
    folder = paths.cache_folder() / "photos" / f"{place}-{size}px-v{decode.VERSION}"
    packs, stamps, skipped = Packs(folder, (size, size, 3), np.uint8), {}, {}
    for name in names:
        try:
            stamps[name] = files.stamp(name)
        except (OSError, ValueError) as error:
            skipped[name] = "missing" if isinstance(error, FileNotFoundError) else str(error)

    if len((cache := _current(packs, stamps)).places) < len(stamps):
        with packs.writing():
            there = _current(packs, stamps).places
            skipped |= _add(packs, files, {n: s for n, s in stamps.items() if n not in there})
        cache = _current(packs, stamps)
    return cache, dict(sorted(skipped.items()))


def _current(packs: Packs, stamps: dict[str, str]) -> PhotoCache:
    places, digests, sketches = {}, {}, {}
    for (name, stamp, digest, sketch), place in packs.records():
        if stamps.get(name) == stamp:
            places[name], digests[name] = place, digest
            sketches[name] = np.frombuffer(base64.b64decode(sketch), np.uint8)
    return PhotoCache(packs, places, digests, sketches)


def _add(packs: Packs, files: Files, stamps: dict[str, str]) -> dict[str, str]:
    """Decode in threads, which Pillow runs in parallel. Returns why photos were skipped."""

    def load(name: str) -> tuple[decode.Pixels, list[str]] | str:
        try:
            with files.open(name) as file:
                pixels = decode.decode(file, packs.shape[0])
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]  # type: ignore[call-overload]
        except (decode.Unreadable, OSError) as error:
            return str(error)
        sketch = base64.b64encode(copies.sketch(pixels).tobytes()).decode()
        return pixels, [name, stamps[name], digest, sketch]

    names, skipped = list(stamps), {}
    with ThreadPoolExecutor(_cores()) as pool, Progress("Decoding", len(names)) as progress:
        for start in range(0, len(names), packs.capacity):
            chunk, decoded = names[start : start + packs.capacity], []
            for name, result in zip(chunk, pool.map(load, chunk), strict=True):
                progress.update()
                if isinstance(result, str):
                    skipped[name] = result
                else:
                    decoded.append(result)
            if decoded:
                packs.add(*zip(*decoded, strict=True))
    return skipped


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
