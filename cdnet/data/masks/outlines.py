"""Turn a photo's outlines, from any annotation tool, into a mask."""

import base64
import collections
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from cdnet.data.masks import BACKGROUND, LESION, VOID, Mask, Region
from cdnet.data.masks.legend import Legend
from cdnet.data.photos import decode


class Outline(NamedTuple):
    """One shape that was drawn on a photo."""

    name: str
    form: str  # One of LabelMe's shape types, or "coco".
    data: Any  # Its points as (x, y); for "coco", COCO's own `segmentation`.
    patch: str = ""  # For LabelMe's "mask", a PNG in base64 whose corner is the first point.


class Drawing(NamedTuple):
    """All outlines of one photo."""

    height: int
    width: int
    outlines: Sequence[Outline]


def draw(drawing: Drawing, legend: Legend) -> Mask:
    """Returns the mask. Lesions lie above leaves, and otherwise small regions above large ones."""
    height, width, outlines = drawing
    if not 0 < height * width <= decode.MAX_PIXELS:
        raise decode.Unreadable(f"a size of {width}×{height}")
    by_number = collections.defaultdict(list)
    for outline in outlines:
        by_number[legend.number(outline.name)].append(outline)
    with decode.PIXELS_IN_MEMORY.holding(height * width * len(by_number)), decode.as_unreadable():
        regions = {
            n: _region(each, height, width, n != BACKGROUND) for n, each in by_number.items()
        }
        mask = np.zeros((height, width), np.uint8)
        for number in sorted(regions, key=lambda n: (n == VOID, n >= LESION, -regions[n].sum())):
            mask[regions[number]] = number
        return mask


def _region(outlines: Sequence[Outline], height: int, width: int, needs_area: bool) -> Region:
    """Returns the pixels that these outlines cover, as the tools that saved them count those."""
    from pycocotools import mask as coco

    pen = ImageDraw.Draw(canvas := Image.new("1", (width, height)))
    region, polygons = np.zeros((height, width), bool), []
    for name, form, data, patch in outlines:
        if form == "coco" and isinstance(data, dict):
            region |= _from_run_lengths(data, height, width)
        elif form == "coco":  # pycocotools would take four numbers for a box.
            polygons += [np.ravel(_points(each, height, width)) for each in data if len(each) > 4]
        elif form in ("polygon", "oriented_rectangle"):
            pen.polygon(_points(data, height, width), 1, 1)
        elif form == "rectangle":
            pen.rectangle(np.sort(_points(data, height, width), axis=0).ravel().tolist(), 1)
        elif form == "circle":
            centre, edge = _points(data, height, width)
            pen.circle(centre, math.dist(centre, edge), 1)
        elif form == "mask":
            picture = decode.open_image(io.BytesIO(base64.b64decode(patch)))
            left, top = _points(data, height, width)[0]
            canvas.paste(1, (round(left), round(top)), Image.fromarray(np.asarray(picture) > 0))
        elif needs_area:
            raise ValueError(f"'{name}' is a {form}, which outlines no area")
    if polygons:
        region |= coco.decode(coco.merge(coco.frPyObjects(polygons, height, width))) > 0
    return region | np.asarray(canvas)


def _from_run_lengths(encoded: dict[str, Any], height: int, width: int) -> Region:
    """pycocotools leaves the pixels after the last run unset, so the runs must reach the end."""
    from pycocotools import mask as coco

    is_compressed = isinstance(encoded["counts"], str)
    if encoded["size"] == [height, width] and (
        is_compressed or sum(encoded["counts"]) == height * width
    ):
        encoded = encoded if is_compressed else coco.frPyObjects(encoded, height, width)
        if (region := coco.decode(encoded) > 0).sum() == coco.area(encoded):
            return region
    raise ValueError("a run-length mask does not have the photo's size")


def _points(data: Any, height: int, width: int) -> list[tuple[float, float]]:
    points = np.array(data, float).reshape(-1, 2)
    if not (np.abs(points / (width, height) - 0.5) <= 2).all():
        raise ValueError("an outline lies far outside the photo")
    return [(x, y) for x, y in points.tolist()]
