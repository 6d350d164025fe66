"""Find the groups of files that are copies of one photo, and cache them."""

import collections
import hashlib
import itertools
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import scipy

from cdnet.data.listing import Files
from cdnet.data.photos import decode
from cdnet.data.photos.cache import PhotoCache, folder_name
from cdnet.data.photos.packs import Rows
from cdnet.data.quality.copies import alignment, candidates, signatures, sketches
from cdnet.runtime import paths
from cdnet.runtime.console import Progress
from cdnet.runtime.hosts import Hosts

if TYPE_CHECKING:  # SciPy imports a part on its first use, so prediction does not wait for it.
    from scipy.cluster.hierarchy import DisjointSet

# This is part of the cache key. Raise it whenever the search may give different groups.
VERSION = 1
MAX_FAILURES = 4  # A photo's candidates are aligned, likeliest first, until this many were wrong.
BLOCK = 512

Groups = list[list[str]]


def find(files: Files, photos: PhotoCache, names: Sequence[str], hosts: Hosts) -> Groups:
    """Returns the groups of two or more copies among these photos.

    All hosts describe the photos. The lead compares them, and keeps the result in its cache.
    """
    place = folder_name(files, names)
    folder = paths.cache_folder() / "copies" / f"{place}-v{decode.VERSION}.{VERSION}"
    listed = json.dumps([(name, photos.digest(name)) for name in names])
    checksum = hashlib.sha256(listed.encode()).hexdigest()[:16]
    hosts.check_agree("the data", f"{len(names):,} readable photos with the checksum {checksum}")
    # The result is stored beside the folder, since a writer deletes all but packs inside it.
    result = folder.with_name(f"{folder.name}-{checksum}")
    if not hosts.from_lead(result.exists):
        joined, distinct = _join_identical(photos, names)
        rows = signatures.build(folder, files, photos, distinct, hosts)
        if hosts.index == 0:
            paths.write_atomically(result, json.dumps(_compare(joined, distinct, rows)))
    return hosts.from_lead(lambda: paths.read_json(result))


def _compare(joined: "DisjointSet", distinct: Sequence[str], rows: Rows) -> Groups:
    """Merges the groups of the distinct files that are copies, and returns all groups."""
    for positions in sketches.similar_pairs(_column(rows, distinct, "sketch")):
        pair = [distinct[position] for position in positions]
        if not (joined.connected(*pair) or alignment.share_only_a_background(*rows.read(pair))):
            joined.merge(*pair)
    pairs = itertools.chain(
        candidates.by_keypoints(_column(rows, distinct, "keypoints")), candidates.by_name(distinct)
    )
    _join_aligned(joined, rows, [(distinct[first], distinct[second]) for first, second in pairs])
    return _groups(joined)


def find_as_in_format_1(photos: PhotoCache, names: Sequence[str]) -> Groups:
    """Returns the groups by which a run of format 1 was split. Such runs have no `split.csv`."""
    joined, distinct = _join_identical(photos, names)
    sketched = np.stack([sketches.sketch(photos.unpadded(name)) for name in distinct])
    for first, second in sketches.similar_pairs(sketched):
        joined.merge(distinct[first], distinct[second])
    return _groups(joined)


def _join_identical(photos: PhotoCache, names: Sequence[str]) -> tuple["DisjointSet", list[str]]:
    """Groups the files with identical bytes. Returns the groups and one name from each.

    The names are in the order of their digests, so that renaming files does not change the result.
    """
    joined, first = scipy.cluster.hierarchy.DisjointSet(names), dict[str, str]()
    for name in names:
        joined.merge(first.setdefault(photos.digest(name), name), name)
    return joined, [first[digest] for digest in sorted(first)]


def _join_aligned(joined: "DisjointSet", rows: Rows, pairs: Sequence[tuple[str, str]]) -> None:
    """Merges the groups of each candidate pair that alignment shows to be copies."""
    failures: collections.Counter[str] = collections.Counter()
    with Progress("Comparing photos", len(pairs), "pairs") as progress:
        for pair in pairs:
            progress.update()
            if joined.connected(*pair) or min(failures[name] for name in pair) >= MAX_FAILURES:
                continue
            if alignment.are_copies(*rows.read(pair)):
                joined.merge(*pair)
            else:
                failures.update(pair)


def _column(rows: Rows, names: Sequence[str], field: str) -> np.ndarray:
    """Returns one field of these photos' signatures, which are read in blocks to save memory."""
    column = np.empty(len(names), signatures.SIGNATURE[field])
    for start in range(0, len(names), BLOCK):
        column[start : start + BLOCK] = rows.read(names[start : start + BLOCK])[field]
    return column


def _groups(joined: "DisjointSet") -> Groups:
    return sorted(sorted(group) for group in joined.subsets() if len(group) > 1)
