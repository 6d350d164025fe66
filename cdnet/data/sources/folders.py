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
    names = [name for name in names if _is_photo(folder, name)]
    parents = {name: name.split("/")[:-1] for name in names}
    # Unpacking an archive often adds a folder around everything.
    while len(top := _at(0, parents)) == 1 and _at(1, parents) and not _splits(top):
        parents = {name: parts[1:] for name, parts in parents.items()}

    top, second = _at(0, parents), _at(1, parents)
    if _splits(top) and (others := top - _splits(top)):
        raise UserError(
            f"{folder.root} has the split folders {some(sorted(_splits(top)))} beside "
            f"{some(sorted(others))}. Move or rename those, so that all are splits or none is."
        )
    if _splits(top):
        order = [1, 0]  # split/class
    elif second and second == _splits(second):
        order = [0, 1]  # class/split
    else:
        order = [0]

    photos, ignored = [], []
    for name, parts in parents.items():
        if len(parts) < len(order):
            ignored.append(name)
        else:
            label, *split = (parts[level] for level in order)
            photos.append(Photo(name, label, SPLIT_NAMES[split[0].lower()] if split else ""))
    return Listing(folder, photos, ignored)


def _at(level: int, parents: dict[str, list[str]]) -> set[str]:
    return {parts[level] for parts in parents.values() if len(parts) > level}


def _splits(names: set[str]) -> set[str]:
    return {name for name in names if name.lower() in SPLIT_NAMES}


def _is_photo(folder: Folder, name: str) -> bool:
    if posixpath.splitext(name)[1].lower() in SUFFIXES:
        return True
    try:
        with folder.open(name) as file:
            return decode.is_photo(file)
    except OSError:
        return False
