"""Read all the tables in a folder as one list of labelled photos."""

import dataclasses
import posixpath
import re
from collections.abc import Sequence

from cdnet.data.listing import NO_CLASS, UNLABELLED, Listing, Photo, Skipped, composed
from cdnet.data.sources import folders, manifest, vocabulary
from cdnet.data.sources.hints import Hints
from cdnet.data.sources.inventory import Inventory, has_photo_suffix
from cdnet.data.sources.table_text import MAX_BYTES, NotAManifest
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError

SUBMISSIONS = "Sample submissions"
NOT_LABELS = "Tables that give no labels"
NOT_CSV = "Tables and lists that are not CSV"


@dataclasses.dataclass(frozen=True)
class Tables:
    """The result of reading a folder's tables."""

    listing: Listing | None  # It is None if no table gives labels.
    skipped: Skipped
    reasons: list[NotAManifest]  # The reason for each CSV that gives no labels.


def read(inventory: Inventory, hints: Hints, class_folders: bool) -> Tables:
    """Reads every table of labels in the folder, and joins them."""
    listings, reasons, present = [], {}, set(map(composed, inventory.photos))
    skipped: Skipped = {SUBMISSIONS: [], NOT_LABELS: [], NOT_CSV: []}
    splits = _table_splits(inventory.tables)
    for name in inventory.tables:
        if "submission" in posixpath.basename(name).lower():
            skipped[SUBMISSIONS].append(name)
        elif not name.lower().endswith((".csv", ".tsv")):
            skipped[NOT_CSV].append(name)
        else:
            try:
                listing = manifest.read(
                    inventory.folder,
                    name,
                    hints,
                    lambda: inventory.photos,
                    splits[name],
                    class_folders,
                )
                listings.append(_require_a_photo(listing, present))
            except NotAManifest as error:
                skipped[NOT_LABELS].append(name)
                reasons[name] = error
    if not listings:
        return Tables(None, skipped, list(reasons.values()))
    if any(listing.is_multi_label for listing in listings):
        if hints.multi_label is None and inventory.tables[1:]:  # Zeros must mean the same in each.
            return read(inventory, dataclasses.replace(hints, multi_label=True), class_folders)
        _check_same_columns(listings)
    listing = _joined(listings).skipping({UNLABELLED: inventory.photos})
    for name, reason in reasons.items():  # Going on without such a table would lose a whole split.
        if splits[name] and _mentions_a_class(inventory, name, listing):
            raise reason
    return Tables(listing, skipped, list(reasons.values()))


def _check_same_columns(listings: Sequence[Listing]) -> None:
    """Refuses a table that lacks the column of a label, which its photos may or may not have."""
    every = frozenset().union(*(listing.class_columns for listing in listings))
    for listing in listings:
        if listing.class_columns and (lacking := sorted(every - listing.class_columns)):
            raise UserError(
                f"In {listing.files.identity}, '{listing.tables[0]}' has no column for "
                f"{some(lacking)}, as another table does. Give all tables the same columns."
            )


def _table_splits(names: Sequence[str]) -> dict[str, str]:
    """Returns each table's split: the one that its name mentions, or else that of its folder.

    If there is only one table, a name such as `field_test_2026.csv` does not count.
    """
    of_folder, _ = folders.separate_splits({posixpath.dirname(name) for name in names})
    split_of = vocabulary.split_within if len(names) > 1 else vocabulary.split_named
    return {
        name: split_of(posixpath.splitext(posixpath.basename(name))[0])
        or of_folder[posixpath.dirname(name)]
        for name in names
    }


def _require_a_photo(listing: Listing, present: set[str]) -> Listing:
    """Returns the listing, or raises `NotAManifest` if none of its photos is in the folder."""
    names = [photo.name for photo in listing.photos]
    if not any(composed(name) in present or name.startswith(("/", "../")) for name in names):
        raise NotAManifest(f"'{listing.tables[0]}' lists no photo that is there: {some(names, 3)}.")
    return listing


def _mentions_a_class(inventory: Inventory, table: str, listing: Listing) -> bool:
    """Returns whether a table that could not be read has photos, and cells that are classes."""
    if inventory.sizes[table] > MAX_BYTES:
        return False
    text = inventory.folder.read(table).decode("utf-8-sig", "replace").replace("\0", "")
    lines = [[cell.strip(' "') for cell in re.split("[,;\t]", line)] for line in text.splitlines()]
    classes = {photo.label for photo in listing.photos}
    # A summary, such as the count of each class, has no more rows than there are classes.
    lists_photos = len(lines) > len(classes) + 1 or any(
        map(has_photo_suffix, lines[-1] if lines else ())
    )
    is_numbered = all(label.isdecimal() for label in classes)
    cells = {line[-1] for line in lines[1:] if line[1:]} if is_numbered else set().union(*lines)
    return lists_photos and bool(cells and cells <= classes if is_numbered else cells & classes)


def _joined(listings: Sequence[Listing]) -> Listing:
    """Merges the tables' listings. Refuses tables that contradict one another."""
    first, tables = listings[0], [listing.tables[0] for listing in listings]
    photos: dict[str, tuple[str, Photo]] = {}
    for table, listing in zip(tables, listings, strict=True):
        for photo in listing.photos:
            earlier_table, earlier = photos.get(photo.name, (table, photo))
            if not (both := merged(earlier, photo)):
                raise UserError(
                    f"In {first.files.identity}, '{earlier_table}' and '{table}' both list "
                    f"'{photo.name}', with another label, split or group. Correct one of them, or "
                    "give the path of the one to use."
                )
            photos[photo.name] = earlier_table, both
    unsplit = [table for table, photo in photos.values() if not photo.split]
    if 0 < len(unsplit) < len(photos):
        raise UserError(
            f"In {first.files.identity}, some tables give a split and '{unsplit[0]}' does not, so "
            "its photos could be for training or no part of the data. Put train, val or test in "
            "its name, move it away, or give the path of the one table to use."
        )
    listed = [photo for _, photo in photos.values()]
    layouts = " and ".join(dict.fromkeys(listing.layout for listing in listings))
    result = Listing(
        first.files,
        _with_folder_splits(listed) if unsplit else listed,
        f"{layouts} in {some(tables)}",
        tuple(tables),
        labelled_by="tables",
        unlabelled_rows=tuple(row for listing in listings for row in listing.unlabelled_rows),
    )
    for listing in listings:
        result = result.skipping(listing.skipped)
    return result


def merged(first: Photo, second: Photo) -> Photo | None:
    """Returns the photo with what either row says of it, or None if they disagree."""
    fields = {}
    for key, value in vars(first).items():
        if len(stated := {value, getattr(second, key)} - {"", NO_CLASS, ()}) > 1:
            return None
        fields[key] = stated.pop() if stated else value
    return Photo(**fields)


def _with_folder_splits(photos: list[Photo]) -> list[Photo]:
    """Returns the photos with the splits of their folders, if every folder has one."""
    splits, _ = folders.separate_splits({posixpath.dirname(photo.name) for photo in photos})
    if not all(splits.values()):
        return photos
    return [dataclasses.replace(p, split=splits[posixpath.dirname(p.name)]) for p in photos]
