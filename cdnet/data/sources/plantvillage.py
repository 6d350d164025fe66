"""PlantVillage: class folders, with the authors' map of which photos show the same leaf."""

import dataclasses
import posixpath
import re
from collections.abc import Sequence

from cdnet import paths
from cdnet.data.listing import Folder, Listing, Photo
from cdnet.data.sources import folders
from cdnet.errors import UserError

LEAF_MAPS = ("leaf-map.json", "leaf_grouping/leaf-map.json")


def read(folder: Folder, names: Sequence[str]) -> Listing | None:
    if not any("___" in name for name in names):
        return None
    # The grey and segmented folders beside `color` hold the same photos again.
    colour = [name for name in names if re.match(r"(.*/)?color/[^/]*___[^/]*/", name)]
    places = (folder.root, *list(folder.root.parents)[:2])
    maps = [place / name for place in places for name in LEAF_MAPS if (place / name).is_file()]
    maps += [folder.root / name for name in names if name.endswith("/leaf-map.json")]
    if not colour and not maps:
        return None
    listing = folders.read(folder, colour or names)
    leaves = paths.read_json(maps[0]) if maps else {}
    if not isinstance(leaves, dict):
        raise UserError(f"{maps[0]} is not PlantVillage's leaf map. Fetch it again, or remove it.")
    photos = [dataclasses.replace(p, group=_leaf(p, leaves)) for p in listing.photos]
    return dataclasses.replace(listing, photos=photos)


def plain_name(label: str) -> str:
    """TFDS has `Corn___Common_rust` for the authors' `Corn_(maize)___Common_rust_`."""
    return re.sub(r"_\([^)]*\)(?=___)", "", label).rstrip("_") if "___" in label else label


def _leaf(photo: Photo, leaves: dict[str, list[str]]) -> str:
    stem = posixpath.splitext(posixpath.basename(photo.name))[0]
    key = re.sub(r"\s*copy( \d+)?$", "", stem.rpartition("___")[2].lower()).strip()
    entries = leaves.get(key, [])
    if len(entries) > 1:  # Cameras reused their numbers across classes.
        entries = [entry for entry in entries if entry.startswith(f"{photo.label}:::")]
    return entries[0] if entries else ""
