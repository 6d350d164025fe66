"""List a folder's photos and tables, and skip the files that are never data."""

import contextlib
import dataclasses
import os
import posixpath
import re
from collections.abc import Iterator

from cdnet.data.listing import Folder, Skipped
from cdnet.data.photos import decode
from cdnet.data.sources import vocabulary
from cdnet.runtime import outputs, paths
from cdnet.runtime.retries import retry

# A file with one of these endings that does not decode is reported; any other is just not a photo.
PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".heic", ".heif", ".avif"),
)
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".jsonl")
# Names that start with a dot are ignored too.
SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
# These three are reasons for skipping a file.
OWN = "cdnet's own pictures, runs and results"
BROKEN = "Links that lead nowhere"
LINKS = "Links to a folder that is above them or is read anyway"

# This matches the pictures that cdnet writes to explain its predictions, and a web page's icons.
_PICTURE = re.compile(r".+\.(heat\.jpg|panels\.jpg|overlay\.jpg|\w+\.mask\.png|cdnet-icon\.png)")


@dataclasses.dataclass(frozen=True)
class Inventory:
    """The files under a folder, sorted by their relative paths."""

    folder: Folder
    sizes: dict[str, int]  # The size of every file, in bytes.
    photos: list[str]
    tables: list[str]
    skipped: Skipped

    def without(self, kind: str, names: list[str]) -> "Inventory":
        """Returns the inventory with these files skipped."""
        gone = set(names)
        return Inventory(
            self.folder,
            {name: size for name, size in self.sizes.items() if name not in gone},
            [name for name in self.photos if name not in gone],
            [name for name in self.tables if name not in gone],
            self.skipped | {kind: self.skipped.get(kind, []) + names},
        )


def scan(folder: Folder) -> Inventory:
    """Lists a folder at every depth, following links."""
    skipped: Skipped = {OWN: [], LINKS: [], BROKEN: []}
    sizes = dict(sorted(_walk(folder, "", (), skipped)))
    photos = [name for name in sizes if _is_photo(folder, name)]
    tables = [name for name in sizes if _is_table(name)]
    inventory = Inventory(folder, sizes, photos, tables, skipped)
    return inventory.without(OWN, list(filter(_PICTURE.fullmatch, photos)))


def has_photo_suffix(name: str) -> bool:
    return name.lower().endswith(PHOTO_SUFFIXES)


def _walk(
    folder: Folder, place: str, above: tuple[str, ...], skipped: Skipped
) -> Iterator[tuple[str, int]]:
    """Yields each file's name and size. `above` holds the real paths of the parent folders."""
    fs, path = folder.root.fs, posixpath.join(folder.root.path, place)
    real = os.path.realpath(path) if paths.is_local(folder.root) else path
    listed = retry(lambda: fs.ls(path, detail=True), folder.root / place)
    entries = {entry["name"].removeprefix(path).strip("/"): entry for entry in listed}
    own = outputs.results_among(folder.root / place, entries, whole_runs=bool(place))
    own |= outputs.audit_among(folder.root / place, entries)
    if outputs.RECEIPTS in entries and (exhibits := outputs.written_to(folder.root / place)):
        own |= entries.keys() & {*exhibits, outputs.RECEIPTS}
    if place and (own == entries.keys() != set() or real == paths.cache_folder().path):
        skipped[OWN].append(place)
        return
    for name, entry in sorted(entries.items()):
        if not name or name.startswith(".") or name.lower() in SYSTEM_FILES:
            continue
        if name in own:
            skipped[OWN].append(place + name)
        elif entry.get("islink") and not (has_photo_suffix(name) or os.path.exists(entry["name"])):
            skipped[BROKEN].append(place + name)
        elif entry["type"] != "directory" and not (entry.get("islink") and fs.isdir(entry["name"])):
            yield place + name, entry["size"]
        elif entry.get("islink") and _leads_back(os.path.realpath(entry["name"]), (*above, real)):
            skipped[LINKS].append(place + name)
        else:
            yield from _walk(folder, f"{place}{name}/", (*above, real), skipped)


def _leads_back(real: str, above: tuple[str, ...]) -> bool:
    """Returns whether a link leads to a folder above it, or to a visible part of the data."""
    is_inside = real.startswith(above[0] + "/") and "/." not in real.removeprefix(above[0])
    return is_inside or any(os.path.commonpath([real, each]) == real for each in above)


def _is_photo(folder: Folder, name: str) -> bool:
    if has_photo_suffix(name):
        return True
    if not name.lower().endswith((*TABLE_SUFFIXES, ".txt", ".xml", ".json")):
        # Only permanent errors are OSErrors here. Transient ones raise ReadFailed.
        with contextlib.suppress(OSError), folder.open(name) as file:
            return decode.is_photo(file)
    return False


def _is_table(name: str) -> bool:
    """Returns whether a file is a table, or a list such as `train.txt`."""
    stem, suffix = posixpath.splitext(posixpath.basename(name).lower())
    is_list = suffix in (".txt", ".json") and not re.search(r"\d", stem)
    has_table_name = vocabulary.split_within(stem) or stem in ("labels", "annotations", "metadata")
    return suffix in TABLE_SUFFIXES or (is_list and bool(has_table_name))
