"""Find the photos without a label that a student can learn from, with its teacher's answers."""

import dataclasses
from collections.abc import Mapping, Sequence

from cdnet.data import dataset, splits
from cdnet.data.dataset import Dataset, Unlabelled
from cdnet.data.listing import NO_CLASS, UNLABELLED, Listing, Photo
from cdnet.data.sources import vocabulary
from cdnet.runtime.hosts import Hosts


def survey(
    listing: Listing,
    reserved: Sequence[Photo],
    size: int,
    keep_aspect: bool,
    skipped: Mapping[str, str],
    hosts: Hosts,
) -> Dataset:
    """Does what `dataset.survey` does, and gives the data its unlabelled photos too.

    The `reserved` test photos are not in the listing, and their fellows must not be learnt either.
    """
    extra = {photo.name: photo for photo in _candidates(listing)}
    everything = dataclasses.replace(listing, photos=[*listing.photos, *reserved, *extra.values()])
    data = dataset.survey(everything, size, keep_aspect, skipped, hosts)
    groups = [
        Unlabelled(own, [photo.name for photo in group if photo.name not in extra])
        for group in splits.inseparable(data.photos, data.findings.duplicates)
        if (own := [photo for photo in group if photo.name in extra])
    ]
    left = [name for name in listing.skipped.get(UNLABELLED, []) if name not in extra]
    listing = dataclasses.replace(listing, skipped=listing.skipped | {UNLABELLED: left})
    data = dataclasses.replace(data, listing=listing, unlabelled=sorted(groups))
    return data.with_photos([photo for photo in listing.photos if photo.name in data.cache.places])


def _candidates(listing: Listing) -> list[Photo]:
    """Returns the unlabelled photos, but for those that a table or a folder holds out."""
    rows, photos = {photo.name: photo for photo in listing.unlabelled_rows}, []
    for name in sorted(listing.skipped.get(UNLABELLED, [])):
        row = rows.get(name, Photo(name, ""))
        # The folders above the data's own say nothing about a split.
        folders = [] if name.startswith("/") else name.split("/")[:-1]
        if not {row.split, *map(vocabulary.split_within, folders)} & {"val", "test"}:
            photos.append(Photo(name, NO_CLASS, group=row.group))
    return photos
