"""Join several data sets into one listing, in which each file's name starts with its set's."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import IO

from cdnet.data.listing import NO_CLASS, Files, Listing, Skipped, composed, splits_by_source
from cdnet.data.sources import vocabulary
from cdnet.runtime import paths
from cdnet.runtime.console import log, some
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike


def as_places(data: PathLike | Sequence[PathLike]) -> list[str]:
    """Returns the path or the paths that a user gave, as text."""
    each = data if isinstance(data, Sequence) and not isinstance(data, str) else [data]
    places = [paths.as_text(place) for place in each]
    if not (places and all(places)):
        raise UserError(f"A path of the data is missing in {places}.")
    return places


@dataclasses.dataclass(frozen=True)
class JoinedFiles:
    """The files of several sets, by the sets' names."""

    sets: dict[str, Files]

    @property
    def identity(self) -> str:
        return " and ".join(files.identity for files in self.sets.values())

    def stamps(self, names: Sequence[str]) -> dict[str, str | Exception]:
        stamps: dict[str, str | Exception] = dict.fromkeys(names, FileNotFoundError())
        for source, files in self.sets.items():
            own = [name.partition("/")[2] for name in names if name.startswith(f"{source}/")]
            stamps |= {f"{source}/{name}": stamp for name, stamp in files.stamps(own).items()}
        return {name: stamps[name] for name in names}

    def open(self, name: str) -> IO[bytes]:
        source, _, own = name.partition("/")
        return self.sets[source].open(own)


def set_names(places: Sequence[str]) -> list[str]:
    """Names each set by the end of its path, with as many parts as it takes to tell them apart."""
    parts = [
        (place,) if place.startswith("tfds:") else paths.as_path(place).parts for place in places
    ]
    for depth in range(1, max(map(len, parts)) + 1):
        names = [composed("-".join(each[-depth:]).replace("/", "-")) for each in parts]
        if len(set(names)) == len(names):
            return names
    raise UserError(f"A data set is given twice in {list(places)}. Give each once.")


def join(listings: dict[str, Listing]) -> Listing:
    """Returns the photos of these named sets, set by set. Groups of one name become one group."""
    photos, skipped = [], Skipped()
    for source, listing in listings.items():
        photos += [
            dataclasses.replace(
                photo,
                name=f"{source}/{photo.name}",
                mask=photo.mask and f"{source}/{photo.mask}",
                source=source,
            )
            for photo in listing.photos
        ]
        for kind, names in listing.skipped.items():
            skipped.setdefault(kind, []).extend(f"{source}/{name}" for name in names)
    if any(photo.labels for photo in photos):
        photos = [photo.with_labels(photo.classes) for photo in photos]
    sets_of_group = collections.Counter(group for group, _ in {(p.group, p.source) for p in photos})
    if shared := sorted(group for group, count in sets_of_group.items() if group and count > 1):
        log.warning("Groups of one name in several sets are taken to be one: %s", some(shared))
    layouts = "; ".join(f"'{source}': {each.layout}" for source, each in listings.items())
    return Listing(
        JoinedFiles({source: listing.files for source, listing in listings.items()}),
        photos,
        f"{len(listings)} sets ({layouts})",
        tuple(f"{source}/{name}" for source, each in listings.items() for name in each.tables),
        skipped,
        any(listing.lacks_leaf_map for listing in listings.values()),
        unlabelled_rows=tuple(
            dataclasses.replace(row, name=f"{source}/{row.name}")
            for source, listing in listings.items()
            for row in listing.unlabelled_rows
        ),
    )


def check_can_be_pooled(listing: Listing, needs_classes: bool) -> None:
    """Refuses to train on a set that looks held out, or that has no classes beside others."""
    labelled = {photo.source for photo in listing.photos if photo.label != NO_CLASS}
    for source, splits in splits_by_source(listing.photos).items():
        meant = vocabulary.split_within(source)
        if meant in ("val", "test") and not splits & {"val", "test"}:
            raise UserError(
                f"'{source}' looks like a {meant} split, but as a set of its own it would be "
                "trained on. Give the folder that holds it and its training photos, or give it a "
                "split column. If it is meant for training, give it another name."
            )
        if needs_classes and labelled and source not in labelled:
            raise UserError(f"The photos of '{source}' have masks and no classes. Leave it out.")
