"""Fill a folder of packs, with each row computed once by one of the hosts.

Each host computes its share of the rows that no host has, and writes them to its cache. If the
hosts share that cache, they are then done. Otherwise they send each other the rows that they lack.
"""

import abc
import base64
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from cdnet.data.photos.packs import Packs, Place, Rows
from cdnet.runtime import threads
from cdnet.runtime.console import Progress
from cdnet.runtime.hosts import Hosts

Row = tuple[np.ndarray, Any]  # An array and its JSON record.


class Stored(NamedTuple):
    """A row in the cache."""

    record: Any
    place: Place


class Work(abc.ABC):
    """How to compute a row for each item. By default, the item itself is the row's record."""

    title: str  # The progress bar shows it.

    @abc.abstractmethod
    def compute(self, items: Sequence[str]) -> Iterator[Row | None]:
        """Yields each item's row, or None if it can have none."""

    def item_of(self, record: Any) -> str | None:
        """Returns the item that a stored row is for, or None if the row is out of date."""
        return record

    def adopt(self, row: Row) -> Row | None:
        """Returns another host's row as this host is to store it, or None to refuse it."""
        return row


def fill(packs: Packs, items: Sequence[str], work: Work, hosts: Hosts) -> dict[str, Stored]:
    """Stores a row for each item that lacks one. Every host must give the same items."""
    checksum = zlib.crc32(ascii(items).encode())
    hosts.check_agree("the data", f"{len(items):,} inputs with the checksum {checksum:08x}")
    filling = _Filling(packs, items, work, hosts)
    if not (held := filling.held_by_hosts()).all():
        share = list(itertools.compress(items, ~held.any(0)))[hosts.index :: hosts.count]
        filling.compute(share)
        hosts.wait()
        filling.exchange()
        # What is left is rare: rows that were refused, and photos that another host could not read.
        filling.compute(sorted(set(items) - set(share)))
    return {item: filling.stored[item] for item in items if item in filling.stored}


class _Filling:
    """One host's part in `fill`.

    A host never holds a lock while it waits for another, since two jobs could then deadlock.
    """

    def __init__(self, packs: Packs, items: Sequence[str], work: Work, hosts: Hosts):
        self.packs, self.items, self.work, self.hosts = packs, items, work, hosts
        self.stored: dict[str, Stored] = {}
        self.seen: set[str] = set()  # The ids of the packs that are in `stored`.

    def refresh(self) -> None:
        """Takes note of the packs that have appeared since the last call."""
        for record, place in self.packs.records(skip=frozenset(self.seen)):
            self.seen.add(place[0])
            if (item := self.work.item_of(record)) is not None:
                self.stored.setdefault(item, Stored(record, place))

    def held_by_hosts(self) -> Bool[np.ndarray, "host item"]:
        """Returns which items each host has in its cache."""
        self.refresh()
        bits = np.packbits(np.array([item in self.stored for item in self.items], bool))
        gathered = map(base64.b64decode, self.hosts.gather(base64.b64encode(bits.data).decode()))
        packed = np.stack([np.frombuffer(each, np.uint8) for each in gathered])
        return np.unpackbits(packed, axis=1, count=len(self.items)).astype(bool)

    def compute(self, items: Sequence[str]) -> None:
        """Computes and stores those of these items that the cache lacks."""
        if not self._lacking(items):
            return
        with self.packs.writing(self.hosts.index):
            self.refresh()  # Another run may have held the lock, and done the work.
            if items := self._lacking(items):
                with Progress(self.work.title, len(items)) as progress:
                    rows = filter(None, progress.counting(self.work.compute(items)))
                    for pack in itertools.batched(rows, self.packs.capacity):
                        self.packs.add(*zip(*pack, strict=True))
        self.refresh()

    def exchange(self) -> None:
        """Sends each row that only some hosts have to the others, about one pack at a time."""
        held = self.held_by_hosts()
        queues: list[list[str]] = [[] for _ in held]  # What each host is to send.
        for number in np.flatnonzero(held.any(0) & ~held.all(0)).tolist():
            holders = np.flatnonzero(held[:, number])
            queues[holders[number % len(holders)]].append(self.items[number])
        if not (longest := max(map(len, queues))):
            return
        step = min(longest, max(self.packs.capacity // self.hosts.count, 1))
        with Progress("Copying between hosts", sum(map(len, queues))) as progress:
            for start in range(0, longest, step):
                parts = [queue[start : start + step] for queue in queues]
                self._store(self._gather_rows(parts, step))
                progress.update(sum(map(len, parts)))

    def _gather_rows(self, parts: list[list[str]], most: int) -> dict[str, Row]:
        """Sends this host's part of the items, and returns all parts' rows as bytes."""
        sent = np.zeros((most, self.packs.row_bytes), np.uint8)
        if own := parts[self.hosts.index]:
            arrays = Rows(self.packs, {item: self.stored[item].place for item in own}).read(own)
            sent[: len(own)] = arrays.reshape(len(own), -1).view(np.uint8)
        records = self.hosts.gather([self.stored[item].record for item in own])
        received = self.hosts.gather_arrays(sent)
        return {
            item: (received[host, row], records[host][row])
            for host, part in enumerate(parts)
            for row, item in enumerate(part)
        }

    def _store(self, rows: dict[str, Row]) -> None:
        """Stores those of other hosts' rows that the cache lacks."""
        if not self._lacking(rows):
            return
        # Hosts on one machine get the same rows. They take one lock, so only the first writes them.
        with self.packs.writing():
            self.refresh()
            offered = (rows[item] for item in self._lacking(rows))
            if adopted := list(filter(None, threads.map_requests(self.work.adopt, offered))):
                self.packs.add(*zip(*adopted, strict=True))
        self.refresh()

    def _lacking(self, items: Iterable[str]) -> list[str]:
        return [item for item in items if item not in self.stored]
