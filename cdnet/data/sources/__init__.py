"""From the place that a user names to its labelled photos. Each layout is one file."""

import collections
import dataclasses

from cdnet import paths
from cdnet.console import some
from cdnet.data.listing import Folder, Listing, composed
from cdnet.data.sources import fgvc8, folders, manifest, masked, pdr2018, plantvillage, tfds
from cdnet.errors import UserError

# Each takes a folder and its files' names, and returns None if the layout is not its own.
LAYOUTS = (pdr2018.read, fgvc8.read, plantvillage.read, manifest.read_from_folder, masked.read)


def read(place: str) -> Listing:
    listing = tfds.read(place.removeprefix("tfds:")) if place.startswith("tfds:") else _read(place)
    if not listing.photos:
        raise UserError(
            f"{place} holds no labelled photos. Put them in one folder a class, such as "
            "healthy/ and rust/, or list them in a CSV with the columns image and label."
        )
    photos = sorted(dataclasses.replace(p, label=composed(p.label)) for p in listing.photos)
    _check_spelling({photo.label for photo in photos})
    return dataclasses.replace(listing, photos=photos)


def _read(place: str) -> Listing:
    path = paths.as_path(place)
    if not path.exists():
        raise UserError(f"There is nothing at {place}. Check the path of the data.")
    if not path.is_dir():
        return fgvc8.read_labels(path) or manifest.read(path)
    folder = Folder(path)
    names = sorted(folder.walk())
    for layout in LAYOUTS:
        if listing := layout(folder, names):
            return listing
    return folders.read(folder, names)


def _check_spelling(labels: set[str]) -> None:
    spellings = collections.defaultdict(list)
    for label in sorted(labels):
        plain = " ".join(label.casefold().split())
        spellings[plain.lstrip("0") if plain.isdecimal() else plain].append(label)
    for same in spellings.values():
        if len(same) > 1:
            raise UserError(
                f"The classes {some(same)} look like one class spelt in several ways. "
                "Give them one name, or names that clearly differ."
            )
