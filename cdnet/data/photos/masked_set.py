"""Read and check the masks of a whole data set."""

import dataclasses

import numpy as np

from cdnet.data.listing import Files, Photo
from cdnet.data.photos import cache, decode, masks
from cdnet.data.photos.cache import PhotoCache
from cdnet.runtime.console import log
from cdnet.runtime.errors import UserError
from cdnet.runtime.hosts import Hosts

SAMPLE = 24  # The number of masks from which a data set's colours are detected.


@dataclasses.dataclass(frozen=True)
class Masks:
    """The decoded masks of a data set, and the colours of background, leaf and lesion in them."""

    cache: PhotoCache  # Each class's share of each pixel, by the mask's name.
    colours: tuple[str, ...]

    def check_has_all_classes(self) -> None:
        """Refuses masks that never mark a leaf, or never a lesion."""
        for index in (masks.LEAF, masks.LESION):
            if not any(self.cache.read([name])[..., index].any() for name in self.cache.places):
                raise UserError(
                    f"No mask has a pixel of {masks.CLASSES[index]}. Masks must mark both the leaf "
                    f"and its lesions; if they do, {masks.NAME_THEM}."
                )


def build(
    files: Files, photos: list[Photo], decoded: PhotoCache, given: tuple[str, ...], hosts: Hosts
) -> Masks | None:
    """Decodes and checks the photos' masks, or returns None if no photo has one.

    The colours are detected unless they are `given`. A bad mask is refused, never skipped.
    """
    if not (names := sorted({photo.mask for photo in photos} - {""})):
        return None
    sample = names[:: -(-len(names) // SAMPLE)]
    try:
        colours = given or masks.usual_colours(map(files.open, sample))
    except FileNotFoundError as error:
        raise UserError(f"A mask is missing: {error.filename}. Check its path.") from error
    mask_cache, bad = cache.build_masks(files, names, decoded.size, colours, hosts)
    if bad:
        raise UserError(
            f"Masks that cannot be read as {', '.join(colours)}: {len(bad):,}.\n"
            + "".join(f"  {name}: {reason}\n" for name, reason in list(bad.items())[:5])
            + "Save all masks as PNG, in the same colours and without smoothing. If they are, "
            + f"{masks.NAME_THEM}."
        )
    for photo in photos:
        if photo.mask:
            _check_shape(photo.name, decoded.shapes[photo.name], mask_cache.shapes[photo.mask])
    _, leaf, lesion = mask_cache.read(sample).sum((0, 1, 2))
    if not given and lesion > leaf > 0 and colours[masks.LESION] == "#ffffff":
        raise UserError(
            "These masks have more white than grey, so white may be the leaf and not the lesion. "
            f"To say which, {masks.NAME_THEM}."
        )
    meanings = zip(masks.CLASSES, colours, strict=True)
    log.info("Masks: %s", ", ".join(f"{kind} is {colour}" for kind, colour in meanings))
    return Masks(mask_cache, colours)


def _check_shape(name: str, photo: tuple[int, int], mask: tuple[int, int]) -> None:
    """Refuses a mask whose aspect ratio differs from its photo's by more than about 1%."""
    if np.ptp([decode.fit_within(photo, 200), decode.fit_within(mask, 200)], axis=0).max() > 2:
        raise UserError(
            f"'{name}' is {photo[1]}×{photo[0]} when upright, and its mask is "
            f"{mask[1]}×{mask[0]}. Give the mask the photo's shape."
        )
