"""Read masks that say of each pixel whether it is background, leaf or lesion."""

from collections.abc import Sequence
from typing import IO

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageColor, ImageOps

from cdnet.console import some
from cdnet.data import decode
from cdnet.errors import UserError

CLASSES = ("background", "leaf", "lesion")
BACKGROUND, LEAF, LESION = range(3)
# A mask takes the first that has all its colours.
USUAL_COLOURS = (
    ("#000000", "#00b000", "#ff0000"),
    ("#000000", "#00ff00", "#ff0000"),
    ("#000000", "#010101", "#020202"),
    ("#000000", "#808080", "#ffffff"),
    ("#000000", "#7f7f7f", "#ffffff"),
)

Mask = UInt8[np.ndarray, "height width"]


def check_colours(colours: Sequence[str]) -> None:
    try:
        if colours and not len(colours) == len(set(_numbers(colours))) == len(CLASSES):
            raise ValueError(f"not {colours}")
    except ValueError as error:
        raise UserError(
            "data.mask_colours must be three different colours, for background, leaf and lesion, "
            f"""such as '["#000000", "#00b000", "#ff0000"]': {error}."""
        ) from None


def read(file: IO[bytes], colours: Sequence[str] = ()) -> Mask:
    """At its own size. What is transparent is background."""
    with decode.as_unreadable():
        image = ImageOps.exif_transpose(decode.open_image(file))
        words = np.asarray(image.convert("RGBA")).view(">u4")[..., 0]
    seen, values = (words & 0xFF) > 0, words >> 8
    schemes = [_numbers(scheme) for scheme in ([colours] if colours else USUAL_COLOURS)]
    strays = []
    for scheme in schemes:
        background, leaf, lesion = (seen & (values == number) for number in scheme)
        strays.append(seen & ~(background | leaf | lesion))
        if not strays[-1].any():
            return (leaf * np.uint8(LEAF) + lesion * np.uint8(LESION)).astype(np.uint8)
    unknown, counts = np.unique(values[min(strays, key=np.count_nonzero)], return_counts=True)
    names = [f"#{number:06x}" for number in unknown[np.argsort(-counts)]]
    raise decode.Unreadable(f"unknown colours {some(names, 3)}")


def coverage(file: IO[bytes], size: int, colours: Sequence[str]) -> decode.Decoded:
    """Scaled like its photo, with each class's share of a pixel, out of 255, as a channel."""
    mask = read(file, colours)
    planes = Image.fromarray((255 * np.eye(len(CLASSES), dtype=np.uint8))[mask])
    scaled = planes.resize(decode.fitted(planes.size, size), Image.Resampling.BILINEAR)
    return decode.Decoded(np.asarray(scaled), (planes.height, planes.width))


def _numbers(colours: Sequence[str]) -> list[int]:
    return [int.from_bytes(bytes(ImageColor.getrgb(colour)[:3])) for colour in colours]
