"""Pair photos with the files that outline their regions, in LabelMe's, COCO's or YOLO's format."""

import collections
import json
import posixpath
import re

import yaml

from cdnet.data.listing import NO_CLASS, Folder, Listing, Photo, composed
from cdnet.data.masks import formats
from cdnet.data.sources import annotations, folders, photo_lookup, split_lists, vocabulary
from cdnet.data.sources.inventory import Inventory
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError

_YOLO_POLYGON = re.compile(r"^\s*\d+([ \t]+[\d.e-]+){6}", re.MULTILINE)


def read(inventory: Inventory, only: str = "") -> Listing | None:
    """Returns the photos that have outlines, or None if none has. `only` names one COCO file."""
    folder = inventory.folder
    json_files = [name for name in inventory.sizes if name.lower().endswith(".json")]
    labelme, coco = _by_format(folder, [only] if only else json_files)
    found = {
        "LabelMe": _by_stem(labelme, inventory),
        "COCO": _listed_in(coco, inventory),
        "YOLO": {} if only else _yolo(inventory),
    }
    if len(used := [name for name, masks in found.items() if masks]) > 1:
        raise UserError(
            f"{folder.root} holds outlines in the formats of {' and '.join(used)}. Keep one there, "
            "or give the path of one COCO file."
        )
    if not used:
        return None
    masks = found[used[0]]
    splits = _splits(masks, inventory, by_file=used == ["COCO"] and not only)
    photos = [Photo(name, NO_CLASS, splits[name], mask=mask) for name, mask in masks.items()]
    listing = Listing(folder, photos, f"outlines in {used[0]}'s format")
    return split_lists.apply(listing, inventory).skipping(
        {"Photos with no outlines": inventory.photos, "Outlines with no photo": labelme}
    )


def _by_format(folder: Folder, names: list[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Returns the LabelMe files, and the photos that each COCO file with outlines lists."""
    labelme, coco, forms = [], {}, set()
    for name in names:
        raw = folder.read(name)
        with formats.explaining(folder, name):
            if re.search(rb'"shapes"\s*:', raw):
                labelme.append(name)
                forms |= (
                    {b"polygon"} if b'"points"' in raw and b'"shape_type"' not in raw else set()
                )
                forms |= set(re.findall(rb'"shape_type"\s*:\s*"?(\w+)', raw))
            elif re.search(rb'"segmentation"\s*:\s*(\[\s*\[|\{)', raw):
                coco[name] = list(formats.coco(json.loads(formats.text(folder, name))))
    if forms == {b"rectangle"}:
        raise annotations.refusal(folder.root, f"{annotations.BOXES}, in LabelMe's format")
    return labelme, coco


def _yolo(inventory: Inventory) -> dict[str, str]:
    texts = [name for name in inventory.sizes if name.lower().endswith(".txt")]
    stems = {_stem(posixpath.basename(name)) for name in inventory.photos}
    named = [name for name in texts if _stem(posixpath.basename(name)) in stems]
    filled = [name for name in named if 0 < inventory.sizes[name] <= formats.MAX_BYTES]
    sample = filled[:: len(filled) // annotations.SAMPLE + 1]
    contents = (inventory.folder.read(name).decode("utf-8-sig", "replace") for name in sample)
    return _by_stem(named, inventory) if any(map(_YOLO_POLYGON.search, contents)) else {}


def _by_stem(names: list[str], inventory: Inventory) -> dict[str, str]:
    """Pairs each file with the photo of its name: beside it or under images/, if any is."""
    photos = collections.defaultdict(list)
    for photo in inventory.photos:
        for key in (f"/{_stem(photo)}", _stem(posixpath.basename(photo))):
            photos[key].append(photo)

    def in_place(name: str) -> list[str]:
        beside = f"/{_stem(name)}"
        return photos[beside] or photos["/images/".join(beside.rsplit("/labels/", 1))]

    pairs, are_in_place = dict[str, str](), any(map(in_place, names))
    for name in names:
        found = in_place(name) if are_in_place else photos[_stem(posixpath.basename(name))]
        if len(found) > 1:
            raise UserError(
                f"In {inventory.folder.root}, '{name}' could belong to {some(found, 3)}. Rename "
                "or remove all but one of those."
            )
        for photo in found:
            _pair(pairs, photo, name, inventory)
    return pairs


def _listed_in(coco: dict[str, list[str]], inventory: Inventory) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for name, paths in coco.items():
        rows = [Photo(path, NO_CLASS) for path in paths]
        for photo in photo_lookup.locate(inventory.folder, name, rows, lambda: inventory.photos):
            _pair(pairs, photo, name, inventory)
    return pairs


def _pair(pairs: dict[str, str], photo: str, mask: str, inventory: Inventory) -> None:
    if pairs.setdefault(photo, mask) != mask:
        raise UserError(
            f"In {inventory.folder.root}, both '{pairs[photo]}' and '{mask}' have outlines for "
            f"'{photo}'. Keep one of them there."
        )


def _splits(masks: dict[str, str], inventory: Inventory, by_file: bool) -> dict[str, str]:
    """Returns each photo's split, from its folder or else from the name of its COCO file."""
    of_folder, _ = folders.separate_splits({posixpath.dirname(name) for name in masks})
    splits = {name: of_folder[posixpath.dirname(name)] for name in masks}
    if by_file and len(set(masks.values())) > 1:
        for name, mask in masks.items():
            named = vocabulary.split_within(posixpath.basename(mask))
            splits[name] = named or splits[name]
    if not any(splits.values()):
        splits |= _splits_in_yaml(list(masks), inventory)
    folders.check_all_or_none_split(inventory.folder.root, splits)
    return splits


def _splits_in_yaml(photos: list[str], inventory: Inventory) -> dict[str, str]:
    """Returns the splits of the photos in the folders that YOLO's `data.yaml` names."""
    places = collections.defaultdict(list)
    for name in inventory.sizes:
        if "/" not in name and name.lower().endswith((".yaml", ".yml")):
            with formats.explaining(inventory.folder, name):
                content = yaml.load(formats.text(inventory.folder, name), yaml.BaseLoader)
                for split in ("train", "val", "test") if isinstance(content, dict) else ():
                    listed = content.get(split) or []
                    for place in [listed] if isinstance(listed, str) else listed:
                        places["/" + place.replace("\\", "/").strip("./")].append(split)

    def split_of(photo: str) -> str:
        folder = f"/{posixpath.dirname(photo)}"
        found = [at for at in places if at.endswith(folder) or f"{at}/" in f"{folder}/"]
        return places[max(found, key=len)][0] if found else ""

    splits = {photo: split_of(photo) for photo in photos}
    return splits if len(set(splits.values()) - {""}) > 1 else {}


def _stem(name: str) -> str:
    return composed(posixpath.splitext(name)[0]).casefold()
