"""Give classes other names, or leave them out, as a table with the columns from and to says."""

import dataclasses
from collections.abc import Sequence

from cdnet.data.listing import NO_CLASS, NO_LABELS, SEPARATOR, Listing, composed
from cdnet.data.sources.table_text import Table
from cdnet.runtime import paths, tables
from cdnet.runtime.console import log, some
from cdnet.runtime.errors import UserError

LEAVE_OUT = "(leave out)"  # In place of a new name, this drops the class.
LEFT_OUT = "Photos of classes that the table of new names leaves out"
COLUMNS = ("from", "to")


def apply(listings: Sequence[Listing], place: str) -> list[Listing]:
    """Returns the listings with each label renamed once. Other labels keep their names."""
    names = _read(place)
    labels = {_spaced(name) for each in listings for p in each.photos for name in p.classes}
    if not labels & names.keys():
        raise UserError(
            f"{place} would not be used: its column from has {some(sorted(names))}, and the data's "
            f"classes are {some(sorted(labels))}."
        )
    if absent := sorted(names.keys() - labels):
        log.warning("%s names classes that the data lacks: %s", place, some(absent, 20))
    return [_renamed(listing, names, place) for listing in listings]


def _spaced(name: str) -> str:
    """Replaces no-break spaces, which come with text that is pasted from a page."""
    return name.replace("\N{NO-BREAK SPACE}", " ")


def _renamed(listing: Listing, names: dict[str, str], place: str) -> Listing:
    renamed = [p.renamed(lambda label: names.get(_spaced(label), label)) for p in listing.photos]
    photos = [
        photo.with_labels(set(photo.labels) - {LEAVE_OUT}) if photo.labels else photo
        for photo in renamed
        if photo.classes != (LEAVE_OUT,)
    ]
    if lost := sorted({photo.split for photo in renamed} - {photo.split for photo in photos}):
        part = f"the {lost[0]} split of " if lost[0] else ""
        raise UserError(f"{place} leaves no photo in {part}{listing.files.identity}.")
    is_changed = renamed != listing.photos
    layout = listing.layout + f", renamed by '{paths.as_path(place).name}'" * is_changed
    left_out = {LEFT_OUT: [photo.name for photo in renamed]}
    return dataclasses.replace(listing, photos=photos, layout=layout).skipping(left_out)


def _read(place: str) -> dict[str, str]:
    """Returns the new name of each class in the table."""
    if not paths.exists(path := paths.as_path(place)) or path.is_dir():
        raise UserError(f"There is no file at {place}. Check the path of the table of new names.")
    table = Table(path, [lambda cells: set(COLUMNS) <= set(map(str.lower, cells))], "from and to")
    header = [name.lower() for name in table.header]
    if any(header.count(column) > 1 for column in COLUMNS):
        raise UserError(f"{place} must have one column from and one column to.")
    names: dict[str, str] = {}
    for line, cells in table.rows():
        old, new = (_spaced(composed(cells[header.index(column)])) for column in COLUMNS)
        new = LEAVE_OUT if new.lower() == LEAVE_OUT else new
        if not old or tables.is_missing(new):
            raise UserError(
                f"{place}, line {line}: a name is missing. To keep a class as it is, delete its "
                f"row; to drop it, write {LEAVE_OUT} as its new name."
            )
        if SEPARATOR in new or {old, new} & {NO_CLASS, NO_LABELS}:
            raise UserError(f"{place}, line {line}: each side must be the name of one class.")
        if names.setdefault(old, new) != new:
            raise UserError(
                f"{place}, line {line}: {old!r} becomes {new!r} here, and {names[old]!r} above."
            )
    if not names:
        raise UserError(f"{place} has no rows under its header.")
    return names
