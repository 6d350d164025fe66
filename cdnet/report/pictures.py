"""Draw pictures of where a model looked, or of what it measured."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from cdnet.data import masks
from cdnet.data.masks.legend import USUAL_COLOURS
from cdnet.data.photos import decode

PANEL_SIDE = 256
CAPTION_HEIGHT = 24
HEAT_COLOURS = ((0, 40, 255), (0, 220, 255), (255, 230, 0), (255, 0, 0))  # From cold to hot.
# The kinds of lesion take these in turn.
LESION_COLOURS = {
    "magenta": (255, 0, 255),
    "cyan": (0, 255, 255),
    "blue": (0, 0, 255),
    "orange": (255, 128, 0),
    "white": (255, 255, 255),
    "yellow": (255, 255, 0),
}
PALETTE = np.array([ImageColor.getrgb(colour) for colour in USUAL_COLOURS[0]], np.uint8)


def resized(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns a two-dimensional array, interpolated to the height and width in `shape`."""
    if (plane := np.ascontiguousarray(plane, np.float32)).shape == tuple(shape[:2]):
        return plane
    return np.asarray(
        Image.fromarray(plane).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    )


def heat(pixels: decode.Pixels, evidence: np.ndarray) -> Image.Image:
    """Returns the photo with the positive part of a heat map drawn over it."""
    positive = np.maximum(evidence, 0)
    level = resized(positive / (positive.max() or 1), pixels.shape)
    levels = Image.fromarray((255 * level).round().astype(np.uint8))
    stops = np.linspace(0, 255, len(HEAT_COLOURS))
    ramps = [np.interp(range(256), stops, channel) for channel in np.transpose(HEAT_COLOURS)]
    colours = levels.convert("RGB").point(np.concatenate(ramps).astype(int).tolist())
    opacity = levels.point(lambda value: min(2 * value, 150))
    return Image.composite(colours, Image.fromarray(pixels), opacity)


def panels(pixels: decode.Pixels, maps: dict[str, np.ndarray]) -> Image.Image:
    """Returns the photo and each of these heat maps side by side, under their names."""
    small = Image.fromarray(pixels).resize(decode.fit_within(pixels.shape[1::-1], PANEL_SIDE))
    heats = {name: heat(np.asarray(small), each) for name, each in maps.items()}
    return side_by_side({"Photo": small} | heats)


def side_by_side(tiles: dict[str, Image.Image]) -> Image.Image:
    """Returns pictures of one size in a row, each under its name."""
    width, height = next(iter(tiles.values())).size
    pitch = max(width, 120) + 4
    sheet = Image.new("RGB", (pitch * len(tiles) - 4, CAPTION_HEIGHT + height), "white")
    for place, (name, tile) in enumerate(tiles.items()):
        sheet.paste(tile, (place * pitch, CAPTION_HEIGHT))
        ImageDraw.Draw(sheet).text(
            (place * pitch + 2, 3), name, "black", ImageFont.load_default(15)
        )
    return sheet


def overlay(pixels: decode.Pixels, mask: masks.Mask) -> Image.Image:
    """Returns the photo with its background dimmed, and each kind of lesion in its colour."""
    photo = Image.fromarray(pixels)
    classes = Image.fromarray(mask).resize(photo.size, Image.Resampling.NEAREST)
    opacity = classes.point([150, 0, *[140] * (masks.VOID - masks.LESION), 0])
    classes.putpalette(_palette([(0, 0, 0), (0, 0, 0)], LESION_COLOURS.values()))
    return Image.composite(classes.convert("RGB"), photo, opacity)


def lesion_key(kinds: Sequence[str]) -> str:
    """Says which colour each kind of lesion has in an overlay."""
    if len(kinds) == 1:
        return "Lesions show in magenta"
    pairs = zip(kinds, itertools.cycle(LESION_COLOURS))
    return f"Lesions show in colour ({', '.join(f'{kind} in {colour}' for kind, colour in pairs)})"


def write_labels(picture: Image.Image, labels: Mapping[str, tuple[float, float]]) -> None:
    """Writes each label at its place, which is given as fractions of the width and height."""
    size = max(max(picture.size) // 30, 12)
    style: dict[str, Any] = {"anchor": "mm", "stroke_width": size // 8, "stroke_fill": "black"}
    for text, (x, y) in labels.items():
        place = x * picture.width, y * picture.height
        ImageDraw.Draw(picture).text(place, text, "white", ImageFont.load_default(size), **style)


def mask(classes: masks.Mask) -> Image.Image:
    """Returns a mask in the colours that cdnet reads by default, and any further kinds' own."""
    picture = Image.fromarray(classes)
    picture.putpalette(
        PALETTE.tobytes() + _palette([], LESION_COLOURS.values())[3 : -3 * masks.LESION]
    )
    return picture


def _palette(first: list[tuple[int, int, int]], repeated: Iterable[tuple[int, int, int]]) -> bytes:
    colours = itertools.islice(itertools.chain(first, itertools.cycle(repeated)), 256)
    return bytes(itertools.chain.from_iterable(colours))
