"""Read masks that are saved as pictures, in colours, shades of grey or a palette's indices."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np
from PIL import ImageOps

from cdnet.data.masks import VOID, Mask
from cdnet.data.masks.legend import TRANSPARENT, Legend
from cdnet.data.photos import decode
from cdnet.runtime.console import some

MEMORY_FACTOR = 3  # Reading a mask takes about this many times a photo's memory.
MAX_COLOURS = 2**16

Names = Mapping[str, str]  # The regions' names, by their indices or their colours as "#rrggbb".


def regions_in(file: IO[bytes], names: Names) -> set[str]:
    """Returns the names of a mask's regions. A region that has no name goes by its colour."""
    with _opened(file, names) as (_, values):
        return set(values)


def read(file: IO[bytes], names: Names, legend: Legend) -> Mask:
    """Returns each pixel's class, at the file's resolution."""
    with _opened(file, names) as (pixels, values):
        if unknown := [region for region in values if region not in legend]:
            raise decode.Unreadable(f"unknown colours {some(unknown, 3)}")
        mask = np.zeros(pixels.shape, np.uint8)
        for region, own in values.items():
            for value in own if (number := legend.number(region)) else ():
                mask[pixels == value] = number
        return mask


@contextlib.contextmanager
def _opened(file: IO[bytes], names: Names) -> Iterator[tuple[np.ndarray, dict[str, list[int]]]]:
    """Gives a number for each pixel, and those of each region, the largest first.

    It waits until there is memory to work on a mask of this size.
    """
    with decode.as_unreadable():
        image = decode.open_image(file)
    with decode.PIXELS_IN_MEMORY.holding(MEMORY_FACTOR * image.width * image.height):
        with decode.as_unreadable():
            image = ImageOps.exif_transpose(image)
            has_indices = any(map(str.isdecimal, names)) and len(image.getbands()) == 1
            if has_indices:
                image = image if image.mode == "P" else image.convert("L")
                pixels = np.asarray(image)
            else:
                image = image.convert("RGBA")
                pixels = np.asarray(image).view(">u4")[..., 0]
        if not (counts := image.getcolors(MAX_COLOURS)):
            raise decode.Unreadable("as many colours as a photo")
        values: dict[str, list[int]] = {}
        value: Any
        for _, value in sorted(counts, reverse=True):
            if isinstance(value, tuple):
                key = f"#{bytes(value[:3]).hex()}" if value[3] else TRANSPARENT
                number = int.from_bytes(bytes(value))
            else:
                key, number = str(value), int(value)
            values.setdefault(names.get(key, key), []).append(number)
        yield pixels, values


def by_index(names: Mapping[int, str]) -> Names:
    """Returns the names for masks of indices, in which 255 is void unless it has a name."""
    return {str(VOID): "void"} | {str(index): name for index, name in names.items()}
