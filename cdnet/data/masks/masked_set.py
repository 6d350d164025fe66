"""Read and check the masks of a whole data set."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import json
from collections.abc import Sequence
from typing import IO

import numpy as np
from PIL import Image

from cdnet.data.listing import Files, Photo
from cdnet.data.masks import CLASSES, LEAF, LESION, VOID, Mask, formats, legend, outlines, pictures
from cdnet.data.masks.legend import Legend, Roles
from cdnet.data.masks.outlines import Drawing
from cdnet.data.photos import cache, decode
from cdnet.data.photos.cache import PhotoCache
from cdnet.runtime import threads
from cdnet.runtime.console import log, some
from cdnet.runtime.errors import UserError
from cdnet.runtime.hosts import Hosts

SAMPLE = 24  # The number of masks from which a data set's colours are detected.
MAX_DEAD = 0.1  # Where masks mark leaves, at most this share may have lesions and no leaf.
NO_LEAF = "Photos in which no leaf is outlined, as it is in the others"


@dataclasses.dataclass(frozen=True)
class MaskFiles:
    """The masks of a data set, as files that have their photos' names."""

    files: Files
    paths: dict[str, str]  # The real name of each mask's file.
    drawings: dict[str, Drawing]  # For the masks that are outlines.
    names: dict[str, pictures.Names]  # For the masks that are pictures.

    @classmethod
    def of(
        cls, files: Files, photos: Sequence[Photo], decoded: PhotoCache, given: Roles
    ) -> "MaskFiles":
        """Parses any outlines and lists of names."""
        reader, drawings, names = formats.Reader(files), {}, {}
        indices = {int(name): name for name in given if name.isdecimal()}
        unnamed = pictures.by_index({0: "background"} | indices) if indices else {}
        is_by_colour = any(map(legend.is_colour, given))
        for photo in photos:
            if photo.mask.lower().endswith(formats.SUFFIXES):
                shape = decoded.shapes[photo.name]
                drawings[photo.name] = reader.drawing(photo.mask, photo.name, shape)
            else:
                listed = {} if is_by_colour else reader.region_names(photo.mask)
                names[photo.name] = listed or unnamed
        found = cls(files, {photo.name: photo.mask for photo in photos}, drawings, names)
        # Masks in colours, or in black and white, may lie beside a list that does not number them.
        listed_in = (found.regions_in(name) & {*own.values()} for name, own in names.items() if own)
        if not any(each - {"background", "void"} for each in listed_in):
            return dataclasses.replace(found, names=dict.fromkeys(names, unnamed))
        return found

    @property
    def identity(self) -> str:
        return self.files.identity

    def stamps(self, names: Sequence[str]) -> dict[str, str | Exception]:
        stamps = self.files.stamps(sorted({self.paths[name] for name in names}))
        return {
            name: _hash([self.paths[name], stamp, self.drawings.get(name) or self.names[name]])
            if isinstance(stamp := stamps[self.paths[name]], str)
            else stamp
            for name in names
        }

    def open(self, name: str) -> IO[bytes]:
        """A photo's outlines come as JSON, so that their digest owes nothing to other photos."""
        if name in self.drawings:
            return io.BytesIO(json.dumps(self.drawings[name]).encode())
        return self.files.open(self.paths[name])

    def regions_in(self, name: str) -> set[str]:
        """Returns the names or colours in a picture. One that is unreadable is reported later."""
        with contextlib.suppress(decode.Unreadable, FileNotFoundError), self.open(name) as file:
            return pictures.regions_in(file, self.names[name])
        return set()

    def read(self, name: str, file: IO[bytes], roles: Legend) -> Mask:
        """Returns the mask of the photo with this name, from its open file."""
        if name in self.drawings:
            return outlines.draw(self.drawings[name], roles)
        return pictures.read(file, self.names[name], roles)


