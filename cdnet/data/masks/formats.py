"""Parse what annotation tools save: LabelMe's and COCO's JSON, YOLO's text, and lists of names."""

import collections
import contextlib
import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from cdnet.data.listing import Files, composed
from cdnet.data.masks import legend, pictures
from cdnet.data.masks.outlines import Drawing, Outline
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError

SUFFIXES = (".json", ".txt")  # A mask with one of these holds outlines; any other is a picture.
MAX_BYTES = 10**9
LEVELS_ABOVE = 4  # A list of names may lie this many folders above a mask.
YOLO_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
VOC_NAMES = ("class_names.txt", "labelmap.txt", "classes.txt", "labels.txt")
# A list of the regions starts with one of these. Any other is a list of the photos' classes.
FIRST_NAME = r"_*(background|bg|unlabell?ed|none)_*"


class Reader:
    """Reads the annotations of a data set. A file that many photos share is parsed once."""

    def __init__(self, files: Files):
        self.files = files
        self._coco: dict[str, dict[str, dict[str, Drawing]]] = {}
        self._names: dict[tuple[str, tuple[str, ...]], pictures.Names] = {}

    def drawing(self, mask: str, photo: str, shape: tuple[int, int]) -> Drawing:
        """Returns the outlines that the file `mask` has for a photo of this height and width."""
        with explaining(self.files, mask):
            if mask.lower().endswith(".txt"):
                return _yolo(text(self.files, mask), self._nearest(mask, YOLO_NAMES), shape)
            if mask not in self._coco:
                if "shapes" in (content := json.loads(text(self.files, mask))):
                    return _labelme(content, shape)
                self._coco[mask] = collections.defaultdict(dict)
                for path, drawing in coco(content).items():
                    self._coco[mask][posixpath.basename(path).casefold()][path] = drawing
            return _of_photo(self._coco[mask], photo)

    def region_names(self, mask: str) -> pictures.Names:
        """Returns the names that a list near this picture gives its regions, if there is one."""
        names = self._nearest(mask, VOC_NAMES)
        first = names.get("0", names.get(legend.BLACK, ""))
        if not re.fullmatch(FIRST_NAME, first):
            return names if "background" in names.values() else {}
        return {key: "background" if name == first else name for key, name in names.items()}

    def _nearest(self, mask: str, lists: tuple[str, ...]) -> pictures.Names:
        key = (folder := posixpath.dirname(mask), lists)
        if key not in self._names:
            parts = folder.split("/")
            above = ("/".join(parts[:depth]) for depth in range(len(parts), -1, -1))
            places = list(dict.fromkeys(above))[: LEVELS_ABOVE + 1]
            found = (self._list(posixpath.join(at, name)) for at in places for name in lists)
            self._names[key] = next(filter(None, found), {})
        return self._names[key]

    def _list(self, name: str) -> pictures.Names:
        if not isinstance(self.files.stamps([name])[name], str):
            return {}
        with explaining(self.files, name):
            lines = [line.strip() for line in text(self.files, name).strip().splitlines()]
            if name.endswith("labelmap.txt"):  # CVAT writes lines such as `leaf:0,128,0::`.
                rows = [line.split(":") for line in lines if line and not line.startswith("#")]
                return {_hex(row[1], n): legend.plain(row[0]) for n, row in enumerate(rows)}
            if name.endswith((".yaml", ".yml")):  # This loader leaves a name such as `no` as text.
                lines = yaml.load(text(self.files, name), yaml.BaseLoader)["names"]
            elif lines[:1] == ["__ignore__"]:  # LabelMe gives it the index -1.
                lines = lines[1:]
            pairs = lines.items() if isinstance(lines, dict) else enumerate(lines)
            return pictures.by_index({int(n): legend.plain(each) or str(n) for n, each in pairs})


def text(files: Files, name: str) -> str:
    """Returns the text of an annotation file."""
    with files.open(name) as file:
        if file.seek(0, 2) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 10**6:,} MB")
        file.seek(0)
        return file.read().decode("utf-8-sig")


@contextlib.contextmanager
def explaining(files: Files, name: str) -> Iterator[None]:
    """Turns the errors of parsing a file into a message that names it."""
    try:
        yield
    except FileNotFoundError as error:
        raise UserError(f"A mask is missing: {error.filename}. Check its path.") from error
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"'{name}' in {files.identity} cannot be read: {reason}. Export it again, as UTF-8."
        ) from error


def coco(content: dict[str, Any]) -> dict[str, Drawing]:
    """Returns the outlines of each photo in a COCO file, by the photo's path as it is there."""
    names = {each["id"]: legend.plain(each["name"]) for each in content["categories"]}
    outlines: dict[Any, list[Outline]] = {each["id"]: [] for each in content["images"]}
    for each in content["annotations"]:
        area = each.get("segmentation")
        outline = Outline(names[each["category_id"]], "coco" if area else "box", area)
        outlines[each["image_id"]].append(outline)
    drawings = {
        composed(each["file_name"]).replace("\\", "/"): Drawing(
            int(each["height"]), int(each["width"]), outlines[each["id"]]
        )
        for each in content["images"]
    }
    if not len(drawings) == len(outlines) == len(content["images"]):
        raise ValueError("it lists a photo, or a photo's id, twice")
    return drawings


def _of_photo(by_file_name: dict[str, dict[str, Drawing]], photo: str) -> Drawing:
    """Returns the drawing whose path has the longest ending in common with the photo's."""
    parts = composed(photo).casefold().split("/")[::-1]
    shared = {
        path: len(posixpath.commonprefix([path.casefold().split("/")[::-1], parts]))
        for path in by_file_name.get(parts[0], ())
    }
    if len(best := [path for path in shared if shared[path] == max(shared.values())]) != 1:
        raise ValueError(f"'{photo}' could be {some(best)}" if best else f"it lacks '{photo}'")
    return by_file_name[parts[0]][best[0]]


def _labelme(content: dict[str, Any], shape: tuple[int, int]) -> Drawing:
    outlines = [
        Outline(
            legend.plain(each["label"]),
            each.get("shape_type") or "polygon",
            each["points"],
            each.get("mask") or "",
        )
        for each in content["shapes"]
    ]
    height, width = content.get("imageHeight") or shape[0], content.get("imageWidth") or shape[1]
    return Drawing(int(height), int(width), outlines)


def _yolo(content: str, names: pictures.Names, shape: tuple[int, int]) -> Drawing:
    """Each line has a class's number, and then x and y as fractions of the width and height."""
    outlines = []
    for number, *values in filter(None, map(str.split, content.splitlines())):
        points = (np.array(values, float).reshape(-1, 2) * shape[::-1]).round()
        form = "polygon" if len(points) > 2 else "box"
        outlines.append(Outline(names.get(number, number), form, points.tolist()))
    return Drawing(*shape, outlines)


def _hex(colour: str, index: int) -> str:
    """Without a colour, a class has VOC's, in which the index's bits are dealt out in turn."""
    dealt = [sum((index >> 3 * bit + at & 1) << 7 - bit for bit in range(3)) for at in range(3)]
    return "#" + bytes(map(int, colour.split(",")) if colour else dealt).hex()
