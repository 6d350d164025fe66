"""List the labelled photos in a folder, a table or a TensorFlow data set.

One rule holds for every layout: each photo and table under the path is either used or listed as
skipped. Data that can be read in two plausible ways is refused, with a message that shows both.
"""

import collections
import dataclasses
import functools
import unicodedata
from collections.abc import Sequence

from upath import UPath

from cdnet.data.listing import NO_CLASS, UNLABELLED, Folder, Listing, composed, skipped_lines
from cdnet.data.masks import formats
from cdnet.data.sources import (
    annotations,
    class_names,
    folders,
    inventory,
    label_sets,
    label_tables,
    manifest,
    masked,
    outlined,
    pdr2018,
    plantvillage,
    reconcile,
    renaming,
    repeats,
    several,
    split_lists,
    tfds,
    vocabulary,
)
from cdnet.data.sources.class_levels import Ambiguous
from cdnet.data.sources.columns import NoLabelColumn, Unlearnable
from cdnet.data.sources.hints import Hints, how_to_set
from cdnet.data.sources.inventory import Inventory
from cdnet.runtime import paths
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError

# Each reader returns None for a layout that is not its own. The fallback is class folders.
LAYOUTS = (pdr2018.read, plantvillage.read, masked.read)
NO_HINTS = Hints()


def read(data: str | Sequence[str], hints: Hints = NO_HINTS) -> Listing:
    """Lists the photos of a set or of several, each a folder, a table or `tfds:NAME`."""
    places = several.as_places(data)
    names = several.set_names(places)
    listings = [_read_set(place, hints) for place in places]
    labelled_by, where = {listing.labelled_by for listing in listings}, " or ".join(places)
    if hints.levels and "folders" not in labelled_by:
        raise UserError(f"The class levels would not be used: {where} has no class folders.")
    if hints.label_column and "tables" not in labelled_by:
        raise UserError(f"The label column would not be used: no table in {where} has it.")
    if hints.rename:
        listings = renaming.apply(listings, hints.rename)
    _check_spelling({label for each in listings for p in each.photos for label in p.classes})
    for place, listing in zip(places, listings, strict=True):
        if len(listing.tables) != 1:  # One table's split column leaves nothing to guess.
            _check_splits_share_classes(listing, place)
    return several.join(dict(zip(names, listings, strict=True))) if len(places) > 1 else listings[0]


def _read_set(place: str, hints: Hints) -> Listing:
    """Lists the photos of one set, in the order of their names."""
    if place.startswith("tfds:"):
        listing = label_sets.apply(tfds.read(place.removeprefix("tfds:")), hints)
    elif not paths.exists(path := paths.as_path(place)):
        advice = """ Write several paths as '["a", "b"]'.""" if "," in place else ""
        raise UserError(f"There is nothing at {place}. Check the path of the data.{advice}")
    elif path.is_dir():
        listing = _read_folder(path, hints)
    else:
        is_table = path.suffix.lower() not in (".json", ".yaml", ".yml")
        listing = _read_table(path, hints) if is_table else _read_outlines(path)
    photos = sorted(photo.renamed(composed) for photo in listing.photos)
    listing = dataclasses.replace(listing, photos=photos)
    return dataclasses.replace(listing, lacks_leaf_map=plantvillage.lacks_leaf_map(listing))


def _read_table(path: UPath, hints: Hints) -> Listing:
    """Reads one table. Its folder is searched only for class names and incomplete photo paths."""
    folder = Folder(path.parent)

    def photos() -> list[str]:
        found = repeats.drop(inventory.scan(folder))
        return found.without(annotations.MASKS, annotations.masks(found)).photos

    listing = manifest.read(folder, path.name, hints, photos)
    listing = dataclasses.replace(listing, layout=f"{listing.layout} in '{path.name}'")
    listing = label_sets.apply(listing, hints)
    if not any(label.isdecimal() for photo in listing.photos for label in photo.classes):
        return listing
    beside = {file.name: file.stat().st_size for file in path.parent.iterdir() if file.is_file()}
    return class_names.apply(listing, folder, dict(sorted(beside.items())))


def _read_outlines(path: UPath) -> Listing:
    """Reads the photos of one COCO file, or those beside YOLO's `data.yaml`."""
    if path.suffix.lower() != ".json" and path.name not in formats.YOLO_NAMES:
        raise UserError(f"Rename {path} to data.yaml, under which name YOLO's settings are read.")
    is_nested = path.parent.name.lower() == "annotations"
    folder = Folder(path.parent.parent if is_nested else path.parent)
    name = f"{path.parent.name}/{path.name}" if is_nested else path.name
    only = name if path.suffix.lower() == ".json" else ""
    if not (listing := outlined.read(inventory.scan(folder), only)):
        raise UserError(f"{path} gives no photos with outlines. Give the data's folder, or a CSV.")
    return listing


