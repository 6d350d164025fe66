"""One folder a class, with or without train, val and test folders."""

import posixpath
from collections.abc import Sequence

from cdnet.console import some
from cdnet.data import decode
from cdnet.data.listing import SPLIT_NAMES, Folder, Listing, Photo
from cdnet.errors import UserError

# A file with one of these endings that does not decode is reported; any other is just not a photo.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".heic", ".heif", ".avif"),
)


def read(folder: Folder, names: Sequence[str]) -> Listing:
    names = [name for name in names if is_photo(folder, name)]
    parents = {name: name.split("/")[:-1] for name in names}
    # Unpacking an archive often adds a folder around everything.
    while len(top := _at(0, parents)) == 1 and _at(1, parents) and not _splits(top):
        parents = {name: parts[1:] for name, parts in parents.items()}

    order = _label_and_split_levels(folder, parents)
    photos, ignored = [], []
    for name, parts in parents.items():
        if len(parts) < len(order):
            ignored.append(name)
        else:
            label, *split = (parts[level] for level in order)
            photos.append(Photo(name, label, SPLIT_NAMES[split[0].lower()] if split else ""))
    return Listing(folder, photos, ignored)


def _label_and_split_levels(folder: Folder, parents: dict[str, list[str]]) -> list[int]:
    top, second = _at(0, parents), _at(1, parents)
    for level, names in enumerate((top, second)):
        if splits := _splits(names):
            if splits != names:
                raise UserError(
                    f"{folder.root} has the split folders {some(sorted(splits))} beside "
                    f"{some(sorted(names - splits))}. Move or rename those, so that all are splits "
                    "or none is."
                )
            return [1 - level, level]
    inside = [
        {parts[1] for parts in parents.values() if parts[:1] == [name] and parts[1:]}
        for name in top
    ]
    if len(top) > 1 and len(shared := set.intersection(*inside)) > 1:
        raise UserError(
            f"In {folder.root}, {some(sorted(top))} each hold {some(sorted(shared))}, so either "
            "could be the classes. Name split folders train, val and test; or put the photos "
            "straight in their class folders; or list them in a CSV."
        )
    return [0]


def _at(level: int, parents: dict[str, list[str]]) -> set[str]:
    return {parts[level] for parts in parents.values() if len(parts) > level}


def _splits(names: set[str]) -> set[str]:
    return {name for name in names if name.lower() in SPLIT_NAMES}


def is_photo(folder: Folder, name: str) -> bool:
    if posixpath.splitext(name)[1].lower() in SUFFIXES:
        return True
    try:
        with folder.open(name) as file:
            return decode.is_photo(file)
    except OSError:
        return False
