"""Recognise annotations that cdnet cannot learn from, so that they are not taken for classes."""

import collections
import posixpath
import re
from collections.abc import Iterator

from cdnet.data.sources import vocabulary
from cdnet.data.sources.inventory import Inventory
from cdnet.runtime.errors import UserError

MASKS = "Masks that are not in a masks/ beside images/"
SAMPLE = 8  # About this many files of each extension are opened to detect their format.
MAX_BYTES = 200 * 10**6

BOXES = "boxes for an object detector"
OUTLINES = "outlines for segmentation"
# Each row has a file extension, a pattern in the file's text, and a description of the format.
_FORMATS = (
    (".txt", rb"\A\s*\d+( +[\d.e-]+){4}\s*(\n|\Z)", f"{BOXES}, in YOLO's format"),
    (".txt", rb"\A\s*\d+( +[\d.e-]+){6}", f"{OUTLINES}, in YOLO's format"),
    (".xml", rb"<bndbox>|<box ", f"{BOXES}, in XML"),
    (".json", rb'"segmentation":\s*(\[\s*\[|\{)', f"{OUTLINES}, in COCO's format"),
    (".json", rb'"bbox"|"coordinates":\s*\{', f"{BOXES}, in JSON"),
    (".json", rb'"shapes":', f"{OUTLINES}, in LabelMe's format"),
)
_MASK_NAME = re.compile(r"(.+)[_-](mask|label|gt|seg)\.\w+", re.IGNORECASE)


def masks(inventory: Inventory) -> list[str]:
    """Returns the images that are named after a photo, and whose folder or name says "mask"."""
    folders = {posixpath.dirname(name) for name in inventory.photos}
    of_masks = {each for each in folders if any(map(vocabulary.holds_masks, each.split("/")))}
    others = [name for name in inventory.photos if posixpath.dirname(name) not in of_masks]
    stems = {_stem(name) for name in others}
    inside = collections.defaultdict(list)
    for name in inventory.photos:
        if posixpath.dirname(name) in of_masks:
            inside[posixpath.dirname(name)].append(
                _stem(name) in stems or _masked_stem(name) in stems
            )
    paired = {folder for folder, has_photo in inside.items() if 2 * sum(has_photo) > len(has_photo)}
    return [
        name
        for name in inventory.photos
        if posixpath.dirname(name) in paired or _masked_stem(name) in stems
    ]


def find(inventory: Inventory) -> Iterator[tuple[str, list[str]]]:
    """Yields a description of each annotation format found, and all files with its extension."""
    for suffix in dict.fromkeys(suffix for suffix, _, _ in _FORMATS):
        names = [
            name
            for name, size in inventory.sizes.items()
            if name.lower().endswith(suffix) and 0 < size <= MAX_BYTES
        ]
        texts = (inventory.folder.read(name) for name in names[:: len(names) // SAMPLE + 1])
        kinds = (
            kind
            for text in texts
            for ending, pattern, kind in _FORMATS
            if ending == suffix and re.search(pattern, text)
        )
        if kind := next(kinds, None):
            yield kind, names


def refusal(place: object, kind: str) -> UserError:
    """Returns the error for data that has annotations of this kind."""
    return UserError(
        f"{place} holds {kind}, which cdnet cannot learn from. It needs a class for each whole "
        "photo, from its folder or from a CSV with the columns image and label; or, for lesions, "
        "masks in a masks/ beside images/, or polygons in LabelMe's, COCO's or YOLO's format."
    )


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def _masked_stem(name: str) -> str | None:
    """Returns "leaf" for a name such as `leaf_mask.png`, or None if it has no such suffix."""
    return match[1] if (match := _MASK_NAME.fullmatch(posixpath.basename(name))) else None
