"""The problems in a data set that its file names, labels and duplicates reveal."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from cdnet.data.listing import UNLABELLED, Listing, Photo, Skipped, skipped_lines
from cdnet.runtime.console import some

MIN_REPORTED_IMBALANCE = 10
SPLITS = ("", "train", "val", "test")


@dataclasses.dataclass(frozen=True)
class Findings:
    """The photo counts and the problems of a data set, as the log and the audit report them."""

    reading: str  # A sentence that says how the layout was understood.
    counts: dict[str, dict[str, int]]  # By split ("all" where there is none), then by class.
    unreadable: dict[str, str]  # The reason, by the photo's name.
    unlabelled: list[str]
    skipped: Skipped  # The photos and tables that are not used, other than unreadable photos.
    duplicates: list[list[str]]  # Each group holds the names of the copies of one photo.
    across_splits: list[list[str]]  # The groups of copies that span several splits.
    label_conflicts: list[list[str]]  # The groups of copies whose labels differ.
    groups_across_splits: list[str]  # The values of `Photo.group` that span several splits.
    missing_classes: dict[str, list[str]]  # The classes with no photo, by split.
    unshared_classes: dict[str, list[str]]  # The classes that no other set has, by set.
    lacks_leaf_map: bool
    imbalance: float  # The size of the largest class divided by that of the smallest.

    @classmethod
    def of(
        cls,
        listing: Listing,
        photos: Sequence[Photo],
        copies: list[list[str]],
        unreadable: dict[str, str],
    ) -> "Findings":
        """Returns the findings for these readable photos of a listing."""
        by_name = {photo.name: photo for photo in photos}
        totals = collections.Counter(label for photo in photos for label in photo.classes)
        tally = collections.Counter((p.split, label) for p in photos for label in p.classes)
        given = {split for split, _ in tally}
        folds = sorted(given.difference(SPLITS), key=lambda name: (len(name), name))
        counts: dict[str, dict[str, int]] = {
            split or "all": {label: tally[split, label] for label in sorted(totals)}
            for split in (*SPLITS, *folds)
            if split in given
        }
        sides = collections.Counter(g for g, _ in {(p.group, p.split) for p in photos if p.group})
        absent = {split: [c for c, n in row.items() if not n] for split, row in counts.items()}
        return cls(
            reading=listing.reading(),
            counts=counts,
            unreadable=unreadable,
            unlabelled=listing.skipped.get(UNLABELLED, []),
            skipped=listing.skipped,
            duplicates=copies,
            across_splits=[g for g in copies if len({by_name[n].split for n in g}) > 1],
            label_conflicts=[g for g in copies if len({by_name[n].label for n in g}) > 1],
            groups_across_splits=sorted(group for group, count in sides.items() if count > 1),
            missing_classes={split: labels for split, labels in absent.items() if labels},
            unshared_classes=_unshared_classes(photos),
            lacks_leaf_map=listing.lacks_leaf_map,
            imbalance=max(totals.values(), default=1) / min(totals.values(), default=1),
        )

    def lines(self) -> Iterator[str]:
        """Yields one sentence for each kind of problem that was found."""
        if self.unreadable:
            reasons = [f"{name}: {reason}" for name, reason in self.unreadable.items()]
            yield f"Unreadable photos, skipped: {len(reasons):,} ({some(reasons, 10)})."
        yield from skipped_lines(self.skipped)
        if self.duplicates:
            yield (
                f"Photos that have copies: {sum(map(len, self.duplicates)):,}, in "
                f"{len(self.duplicates):,} group{'s' if len(self.duplicates) > 1 else ''}; "
                f"groups across splits: {len(self.across_splits):,}; "
                f"groups under different labels: {len(self.label_conflicts):,}."
            )
        if self.groups_across_splits:
            yield f"Groups that lie in more than one split: {some(self.groups_across_splits)}."
        for split, labels in self.missing_classes.items():
            cost = " Their photos in other splits count as errors." if split == "train" else ""
            yield f"Classes with no {split} photo: {some(labels, 10)}.{cost}"
        for source, labels in self.unshared_classes.items():
            yield f"Classes that only '{source}' has: {some(labels, 10)}."
        if self.lacks_leaf_map:
            yield (
                "This looks like PlantVillage without its leaf-map.json, so photos of one leaf may "
                "lie on both sides of a split."
            )
        if self.imbalance >= MIN_REPORTED_IMBALANCE:
            yield f"The largest class has {self.imbalance:.0f} times the photos of the smallest."


def _unshared_classes(photos: Sequence[Photo]) -> dict[str, list[str]]:
    """Returns, for each of several sets, the classes that may go by another name in the others."""
    pairs = sorted({(p.source, label) for p in photos if p.source for label in p.classes})
    sets = collections.Counter(label for _, label in pairs)
    unshared: dict[str, list[str]] = {}
    for source, label in pairs:
        if sets[label] == 1:
            unshared.setdefault(source, []).append(label)
    return unshared