def _read_folder(path: UPath, hints: Hints) -> Listing:
    """Reads a folder by both its subfolders and its tables, and reconciles the two."""
    everything = repeats.drop(inventory.scan(Folder(path)))
    files = everything.without(annotations.MASKS, annotations.masks(everything))
    if hints.levels:  # Setting the class levels means that the labels come from the folders.
        files = files.without("Tables, since the class levels are set", files.tables)
    by_folder, ambiguity = Listing(files.folder, []), None
    try:
        known = next(filter(None, (layout(everything, hints) for layout in LAYOUTS)), None)
        known = known or (None if hints.needs_classes else outlined.read(files))
        by_folder = known or split_lists.apply(
            folders.read(files.folder, files.photos, hints), files
        )
    except Ambiguous as error:
        ambiguity = error

    tables = label_tables.read(files, hints, reconcile.has_class_folders(by_folder))
    if tables.listing:
        listing = (
            tables.listing if hints.label_column else reconcile.choose(tables.listing, by_folder)
        )
    else:
        if hints.needs_classes and not (ambiguity or _is_labelled(by_folder)):
            by_folder = outlined.read(files) or by_folder
        listing = _check_annotations(by_folder, files, tables)
        if ambiguity:
            raise ambiguity
        _check_unread_tables(listing, tables)
    listing = class_names.apply(label_sets.apply(listing, hints), files.folder, files.sizes)
    for skipped in (tables.skipped, files.skipped, {UNLABELLED: files.photos}):
        listing = listing.skipping(skipped)
    if not listing.photos:
        advice = (
            f"{path} holds no labelled photos. Put them in one folder a class, such as healthy/ "
            "and rust/, or list them in a CSV with the columns image and label."
        )
        reasons = map(str, tables.reasons[:3])
        raise UserError("\n  ".join([advice, *reasons, *skipped_lines(listing.skipped)]))
    return listing


def _is_labelled(listing: Listing) -> bool:
    return reconcile.has_class_folders(listing) or any(photo.mask for photo in listing.photos)


def _check_annotations(listing: Listing, files: Inventory, tables: label_tables.Tables) -> Listing:
    """Refuses boxes, outlines and stray masks, unless the folders also give the photos classes."""
    is_labelled, has_masks = _is_labelled(listing), any(photo.mask for photo in listing.photos)
    refuse = functools.partial(annotations.refusal, files.folder.root)
    names_diseases = any(map(vocabulary.is_condition, {photo.label for photo in listing.photos}))
    for kind, names in annotations.find(files):
        is_yolo_layout = not names_diseases and any("/labels/" in name for name in names)
        if not is_labelled or (is_yolo_layout and not has_masks):
            raise refuse(kind)
        listing = listing.skipping({f"Files with {kind}": names})
    if not is_labelled:
        if masks := files.skipped[annotations.MASKS]:
            raise refuse(f"segmentation masks in an unknown layout, such as '{masks[0]}'")
        for reason in tables.reasons:
            if isinstance(reason, Unlearnable):
                raise reason
    return listing


def _check_unread_tables(listing: Listing, tables: label_tables.Tables) -> None:
    """Refuses folders of plots or crops beside a table that may hold their photos' diseases."""
    classes = sorted({photo.label for photo in listing.photos})
    reasons = [
        str(each) for each in tables.reasons if isinstance(each, NoLabelColumn | Unlearnable)
    ]
    if others := [
        name for name in tables.skipped[label_tables.NOT_CSV] if name not in listing.tables
    ]:
        reasons.append(f"Only CSV tables are read: save {some(others, 3)} as CSV.")
    are_not_diseases = all(vocabulary.is_place_or_date(c) or vocabulary.is_crop(c) for c in classes)
    if classes and reasons and are_not_diseases:
        raise UserError(
            f"The classes in {listing.files.identity} could be the folders {some(classes)}, or be "
            f"in a table.\n  For the folders, give {how_to_set('class_levels', '1')}.\n"
            f"  {reasons[0]}"
        )


def _check_spelling(labels: set[str]) -> None:
    """Refuses class names that differ only in case, spacing, leading zeros or a split's name."""
    spellings = collections.defaultdict(list)
    for label in sorted(labels):
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        if vocabulary.split_within(label):  # As in rust_train and rust_test.
            plain = " ".join(vocabulary.without_split(label))
        spellings[plain.lstrip("0") if plain.isdecimal() else plain].append(label)
    for same in spellings.values():
        if len(same) > 1:
            raise UserError(
                f"The classes {some(same)} look like one class spelt in several ways. Give "
                "them one name, or names that clearly differ, in the data or in a table for "
                f"{how_to_set('rename', 'FILE.csv')}; splits need folders of their own."
            )


def _check_splits_share_classes(listing: Listing, place: str) -> None:
    """Refuses a val or test split whose labels look like wrapper folders or placeholders."""
    labels: dict[str, list[str]] = collections.defaultdict(list)
    for photo in listing.photos:
        labels[photo.split].extend(photo.classes)
    known = set(labels["train"]) - {NO_CLASS}
    for split in ("val", "test"):
        classes = set(labels[split])
        if len(known) < 2 or not classes:
            continue
        if not (classes & known or any(map(vocabulary.is_condition, classes))):
            raise UserError(
                f"In {place}, the {split} photos have the classes {some(sorted(classes))}, and "
                f"train has none of them: {some(sorted(known))}. If these are labels, name them as "
                f"train does; if not, move the {split} photos or their table away."
            )
        if listing.tables and len(classes) == 1 and len(labels[split]) > max(len(known), 3):
            raise UserError(
                f"In {place}, every {split} photo has the label {some(sorted(classes))}, which may "
                "be a placeholder. If it is, move that table away; if not, put all rows in one "
                "table with a split column."
            )