@dataclasses.dataclass(frozen=True)
class Masks:
    """The decoded masks of a data set, by their photos' names."""

    cache: PhotoCache  # Each class's share of each pixel, out of 255. Void pixels have none.
    files: MaskFiles
    legend: Legend
    without_leaf: list[str]  # These photos lack the outline of a leaf, and must not be used.

    def read(self, name: str) -> Mask:
        """Reads a photo's mask at the resolution of its file."""
        with self.files.open(name) as file:
            return self.files.read(name, file, self.legend)

    def digest(self, name: str) -> str | None:
        """Returns a hash of a photo's mask, and of any names by which its regions have roles."""
        names = self.files.names.get(name)
        if name not in self.cache.digests or not names or [*names.values()][1:] == [*CLASSES]:
            return self.cache.digests.get(name)
        return _hash([self.cache.digests[name], self.files.names[name]])

    def any_has(self, photos: Sequence[Photo], classes: int | slice) -> bool:
        """Returns whether the mask of any of these photos has a pixel of these classes."""
        return any(self.cache.read([photo.name])[..., classes].any() for photo in photos)


def build(
    files: Files, photos: list[Photo], decoded: PhotoCache, given: Roles, hosts: Hosts
) -> Masks | None:
    """Decodes and checks the photos' masks, or returns None if no photo has one.

    A region's role is detected unless it is `given`. A bad mask is refused, never skipped.
    """
    if not (photos := [photo for photo in photos if photo.mask]):
        return None
    mask_files = MaskFiles.of(files, photos, decoded, given)
    coloured = [name for name, names in mask_files.names.items() if not names]
    sample = _some_of(sorted(coloured, key=mask_files.paths.__getitem__))
    roles = _legend(mask_files, sample, given)
    mask_cache, bad = _cache(mask_files, roles, decoded.size, hosts)
    # The sample may have lacked one of the colours.
    if bad and (wider := _legend(mask_files, sample + _some_of([*bad]), given)) != roles:
        roles, (mask_cache, bad) = wider, _cache(mask_files, wider, decoded.size, hosts)
    if bad:
        raise _refusal(bad, mask_files, roles)
    for photo in photos:
        _check_shape(photo.name, decoded.shapes[photo.name], mask_cache.shapes[photo.name])
    if sample and not given:
        _check_not_inverted(mask_cache.read(sample).sum((0, 1, 2)), roles)
    if roles.has_leaf and not given:
        _check_pictures_mark_leaves(mask_cache, mask_files)
    log.info("Masks: %s", roles)
    return Masks(mask_cache, mask_files, roles, _without_leaf(mask_files, roles))


