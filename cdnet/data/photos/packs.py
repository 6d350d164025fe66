"""An append-only store for arrays of one shape.

A pack is two files: `<id>.rows` holds the arrays back to back, and `<id>.json`, which is written
last, holds a record for each. Packs never change, so a kill or a second run cannot corrupt them.
"""

import contextlib
import dataclasses
import datetime
import json
import math
import posixpath
import uuid
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from upath import UPath

from cdnet.data.listing import list_folder
from cdnet.runtime import paths, threads
from cdnet.runtime.retries import retry

PACK_ROWS = 1024
PACK_BYTES = 2**27
# An unfinished pack that is younger than this may be the work of another host or run.
ABANDONED_AFTER = datetime.timedelta(days=1)

Place = tuple[str, int]  # A pack's id and a row number in it.


@dataclasses.dataclass(frozen=True)
class Packs:
    """A folder of packs, whose rows all have this shape and dtype."""

    folder: UPath
    shape: tuple[int, ...]
    dtype: type[np.number] | np.dtype
    max_rows: int = 0  # It makes packs smaller, for rows that are slow to compute.

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def capacity(self) -> int:
        """The number of rows that a writer should gather for one pack."""
        return max(1, min(self.max_rows or PACK_ROWS, PACK_BYTES // self.row_bytes))

    def records(self, skip: Collection[str] = ()) -> Iterator[tuple[Any, Place]]:
        """Yields the record and the place of every row in a complete pack, except these packs."""
        sizes = self._sizes()

        def read(pack: str) -> list[Any]:
            index = self.folder / f"{pack}.json"
            try:
                records = json.loads(retry(index.read_bytes, index))
            except (FileNotFoundError, ValueError):
                return []  # The pack was partly deleted, so its rows will be computed again.
            return records if sizes.get(f"{pack}.rows") == len(records) * self.row_bytes else []

        ids = sorted(name.removesuffix(".json") for name in sizes if name.endswith(".json"))
        ids = [pack for pack in ids if pack not in skip]
        for pack, records in zip(ids, threads.map_requests(read, ids), strict=True):
            yield from ((record, (pack, row)) for row, record in enumerate(records))

    @contextlib.contextmanager
    def writing(self, host: int = 0) -> Iterator[None]:
        """Holds a lock that keeps two runs from doing the same work, and deletes abandoned packs.

        Each host of a job has its own lock, since each does another share of the work.
        """
        with paths.write_lock(self.folder.with_name(f"{self.folder.name}.{host}")):
            names, now = self._sizes(), datetime.datetime.now(datetime.UTC)
            for name in names:
                if f"{posixpath.splitext(name)[0]}.json" not in names:
                    file = self.folder / name
                    with contextlib.suppress(FileNotFoundError):
                        if now - file.fs.modified(file.path) > ABANDONED_AFTER:
                            file.unlink()
            yield

    def add(self, arrays: Sequence[np.ndarray], records: Sequence[Any]) -> None:
        """Writes one new pack, with a JSON record for each array."""
        pack = uuid.uuid4().hex
        paths.write_atomically(
            self.folder / f"{pack}.rows", b"".join(row.tobytes() for row in arrays)
        )
        paths.write_atomically(self.folder / f"{pack}.json", json.dumps(records))

    def _sizes(self) -> dict[str, int]:
        """Returns the size of each file that the folder holds now, by its name."""
        try:
            listed = list_folder(self.folder.fs, self.folder.path)
        except FileNotFoundError:
            return {}
        return {name: entry["size"] for name, entry in listed.items()}


@dataclasses.dataclass(frozen=True)
class Rows:
    """Stored arrays, looked up by keys that the caller chooses."""

    packs: Packs
    places: Mapping[Any, Place]

    def read(self, keys: Sequence[Hashable]) -> np.ndarray:
        """Returns the arrays with these keys, stacked along a new first axis."""
        folder, length = self.packs.folder, self.packs.row_bytes
        places = [self.places[key] for key in keys]
        parts = folder.fs.cat_ranges(
            [f"{folder.path}/{pack}.rows" for pack, _ in places],
            [row * length for _, row in places],
            [(row + 1) * length for _, row in places],
            on_error="raise",
        )
        return np.frombuffer(b"".join(parts), self.packs.dtype).reshape(
            len(keys), *self.packs.shape
        )


@dataclasses.dataclass(frozen=True)
class Column:
    """A sequence of stored rows that can be indexed like an array, and is read on demand."""

    rows: Rows
    keys: Sequence[Hashable]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        return self.rows.read([self.keys[position] for position in positions])

    @property
    def nbytes(self) -> int:
        return len(self) * self.rows.packs.row_bytes
