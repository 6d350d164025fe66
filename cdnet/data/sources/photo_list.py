"""Read a table of photos to answer for, whose other columns describe a trial."""

import collections
import dataclasses
import re
from collections.abc import Sequence

from upath import UPath

from cdnet.data.listing import NO_CLASS, Folder, Photo, composed
from cdnet.data.sources import annotations, inventory, photo_lookup, repeats
from cdnet.data.sources.columns import Columns, whole
from cdnet.runtime import tables
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError

SUFFIXES = inventory.TABLE_SUFFIXES

Group = tuple[str, ...]  # A row's values in the columns by which rows are summarised.


class _AnyColumns(Columns):
    """A table that needs only a column of photos."""

    needs_labels = False


@dataclasses.dataclass(frozen=True)
class PhotoList:
    """The rows of a manifest, in their order."""

    header: list[str]
    rows: list[Sequence[str]]
    photos: list[str]  # Each row's photo, by its path from the manifest's folder.
    by: list[str]  # The columns by which rows are summarised.
    groups: list[Group]


def read(path: UPath, by: Sequence[str] = ()) -> PhotoList:
    """Reads a manifest, finds its photos, and checks the columns in `by`."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        raise UserError(f"Only CSV tables are read: save {path} as CSV.")
    columns, folder = _AnyColumns(path, ""), Folder(path.parent)
    if "" in (images := columns.images()):
        where = columns.where(images.index(""))
        raise UserError(f"{where}: the image is empty. Fill it in, or delete the row.")
    named = [name for name in columns.header if name]
    if twice := [name for name, count in collections.Counter(named).items() if count > 1]:
        raise UserError(f"{path} has two columns named {some(twice)}. Rename one.")

    def photos() -> list[str]:
        found = repeats.drop(inventory.scan(folder))
        return found.without(annotations.MASKS, annotations.masks(found)).photos

    rows = [Photo(whole(image).replace("\\", "/"), NO_CLASS) for image in images]
    return PhotoList(
        columns.header,
        list(zip(*columns.cells, strict=True)),
        photo_lookup.locate(folder, path.name, rows, photos),
        list(by),
        list(zip(*(_values(columns, name) for name in by), strict=True)),
    )


def _values(columns: Columns, name: str) -> list[str]:
    """Returns a column by which to summarise, and refuses gaps and rival spellings."""
    if not any(cells := columns[name]):
        raise UserError(
            f"{columns.path} has no values in a column '{name}'. Its columns are "
            f"{some(columns.header, 20)}."
        )
    spellings: dict[str, str] = {}
    for row, cell in enumerate(cells):
        if not cell or (tables.is_missing(cell) and cell not in ("-", "+")):
            raise UserError(f"{columns.where(row)}: '{name}' has no value. Fill it in.")
        plain = re.sub(r"\s+|^0+(?=\d)", "", composed(whole(cell)).casefold())
        if (first := spellings.setdefault(plain, cell)) != cell:
            raise UserError(
                f"{columns.where(row)}: '{cell}' and '{first}' look like one {name}. Write them "
                "alike, or so that they clearly differ."
            )
    return cells
