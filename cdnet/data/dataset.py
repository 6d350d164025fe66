"""A data set whose photos are decoded, checked and split, and the steps that build it."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from cdnet.data import catalog, splits
from cdnet.data.listing import (
    NO_LABELS,
    Files,
    Listing,
    Photo,
    composed,
    lost_splits,
    splits_by_source,
)
from cdnet.data.masks import Mask, masked_set
from cdnet.data.masks.legend import Roles
from cdnet.data.photos import cache, decode
from cdnet.data.photos.cache import PhotoCache
from cdnet.data.quality.copies import search
from cdnet.data.quality.findings import Findings
from cdnet.data.sources.plantvillage import plain_name
from cdnet.runtime.console import log, some
from cdnet.runtime.errors import UserError
from cdnet.runtime.hosts import ALONE, Hosts

PREVIEW_SIZE = 256  # The longer side, in pixels, of a photo in a report.
INHERITED = "Val and test photos that an earlier model learnt from"
OWN_TEST = "Photos that the data holds out for testing, which are in no fold"


class Unlabelled(NamedTuple):
    """Photos without a label, which are in one group or are copies."""

    photos: list[Photo]
    fellows: list[str]  # The names of the labelled photos in that group.


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The readable photos of a listing, with their cached pixels and the problems found in them."""

    listing: Listing
    photos: list[Photo]
    cache: PhotoCache
    findings: Findings
    note: str = ""  # It says, beside every result, that the photos are synthetic or a sample.
    masks: masked_set.Masks | None = None
    source_fingerprint: str = ""  # It identifies the data as given, with its own splits and groups.
    inherited: frozenset[str] = frozenset()  # The digests of an earlier model's training photos.
    unlabelled: Sequence[Unlabelled] = ()  # Only a run with a teacher has any.

    @property
    def files(self) -> Files:
        return self.listing.files

    def split(self, name: str) -> list[Photo]:
        """Returns the photos of one split."""
        return [photo for photo in self.photos if photo.split == name]

    def training_photos(self) -> list[Photo]:
        """Returns the train split, and then any unlabelled photos whose fellows are all in it."""
        train = self.split("train")
        names = {photo.name for photo in train}
        free = (group.photos for group in self.unlabelled if names.issuperset(group.fellows))
        return train + [photo for photos in free for photo in photos]

    @property
    def classes(self) -> list[str]:
        """The sorted names of the classes that have training photos."""
        return sorted({label for photo in self.split("train") for label in photo.classes})

    def mask(self, photo: Photo) -> Mask:
        """Reads a photo's true mask at the resolution of its file."""
        assert self.masks
        return self.masks.read(photo.name)

    def with_masks(self, roles: Roles, hosts: Hosts = ALONE) -> "Dataset":
        """Returns the data with its masks decoded. Roles that are not given are detected."""
        built = masked_set.build(self.files, self.photos, self.cache, roles, hosts)
        data = dataclasses.replace(self, masks=built)
        return data.without(masked_set.NO_LEAF, built.without_leaf) if built else data

    def without(self, reason: str, names: Collection[str]) -> "Dataset":
        """Returns the data with these photos skipped."""
        if not (gone := set(names)):
            return self
        kept = [photo for photo in self.photos if photo.name not in gone]
        if lost := lost_splits(self.photos, kept):
            raise UserError(f"No photo is left in {lost[0]}. {reason}: {some(sorted(gone), 3)}.")
        listing = dataclasses.replace(self.listing, photos=kept).skipping({reason: sorted(gone)})
        return dataclasses.replace(self, listing=listing).with_photos(kept)

    def with_photos(self, photos: list[Photo]) -> "Dataset":
        """Returns the data with these of its photos, whose splits may be new."""
        names = {photo.name for photo in photos}
        copies = [[name for name in group if name in names] for group in self.findings.duplicates]
        copies = [group for group in copies if len(group) > 1]
        findings = Findings.of(self.listing, photos, copies, self.findings.unreadable)
        return dataclasses.replace(self, photos=photos, findings=findings)

    def inheriting(self, digests: Collection[str]) -> "Dataset":
        """Returns the data without an earlier model's training photos in its own val and test."""
        held_out = [photo for photo in self.photos if photo.split in ("val", "test")]
        seen = {photo.name for photo in held_out if self.cache.digest(photo.name) in digests}
        kept = [photo for photo in self.photos if photo.name not in seen]
        if lost := lost_splits(held_out, kept):
            raise UserError(
                f"The earlier model learnt from every photo of {lost[0]}, "
                "or from their copies. Put photos there that it has not seen, or train without "
                "model.start_from or model.teacher."
            )
        return dataclasses.replace(self.without(INHERITED, seen), inherited=frozenset(digests))

    def training_digests(self) -> frozenset[str]:
        """Returns the digests of all photos that a model trained here has learnt from."""
        return self.inherited.union(self.cache.digest(p.name) for p in self.training_photos())

    def originals(self, photos: Sequence[Photo]) -> list[str]:
        """Returns a name for each photo, which its copies share."""
        first = {name: group[0] for group in self.findings.duplicates for name in group}
        return [first.get(photo.name, photo.name) for photo in photos]

    def preview(self, photo: Photo) -> decode.Decoded:
        """Returns a cached photo at a size for reports, in its original aspect ratio."""
        pixels, shape = self.cache.unpadded(photo.name), self.cache.shapes[photo.name]
        height, width = decode.fit_within(shape, PREVIEW_SIZE)
        pixels = np.asarray(Image.fromarray(pixels).resize((width, height)))
        return decode.Decoded(pixels, shape)

    def fingerprint(self) -> str:
        """Returns a hash of the photos' bytes, masks, labels, splits and order, but not paths."""
        of_mask = self.masks.digest if self.masks else lambda _: None
        rows = [
            (p.label, p.split, self.cache.digest(p.name), p.severity, of_mask(p.name))
            for p in self.photos
        ]
        return _hash(
            [*rows, *(self.cache.digest(p.name) for g in self.unlabelled for p in g.photos)]
        )

    def as_source(self, note: str) -> "Dataset":
        """Returns the data with this note, and with its fingerprint before splitting."""
        source = _hash([self.fingerprint(), [photo.group for photo in self.photos]])
        return dataclasses.replace(self, note=note, source_fingerprint=source)

    def seen_before(self, split: str) -> set[str]:
        """Returns the names of a split's photos that have a copy in train.

        For the test split, a copy in val counts too, because val picks the best epoch.
        """
        earlier = ("train", "val") if split == "test" else ("train",)
        seen = {photo.name for photo in self.photos if photo.split in earlier}
        copied = {
            n for group in self.findings.across_splits if seen.intersection(group) for n in group
        }
        return copied & {photo.name for photo in self.split(split)}


