"""From a config to photos that are decoded, checked and split."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from cdnet.config import KEYS
from cdnet.console import log, some
from cdnet.data import cache, catalog, copies, sources, splits
from cdnet.data.cache import PhotoCache
from cdnet.data.findings import Findings
from cdnet.data.listing import Files, Listing, Photo, composed
from cdnet.errors import UserError


@dataclasses.dataclass(frozen=True)
class Dataset:
    files: Files
    photos: list[Photo]
    cache: PhotoCache
    findings: Findings
    note: str = ""  # Goes beside every figure: says that the photos are synthetic, or a sample.

    def split(self, name: str) -> list[Photo]:
        return [photo for photo in self.photos if photo.split == name]

    @property
    def classes(self) -> list[str]:
        """The classes that a model can learn here."""
        return sorted({photo.label for photo in self.split("train")})

    def labels(self, split: str) -> Int[np.ndarray, " photo"]:
        """Each photo's place in `classes`, or -1 for a class that training lacks."""
        number = {name: index for index, name in enumerate(self.classes)}
        return np.array([number.get(photo.label, -1) for photo in self.split(split)], np.int32)

    def fingerprint(self) -> str:
        """Changes with any photo's bytes, label, split or order, but not with the data's place."""
        rows = [(p.label, p.split, self.cache.digest(p.name)) for p in self.photos]
        return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]

    def seen_before(self, split: str) -> set[str]:
        """A split's photos with a copy in train or, for test, in val, which picks the epoch."""
        earlier = ("train", "val") if split == "test" else ("train",)
        seen = {photo.name for photo in self.photos if photo.split in earlier}
        copied = {
            n for group in self.findings.across_splits if seen.intersection(group) for n in group
        }
        return copied & {photo.name for photo in self.split(split)}


def survey(listing: Listing, size: int) -> Dataset:
    """The readable photos, in the splits that they came in."""
    decoded, skipped = cache.build(listing.files, [photo.name for photo in listing.photos], size)
    photos = [photo for photo in listing.photos if photo.name in decoded.places]
    if not photos:
        raise UserError(
            f"None of the photos can be read from {listing.files.identity}: "
            f"{some([f'{name}: {reason}' for name, reason in skipped.items()], 3)}."
        )
    names = [photo.name for photo in photos]
    groups = copies.find([decoded.digest(n) for n in names], [decoded.sketches[n] for n in names])
    named = [[names[index] for index in group] for group in groups]
    return Dataset(
        listing.files, photos, decoded, Findings.of(photos, named, skipped, listing.ignored)
    )


def prepare(config: ConfigDict) -> Dataset:
    """The data of a training run, from the config's `data` section."""
    listing = sources.read(catalog.locate(config.name, config.path))
    note = catalog.note(config.name, config.path, len(listing.photos))
    known = catalog.CATALOG.get(config.name)
    left_out = set(known.left_out if known else ()) - set(config.include)
    chosen = _choose(
        [p for p in listing.photos if p.label not in left_out], config.include, config.exclude
    )
    data = survey(dataclasses.replace(listing, photos=chosen), config.image_size)
    _check_readable(chosen, data, config.max_unreadable)
    if len(labels := sorted({p.label for p in data.photos if p.split in ("", "train")})) == 1:
        raise UserError(
            f"Training needs two classes or more, and the data has only {some(labels)}."
        )
    _say_unused_fractions(config, {photo.split for photo in chosen})
    found = data.findings
    photos = splits.assign(
        data.photos,
        data.cache.digest,
        found.duplicates,
        config.test_fraction,
        config.val_fraction,
        config.split_seed,
    )
    findings = Findings.of(photos, found.duplicates, found.unreadable, found.unlabelled)
    data = dataclasses.replace(data, photos=photos, findings=findings, note=note)
    sizes = ", ".join(f"{sum(row.values()):,} {split}" for split, row in findings.counts.items())
    log.info("Data: %d classes; photos: %s%s", len(data.classes), sizes, note and f" ({note})")
    for line in findings.lines():
        log.warning("  %s", line)
    return data


def _choose(photos: list[Photo], include: Sequence[str], exclude: Sequence[str]) -> list[Photo]:
    labels = {photo.label for photo in photos}
    wanted, unwanted = set(map(composed, include)), set(map(composed, exclude))
    for key, named in (("data.include", wanted), ("data.exclude", unwanted)):
        if absent := sorted(named - labels):
            log.warning("%s names classes that the data lacks: %s", key, some(absent, 20))
    kept = (wanted or labels) - unwanted
    if not kept & labels:
        raise UserError(f"data.include and data.exclude leave none of {some(sorted(labels))}.")
    chosen = [photo for photo in photos if photo.label in kept]
    if lost := sorted({photo.split for photo in photos} - {photo.split for photo in chosen}):
        raise UserError(
            f"data.include and data.exclude leave no photo in the data's {lost[0]} split."
        )
    return chosen


def _check_readable(listed: list[Photo], data: Dataset, limit: float) -> None:
    """Each split on its own: a lost test folder must not hide among many training photos."""
    for split in sorted({photo.split for photo in listed}):
        names = [photo.name for photo in listed if photo.split == split]
        bad = [f"{n}: {data.findings.unreadable[n]}" for n in names if n not in data.cache.places]
        if len(bad) == len(names) or (len(bad) > 1 and len(bad) > limit * len(names)):
            raise UserError(
                f"{len(bad):,} of {len(names):,} {split + ' ' if split else ''}photos cannot be "
                f"read, more than data.max_unreadable ({limit:g}) allows: {some(bad)}.\n"
                "`cdnet audit` lists them all. Mend or remove them, or raise that setting."
            )


def _say_unused_fractions(config: ConfigDict, given: set[str]) -> None:
    unused = {"test_fraction": given & {"val", "test"}, "val_fraction": {"val", "test"} <= given}
    for key, is_unused in unused.items():
        if is_unused and config[key] not in (0, KEYS[f"data.{key}"].default):
            log.warning("data.%s does not apply: the data has that split already", key)
