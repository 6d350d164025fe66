"""Choose which copies of a photo to drop, and list the photos as manifests that training reads."""

import dataclasses
import math
import posixpath
from collections.abc import Collection

import pathvalidate

from cdnet.data import splits
from cdnet.data.dataset import Dataset
from cdnet.data.listing import Files, Folder, Photo
from cdnet.data.sources.several import JoinedFiles
from cdnet.runtime import paths, tables

OPTIONAL_COLUMNS = ("split", "group", "severity", "mask")
# A copy is kept in the first of these that has one. So the data's own test set stays whole.
SPLIT_ORDER = ("test", "val", "train", "")


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The readable photos of one set, as the rows of a table."""

    source: str  # The name of its set, if there are several.
    folder: Folder
    columns: list[str]
    rows: dict[str, list[str]]  # By the photo's name.

    @property
    def ending(self) -> str:
        return ending(self.source)

    @property
    def is_portable(self) -> bool:
        """Whether its paths are absolute. Otherwise, it has to lie in the photos' bucket folder."""
        return paths.is_local(self.folder.root)

    def text(self, dropped: Collection[str]) -> str:
        """Returns the table as CSV, without these photos."""
        kept = [row for name, row in self.rows.items() if name not in dropped]
        return tables.text([self.columns, *kept])


def surplus(data: Dataset) -> set[str]:
    """Returns the photos to drop: all copies but one, or all of them if their labels differ."""
    by_name, dropped = {photo.name: photo for photo in data.photos}, set[str]()

    def preference(name: str) -> tuple[object, ...]:
        photo, pixels = by_name[name], math.prod(data.cache.shapes[name])
        return (
            SPLIT_ORDER.index(photo.split),
            not photo.mask,
            not photo.severity,
            -pixels,
            len(name),
        )

    for group in data.findings.duplicates:
        agree = len({by_name[name].label for name in group}) == 1
        dropped.update(sorted(group, key=preference)[1:] if agree else group)
    return dropped


def _folders(files: Files) -> dict[str, Folder]:
    """Returns the folder of each set whose photos are files, by the set's name."""
    sets = files.sets if isinstance(files, JoinedFiles) else {"": files}
    return {source: each for source, each in sets.items() if isinstance(each, Folder)}


def ending(source: str) -> str:
    """Returns the end of the name of a set's manifest."""
    return pathvalidate.sanitize_filename(f"-{source}.csv", "_") if source else ".csv"


def manifests(data: Dataset) -> list[Manifest]:
    """Returns a manifest for each set, so that each keeps its own splits and figures."""
    # Copies share one group, so that the one that is kept stays with the others' fellows.
    joined = splits.inseparable(data.photos, data.findings.duplicates)
    named = [(min((p.group for p in each if p.group), default=""), each) for each in joined]
    grouped = sorted(dataclasses.replace(p, group=name) for name, each in named for p in each)
    made = []
    for source, folder in _folders(data.files).items():
        photos = [photo for photo in grouped if photo.source == source]
        used = [column for column in OPTIONAL_COLUMNS if any(vars(p)[column] for p in photos)]
        columns = ["image", "label", *used]
        rows = {p.name: [_cells(p, folder)[column] for column in columns] for p in photos}
        made.append(Manifest(source, folder, columns, rows))
    return made


def _cells(photo: Photo, folder: Folder) -> dict[str, str]:
    def path(name: str) -> str:
        own = name.removeprefix(f"{photo.source}/") if photo.source else name
        return posixpath.normpath(folder.path(own)) if own and paths.is_local(folder.root) else own

    return vars(photo) | {"image": path(photo.name), "mask": path(photo.mask)}