def survey(
    listing: Listing,
    size: int,
    keep_aspect: bool = False,
    skipped: Mapping[str, str] = {},
    hosts: Hosts = ALONE,
) -> Dataset:
    """Decodes the photos and finds their copies. Those in `skipped` count as unreadable."""
    listed = [photo.name for photo in listing.photos]
    skipped = {name: skipped[name] for name in listed if name in skipped}
    wanted = [name for name in listed if name not in skipped]
    decoded, unreadable = cache.build(listing.files, wanted, size, keep_aspect, hosts)
    unreadable = dict(sorted((unreadable | skipped).items()))
    photos = [photo for photo in listing.photos if photo.name in decoded.places]
    if not photos:
        raise UserError(
            f"None of the photos can be read from {listing.files.identity}: "
            f"{some([f'{name}: {reason}' for name, reason in unreadable.items()], 3)}."
        )
    copies = search.find(listing.files, decoded, [photo.name for photo in photos], hosts)
    return Dataset(listing, photos, decoded, Findings.of(listing, photos, copies, unreadable))


def with_classes(listing: Listing, config: ConfigDict) -> Listing:
    """Returns the listing with only the classes that the config's `data` section chooses."""
    known = catalog.CATALOG.get(config.name)
    left_out = set(known.left_out if known else ()) - set(config.include)
    photos = [photo for photo in listing.photos if photo.label not in left_out]
    others = {"Photos of classes that are left out": [photo.name for photo in listing.photos]}
    chosen = _select(photos, config.include, config.exclude)
    return dataclasses.replace(listing, photos=chosen).skipping(others)


def split(
    data: Dataset,
    config: ConfigDict,
    copies: search.Groups | None = None,
    is_fold: bool = False,
    earlier: Mapping[str, str] = {},
) -> Dataset:
    """Holds out the splits that the data lacks, keeping its copies, or these, together.

    A fold gains no test photos, even if it has none of one of several sets. `earlier` has the
    splits that photos had in an earlier run.
    """
    photos = splits.assign(
        data.photos,
        data.cache.digest,
        data.findings.duplicates if copies is None else copies,
        0 if is_fold else config.test_fraction,
        config.val_fraction,
        config.split_seed,
        data.inherited,
        earlier,
    )
    return data.with_photos(photos)