def _some_of(names: list[str]) -> list[str]:
    return names[:: -(-len(names) // SAMPLE) or 1]


def _legend(files: MaskFiles, sample: Sequence[str], given: Roles) -> Legend:
    """Returns the roles of all named regions, and of the colours in this sample of masks."""
    names = {outline.name for each in files.drawings.values() for outline in each.outlines}
    names |= {name for each in files.names.values() for name in each.values()}
    roles = legend.of_names(names, given)
    if coloured := [name for name in sample if files.names.get(name) == {}]:
        found = list(threads.map_ahead(files.regions_in, coloured, threads.FULL_SIZE))
        roles |= legend.of_colours(found, given)
    if unused := [
        name for name in given if name not in roles and legend.as_colour(name) not in roles
    ]:
        raise UserError(f"No region is called {some(unused)}. There are {some([*roles], 10)}.")
    return Legend(roles)


def _cache(
    files: MaskFiles, roles: Legend, size: int, hosts: Hosts
) -> tuple[PhotoCache, dict[str, str]]:
    read, channels = functools.partial(_coverage, files, roles), LESION + len(roles.kinds)
    form = f"masks {sorted(roles.roles.items())}"
    return cache.build_with(read, form, files, list(files.paths), (size, size, channels), hosts)


def _coverage(
    files: MaskFiles, roles: Legend, name: str, file: IO[bytes], size: int
) -> decode.Decoded:
    """Reads a mask and scales it like its photo. Each channel is a class's share, out of 255."""
    classes = Image.fromarray(files.read(name, file, roles))
    planes = [
        classes.point([255 * (value == number) for value in range(256)]).resize(
            decode.fit_within(classes.size, size), Image.Resampling.BILINEAR
        )
        for number in range(LESION + len(roles.kinds))
    ]
    return decode.Decoded(np.stack(planes, -1), (classes.height, classes.width))


def _refusal(bad: dict[str, str], files: MaskFiles, roles: Legend) -> UserError:
    lines = [f"Masks that cannot be read: {len(bad):,}. In the others, {roles}."]
    for name, reason in list(bad.items())[:5]:
        lines.append(f"  {files.paths[name]}{f', for {name}' * (name in files.drawings)}: {reason}")
    if bad.keys() & files.names.keys():
        lines.append(
            "Save all masks as PNG, in the same colours and without smoothing. If they are, give "
            f"each colour its role, as in {legend.how_to_say('#008000=leaf', '#800000=lesion')}."
        )
    else:
        lines.append(
            "Correct those outlines or, if they mark neither leaf nor lesion, give "
            f"{legend.how_to_say('NAME=background')}."
        )
    return UserError("\n".join(lines))


def _check_shape(name: str, photo: tuple[int, int], mask: tuple[int, int]) -> None:
    """Refuses a mask whose aspect ratio differs from its photo's by more than about 1%."""
    if np.ptp([decode.fit_within(photo, 200), decode.fit_within(mask, 200)], axis=0).max() > 2:
        raise UserError(
            f"'{name}' is {photo[1]}×{photo[0]} when upright, and its mask is "
            f"{mask[1]}×{mask[0]}. Give the mask the photo's shape."
        )


def _check_not_inverted(areas: np.ndarray, roles: Legend) -> None:
    """Refuses detected colours if there is more of the lesions' colour than is likely."""
    colour = next(
        name for name, role in roles.roles.items() if legend.is_colour(name) and role == "lesion"
    )
    background, leaf, lesion = areas[0], areas[LEAF], areas[LESION:].sum()
    if colour == legend.WHITE and lesion > leaf > 0:
        problem = "have more white than grey, so white may be the leaf and not the lesion"
        advice = legend.how_to_say("white=leaf", "#808080=lesion")
    elif lesion > background and not roles.has_leaf:
        problem = f"are mostly {colour}, which may be the leaf or the background and not the lesion"
        advice = legend.how_to_say(f"{colour}=lesion")
    else:
        return
    raise UserError(f"These masks {problem}. Say which it is, as in {advice}.")


def _check_pictures_mark_leaves(decoded: PhotoCache, files: MaskFiles) -> None:
    """Refuses masks of lesions alone among others. A few may show leaves that are wholly dead."""
    has = {
        name: decoded.read([name]).reshape(-1, decoded.packs.shape[-1])[::7].any(0)
        for name in files.names
    }
    alone = [files.paths[name] for name in has if has[name][LESION:].any() and not has[name][LEAF]]
    if len(alone) > max(MAX_DEAD * len(has), 2) or len(alone) == len(has) > 0 < len(files.drawings):
        raise UserError(
            f"{len(alone):,} masks mark lesions and no leaf, such as {some(alone, 3)}, and others "
            "mark leaves. Train on one sort; or, if those leaves are all lesion, give the regions "
            f"their roles, as in {legend.how_to_say('#00b000=leaf', '#ff0000=lesion')}."
        )


def _without_leaf(files: MaskFiles, roles: Legend) -> list[str]:
    """Returns the photos whose leaf would be learnt as background, and refuses many of them."""
    names = [
        name
        for name, drawing in files.drawings.items()
        if roles.has_leaf and all(roles.number(each.name) != LEAF for each in drawing.outlines)
    ]
    diseased = {
        name
        for name, drawing in files.drawings.items()
        if any(LESION <= roles.number(each.name) < VOID for each in drawing.outlines)
    }
    if 2 * len(names) > len(files.paths) or 2 * len(diseased.intersection(names)) > len(diseased):
        leaf = next(name for name, role in roles.roles.items() if role == "leaf")
        raise UserError(
            f"{len(names):,} of {len(files.paths):,} photos have no outline of a leaf, such as "
            f"{some(names, 3)}. Outline those leaves or, to learn the lesions alone, give "
            f"{legend.how_to_say(f'{leaf}=background')}."
        )
    return names


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
