"""Read a folder of photos beside one of masks, at any depth, with matching file names."""

import dataclasses
import posixpath
import re

from cdnet.data.listing import NO_CLASS, UNLABELLED, Listing, Photo, composed
from cdnet.data.sources import folders, split_lists
from cdnet.data.sources.hints import Hints
from cdnet.data.sources.inventory import Inventory
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError

# The folders' usual names, and then VOC's.
_PLACE = re.compile(
    r"(?P<above>(?:.*/)?)"
    r"(?:(?P<photos>images|JPEGImages)|(?P<masks>masks|SegmentationClass(?:PNG)?))/(?P<below>.+)",
    re.IGNORECASE,
)


def masks_among(inventory: Inventory) -> list[str]:
    """Returns the pictures that lie in a folder of masks beside one of photos."""
    places = list(filter(None, map(_PLACE.fullmatch, inventory.photos)))
    with_photos = {each["above"] for each in places if each["photos"]}
    return [each[0] for each in places if each["masks"] and each["above"] in with_photos]


def read(inventory: Inventory, hints: Hints) -> Listing | None:
    """Pairs each photo with its mask. The photos have classes if all lie in class folders."""
    root, (photos, masks) = inventory.folder.root, _by_stem(inventory)
    if not (photos and masks):
        return None
    if not photos.keys() & masks.keys():
        raise UserError(
            f"No mask in {root} is named after a photo. images/1.jpg needs masks/1.png or "
            "masks/1_mask.png."
        )
    splits, _ = folders.separate_splits({posixpath.dirname(name) for name in inventory.photos})
    split_of = {name: splits[posixpath.dirname(name)] for name in inventory.photos}
    given = {split_of[name] for name in photos.values()}
    folders.check_all_or_none_split(root, {name: split_of[name] for name in photos.values()})
    others = [name for name in inventory.photos if not _PLACE.fullmatch(name)]
    if lost := [name for name in others if split_of[name] not in ("", *given)]:
        raise UserError(
            f"{root} has images/ beside masks/, and a split whose photos are in neither: "
            f"{some(lost, 3)}. Move them into an images/ of their own."
        )
    labelled = folders.read(inventory.folder, photos.values(), hints)
    labels = {photo.name: photo.label for photo in labelled.photos}
    if len(labels) < len(photos) or len(set(labels.values())) < 2:
        labels = {}
    is_voc = all("segmentationclass" in name.lower() for name in masks.values())
    layout = "VOC's folders" if is_voc else "images/ beside masks/"
    listing = Listing(
        inventory.folder,
        [
            Photo(name, labels.get(name, NO_CLASS), split_of[name], mask=masks.get(stem, ""))
            for stem, name in photos.items()
        ],
        layout + (f", in {labelled.layout}" if labels else ""),
        skipped={
            "Masks with no photo": [name for stem, name in masks.items() if stem not in photos],
            UNLABELLED: others,
        },
        labelled_by="folders",
    )
    return _in_voc_splits(listing, inventory) if is_voc else listing


def _in_voc_splits(listing: Listing, inventory: Inventory) -> Listing:
    """Applies the lists in ImageSets/Segmentation. The list `trainval` repeats two others."""
    lists = [name for name in inventory.tables if "imagesets/segmentation/" in name.lower()]
    if {"train.txt", "val.txt"} <= set(map(posixpath.basename, lists)):
        lists = [name for name in lists if posixpath.basename(name) != "trainval.txt"]
    return split_lists.apply(
        listing, dataclasses.replace(inventory, tables=lists or inventory.tables)
    )


def _by_stem(inventory: Inventory) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the photos and the masks, each by the name that a pair shares."""
    matches = list(filter(None, map(_PLACE.fullmatch, inventory.photos)))
    photos: dict[str, str] = {}
    masks: dict[str, str] = {}
    for match in matches if len({bool(match["masks"]) for match in matches}) > 1 else ():
        stem = composed(match["above"] + posixpath.splitext(match["below"])[0]).casefold()
        found = photos if match["photos"] else masks
        stem = stem.removesuffix("_mask") if found is masks else stem
        if found.setdefault(stem, match[0]) != match[0]:
            raise UserError(
                f"In {inventory.folder.root}, '{found[stem]}' and '{match[0]}' share a name, so "
                "photos and masks cannot be paired. Rename or remove one."
            )
    return photos, masks
