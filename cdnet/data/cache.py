"""Decode each photo once.

A cache folder holds packs that never change: `<id>.pixels` has the photos back to back as raw RGB,
`<id>.sketches` their sketches, and `<id>.json`, written last, their names, stamps and digests. New
and changed photos go into new packs, so a kill or a second run cannot spoil what is there.
"""

import dataclasses
import hashlib
import json
import os
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from upath import UPath

from cdnet import paths
from cdnet.console import Progress
from cdnet.data import copies, decode
from cdnet.data.listing import Files

PACK_PHOTOS = 1024
PACK_BYTES = 2**27


class Entry(NamedTuple):
    pack: str
    row: int
    digest: str  # Of the file's bytes.
    sketch: copies.Sketch


@dataclasses.dataclass(frozen=True)
class PhotoCache:
    folder: UPath
    size: int
    entries: dict[str, Entry]

    def digest(self, name: str) -> str:
        return self.entries[name].digest

    def read(self, names: Sequence[str]) -> UInt8[np.ndarray, "photo size size 3"]:
        pixels = np.empty((len(names), self.size, self.size, 3), np.uint8)
        length = self.size * self.size * 3
        entries = [self.entries[name] for name in names]
        parts = self.folder.fs.cat_ranges(
            [f"{self.folder.path}/{entry.pack}.pixels" for entry in entries],
            [entry.row * length for entry in entries],
            [(entry.row + 1) * length for entry in entries],
            on_error="raise",
        )
        for photo, part in zip(pixels, parts, strict=True):
            photo.reshape(-1)[:] = np.frombuffer(part, np.uint8)
        return pixels


def build(files: Files, names: Sequence[str], size: int) -> tuple[PhotoCache, dict[str, str]]:
    """The cache of these photos, and the reason for each that is not in it."""
    place = hashlib.sha256(os.fsencode(files.identity)).hexdigest()[:16]
    folder = paths.cache_folder() / "photos" / f"{place}-{size}px-v{decode.VERSION}"
    stamps, skipped = {}, {}
    for name in names:
        try:
            stamps[name] = files.stamp(name)
        except (OSError, ValueError) as error:
            skipped[name] = "missing" if isinstance(error, FileNotFoundError) else str(error)

    entries = _current_entries(folder, stamps, size)
    if len(entries) < len(stamps):
        with paths.one_writer(folder):
            _remove_leftovers(folder)
            entries = _current_entries(folder, stamps, size)
            wanted = {name: stamp for name, stamp in stamps.items() if name not in entries}
            skipped |= _add(folder, files, wanted, size)
        entries = _current_entries(folder, stamps, size)
    return PhotoCache(folder, size, entries), dict(sorted(skipped.items()))


def _current_entries(folder: UPath, stamps: dict[str, str], size: int) -> dict[str, Entry]:
    entries = {}
    for index in sorted(folder.glob("*.json")):
        try:
            rows = json.loads(index.read_bytes())
            sketches = np.frombuffer(index.with_suffix(".sketches").read_bytes(), np.uint8)
            sketches = sketches.reshape(len(rows), copies.SKETCH_BYTES)
            whole = index.with_suffix(".pixels").stat().st_size == len(rows) * size * size * 3
        except (FileNotFoundError, ValueError):
            whole = False  # Partly deleted: its photos are decoded again.
        for row, (name, stamp, digest) in enumerate(rows if whole else []):
            if stamps.get(name) == stamp:
                entries[name] = Entry(index.stem, row, digest, sketches[row])
    return entries


def _remove_leftovers(folder: UPath) -> None:
    """What a killed run left. In a bucket, which has no lock, it may be another run's work."""
    if paths.is_local(folder) and folder.exists():
        for file in list(folder.iterdir()):
            if not file.with_suffix(".json").exists():
                file.unlink()


def _add(folder: UPath, files: Files, stamps: dict[str, str], size: int) -> dict[str, str]:
    """Decode in threads, which Pillow runs in parallel. Returns why photos were skipped."""

    def load(name: str) -> tuple[bytes, bytes, str] | str:
        try:
            with files.open(name) as file:
                pixels = decode.decode(file, size)
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]  # type: ignore[call-overload]
        except (decode.Unreadable, OSError) as error:
            return str(error)
        return pixels.tobytes(), copies.sketch(pixels).tobytes(), digest

    names, skipped = list(stamps), {}
    per_pack = max(1, min(PACK_PHOTOS, PACK_BYTES // (size * size * 3)))
    with ThreadPoolExecutor(_cores()) as pool, Progress("Decoding", len(names)) as progress:
        for start in range(0, len(names), per_pack):
            chunk = names[start : start + per_pack]
            pixels, sketches, rows = [], [], []
            for name, result in zip(chunk, pool.map(load, chunk), strict=True):
                progress.update()
                if isinstance(result, str):
                    skipped[name] = result
                else:
                    pixels.append(result[0])
                    sketches.append(result[1])
                    rows.append((name, stamps[name], result[2]))
            if rows:
                pack = uuid.uuid4().hex
                paths.write_whole(folder / f"{pack}.pixels", b"".join(pixels))
                paths.write_whole(folder / f"{pack}.sketches", b"".join(sketches))
                paths.write_whole(folder / f"{pack}.json", json.dumps(rows))
    return skipped


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
