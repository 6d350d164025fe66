"""`images/` beside `masks/`, at any depth, with files of the same names."""

import posixpath
import re
from collections.abc import Sequence

from cdnet.console import log, some
from cdnet.data.listing import NO_CLASS, SPLIT_NAMES, Folder, Listing, Photo, composed
from cdnet.data.sources import folders
from cdnet.errors import UserError

PLACE = re.compile(r"(?P<above>(?:.*/)?)(?P<kind>images|masks)/(?P<below>.+)", re.IGNORECASE)


def read(folder: Folder, names: Sequence[str]) -> Listing | None:
    matches = list(filter(None, map(PLACE.fullmatch, names)))
    if len({match["kind"].lower() for match in matches}) < 2:
        return None
    photos: dict[str, re.Match[str]] = {}
    masks: dict[str, re.Match[str]] = {}
    for match in matches:
        if folders.is_photo(folder, match[0]):
            stem = composed(match["above"] + posixpath.splitext(match["below"])[0]).casefold()
            found = photos if match["kind"].lower() == "images" else masks
            stem = stem.removesuffix("_mask") if found is masks else stem
            if found.setdefault(stem, match) is not match:
                raise UserError(
                    f"In {folder.root}, '{found[stem][0]}' and '{match[0]}' go by one name, so "
                    "photos and masks cannot be paired. Rename or remove one."
                )
    if masks and not photos.keys() & masks.keys():
        raise UserError(
            f"No mask in {folder.root} is named after a photo. images/1.jpg needs masks/1.png or "
            "masks/1_mask.png."
        )
    if spare := [match[0] for stem, match in masks.items() if stem not in photos]:
        log.warning("Masks with no photo, skipped: %s (%s).", f"{len(spare):,}", some(spare))

    places = {s: (m["above"] + m["below"]).split("/")[:-1] for s, m in photos.items()}
    nested = [[part for part in p if part.lower() not in SPLIT_NAMES] for p in places.values()]
    shared = len(posixpath.commonprefix(nested))
    labelled = all(len(parts) > shared for parts in nested)
    listed = [
        Photo(
            photos[stem][0],
            parts[shared] if labelled else NO_CLASS,
            next((SPLIT_NAMES[p.lower()] for p in places[stem] if p.lower() in SPLIT_NAMES), ""),
            mask=masks[stem][0] if stem in masks else "",
        )
        for stem, parts in zip(photos, nested, strict=True)
    ]
    if len({bool(photo.split) for photo in listed}) > 1:
        loose = [photo.name for photo in listed if not photo.split]
        raise UserError(
            f"{folder.root} has split folders, and photos outside them: {some(loose, 3)}. Move "
            "those, or rename their folder to train, val or test."
        )
    others = [
        name for name in names if not PLACE.fullmatch(name) and folders.is_photo(folder, name)
    ]
    held = {None, *(photo.split for photo in listed)}
    if lost := [
        name for name in others if {SPLIT_NAMES.get(p) for p in name.lower().split("/")} - held
    ]:
        raise UserError(
            f"{folder.root} has images/ beside masks/, and a split whose photos are in neither: "
            f"{some(lost, 3)}. Move them into an images/ of their own."
        )
    return Listing(folder, listed, others)