def split_as_in_format_1(data: Dataset, config: ConfigDict) -> Dataset | None:
    """Returns the split that a run of format 1 made of this data, if it could make one."""
    copies = search.find_as_in_format_1(data.cache, [photo.name for photo in data.photos])
    with contextlib.suppress(UserError):
        return split(data, config, copies)
    return None


def without_own_test(photos: list[Photo]) -> list[Photo]:
    """Returns the photos but for those that the data itself holds out for testing."""
    given = splits_by_source(photos)
    test = {source: "test" if "test" in own else "val" for source, own in given.items()}
    return [photo for photo in photos if photo.split != test[photo.source]]


def for_folds(listing: Listing) -> Listing:
    """Returns the listing without the photos that an ordinary run would test on, and no splits.

    A recipe that is chosen by cross-validation can then still be tested on those photos.
    """
    if not (photos := without_own_test(listing.photos)):
        raise UserError(f"The data has only {listing.photos[0].split} photos, and no train.")
    others = {OWN_TEST: [photo.name for photo in listing.photos]}
    return dataclasses.replace(listing, photos=photos).skipping(others).with_fields(split="")


def into_folds(data: Dataset, count: int, seed: int, earlier: Mapping[str, str] = {}) -> Dataset:
    """Returns the data with each photo's fold as its split."""
    digest, copies = data.cache.digest, data.findings.duplicates
    return data.with_photos(
        splits.assign_folds(data.photos, digest, copies, count, seed, data.inherited, earlier)
    )


def fold(data: Dataset, name: str) -> Dataset:
    """Returns data that is in folds, with this fold as test and all other photos as train."""
    return data.with_photos(
        [dataclasses.replace(p, split="test" if p.split == name else "train") for p in data.photos]
    )


def log_summary(data: Dataset, targets: str) -> None:
    """Logs what there is to learn, the size of each split, and the findings."""
    sizes = ", ".join(f"{len(data.split(split)):,} {split}" for split in data.findings.counts)
    log.info("Data: %s; photos: %s%s", targets, sizes, data.note and f" ({data.note})")
    for line in data.findings.lines():
        log.warning("  %s", line)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _select(photos: list[Photo], include: Sequence[str], exclude: Sequence[str]) -> list[Photo]:
    """Returns the photos of the classes that `data.include` and `data.exclude` leave."""
    labels = {label for photo in photos for label in photo.classes}
    spelling = {plain_name(label): label for label in labels} | {label: label for label in labels}
    wanted, unwanted = (
        {
            spelling.get(name) or spelling.get(plain_name(name), name)
            for name in map(composed, names)
        }
        for names in (include, exclude)
    )
    for key, named in (("data.include", wanted), ("data.exclude", unwanted)):
        if absent := sorted(named - labels):
            log.warning("%s names classes that the data lacks: %s", key, some(absent, 20))
    kept = ((wanted or labels) | {NO_LABELS}) - unwanted
    if not kept & labels:
        raise UserError(
            f"data.include and data.exclude leave none of {some(sorted(labels))}. "
            "To use every class, clear them: --config.data.include= --config.data.exclude="
        )
    chosen = [
        photo.with_labels(kept.intersection(photo.labels)) if photo.labels else photo
        for photo in photos
        if kept.intersection(photo.classes)
    ]
    if lost := lost_splits(photos, chosen):
        raise UserError(f"data.include and data.exclude leave no photo in {lost[0]}.")
    return chosen


def check_readable(listed: list[Photo], data: Dataset, limit: float) -> None:
    """Refuses data in which the share of unreadable photos exceeds `limit` in any split.

    Splits and sets are checked apart, so that many training photos cannot hide a lost test folder.
    One unreadable photo is allowed, unless it is the only photo of its split.
    """
    for source, split in sorted({(photo.source, photo.split) for photo in listed}):
        names = [photo.name for photo in listed if (photo.source, photo.split) == (source, split)]
        bad = [f"{n}: {data.findings.unreadable[n]}" for n in names if n not in data.cache.places]
        if len(bad) == len(names) or (len(bad) > 1 and len(bad) > limit * len(names)):
            raise UserError(
                f"{len(bad):,} of {len(names):,} {split + ' ' if split else ''}photos cannot be "
                f"read, more than data.max_unreadable ({limit:g}) allows: {some(bad)}.\n"
                "`cdnet audit` lists them all. Fix or remove them, or raise that setting."
            )
