"""Hold out val and test photos, or deal photos into folds: by class, in whole groups, by a seed."""

import collections
import dataclasses
import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence

import scipy

from cdnet.data.listing import Photo, splits_by_source
from cdnet.runtime.console import log, some
from cdnet.runtime.errors import UserError

INHERITED = "inherited"  # In place of a fold, this marks a photo that every fold trains on.


def assign(
    photos: Sequence[Photo],
    digest: Callable[[str], str],
    copies: Sequence[Sequence[str]],
    test_fraction: float,
    val_fraction: float,
    seed: int,
    inherited: Collection[str] = (),
    earlier: Mapping[str, str] = {},
) -> list[Photo]:
    """Returns the photos, each with a split. Splits that the data gives are kept.

    However, val becomes test if the data has no test split. A photo whose digest is `inherited`,
    because an earlier model learnt from it, is never held out. Each of several sets holds out the
    splits that it lacks. `earlier` has an earlier run's splits by the photos' names, which those
    photos and their groups keep.
    """
    given = {photo.split for photo in photos}
    if not given & {"", "train"}:
        raise UserError(f"The data has only {' and '.join(sorted(given))} photos, and no train.")
    tested = {source for source, own in splits_by_source(photos).items() if "test" in own}
    split = {
        p.name: "test" if p.split == "val" and p.source not in tested else p.split or "train"
        for p in photos
    }
    # A photo with several labels is stratified by its rarest, which has the most to lose.
    counts = collections.Counter(label for photo in photos for label in photo.classes)
    strata = [
        dataclasses.replace(photo, label=min(photo.classes, key=counts.__getitem__))
        for photo in photos
    ]
    groups = inseparable(strata, copies)
    before = _earlier_sides(groups, earlier)
    learnt = [group for group in groups if any(digest(p.name) in inherited for p in group)]
    seen = {photo.name for group in learnt for photo in group}
    sources = dict.fromkeys(photo.source for photo in photos if split[photo.name] == "train")
    for name, fraction in (("test", test_fraction), ("val", val_fraction)):
        settled = {photo.source for photo in photos if split[photo.name] == name}
        for source in (each for each in sources if fraction and each not in settled):
            free, held = _choices(groups, split, source, settled, name)
            held = [photo for photo in held if photo.name not in seen]
            fixed = {n: side == name for n, side in before.items()} | dict.fromkeys(seen, False)
            held += _hold_out(free, fraction, f"{seed} {name}", digest, fixed)
            split |= dict.fromkeys((photo.name for photo in held), name)
            settled.add(source)
            if source and not held:
                log.warning("No photos of '%s' can be held out as %s.", source, name)
        if fraction and name not in split.values():
            _object_to_empty(name, bool(seen), bool(earlier))
    return [dataclasses.replace(photo, split=split[photo.name]) for photo in photos]


def _earlier_sides(groups: list[list[Photo]], earlier: Mapping[str, str]) -> dict[str, str]:
    """Returns the earlier split or fold of each photo's group, by the photo's name.

    A group that now joins photos from several sides would leak, so it counts as new. Photos that
    the data itself holds out stay where they are, and have no say.
    """
    before: dict[str, str] = {}
    for group in groups:
        movable = [photo.name for photo in group if photo.split in ("", "train")]
        if len(sides := {earlier[name] for name in movable if name in earlier}) == 1:
            before |= dict.fromkeys(movable, sides.pop())
    return before


def _choices(
    groups: list[list[Photo]], split: dict[str, str], source: str, settled: set[str], name: str
) -> tuple[list[list[Photo]], list[Photo]]:
    """Returns a set's groups that it may hold out as the split `name`, and photos that it must.

    The `settled` sets have that split already. A group that reaches into them follows its photos
    there.
    """
    free, bound = [], []
    for group in groups:
        own = [p for p in group if p.source == source and split[p.name] == "train"]
        elsewhere = {split[photo.name] for photo in group if photo.source in settled}
        if name in elsewhere:
            bound += own
        elif own and not elsewhere:
            free.append(own)
    return free, bound


def _object_to_empty(split: str, has_inherited: bool, has_earlier: bool) -> None:
    """Says why no photo can be held out. A run can do without val, but not without test."""
    if has_earlier:
        reason = (
            f"No {split} photo of the earlier run is in the data, and no new one can be spared."
        )
        if split == "test":
            raise UserError(f"{reason} Add photos, or train in another --workdir without that run.")
        log.warning("%s", reason)
    elif split == "val" and has_inherited:
        log.warning("The earlier model learnt from all photos that could be val.")
    elif split == "val":
        log.warning("No photos can be held out as val without leaving a class untrained.")
    elif has_inherited:
        raise UserError(
            "The earlier model learnt from all photos that could be held out as test, or "
            "from their copies. Add photos that it has not seen, or train without "
            "model.start_from or model.teacher."
        )
    else:
        raise UserError(
            "No photos can be held out as test without leaving a class untrained. Each class needs "
            "several photos that are not copies, and not all in one group."
        )


def fold_names(count: int) -> list[str]:
    """Returns the names of a cross-validation's folds."""
    return [f"fold-{number}" for number in range(1, count + 1)]


def assign_folds(
    photos: Sequence[Photo],
    digest: Callable[[str], str],
    copies: Sequence[Sequence[str]],
    count: int,
    seed: int,
    inherited: Collection[str] = (),
    earlier: Mapping[str, str] = {},
) -> list[Photo]:
    """Returns the photos, each with one of the `fold_names` as its split.

    The largest groups are placed first, and then those with the rarest labels. Each goes to the
    fold that has the smallest share of its labels so far. A group with a photo whose digest is
    `inherited` is in no fold, and one that has a fold in `earlier` keeps it.
    """
    groups = [
        group
        for group in inseparable(photos, copies)
        if not any(digest(photo.name) in inherited for photo in group)
    ]
    if len(groups) < count:
        raise UserError(
            f"data.folds={count} needs as many photos that can be held out apart, and there are "
            f"{len(groups)}. A group counts as one, and so do the copies of a photo."
            + (" Those that the earlier model learnt from do not count." if inherited else "")
        )

    def labels(group: list[Photo]) -> list[str]:
        """Each of several sets is spread over the folds, like a class."""
        return sorted(f"{p.source}/" * bool(p.source) + name for p in group for name in p.classes)

    totals = collections.Counter(label for group in groups for label in labels(group))
    spread = collections.Counter(label for group in groups for label in set(labels(group)))
    if scarce := sorted(label for label in spread if spread[label] < count):
        log.warning("Too few photos or groups for every fold to test them: %s", some(scarce, 10))

    before = _earlier_sides(groups, {n: f for n, f in earlier.items() if f in fold_names(count)})

    def order(group: list[Photo]) -> tuple[object, ...]:
        rarest = min((totals[label], label) for label in labels(group))
        return (
            group[0].name not in before,
            -len(group),
            rarest,
            _rank(group, f"{seed} folds", digest),
        )

    held = {name: collections.Counter[str]() for name in fold_names(count)}
    sizes, split = dict.fromkeys(held, 0), dict[str, str]()
    for group in sorted(groups, key=order):
        own = labels(group)
        # This sum ranks the folds by the growth of their squared shares of the classes.
        costs = {name: sum(held[name][c] / totals[c] ** 2 for c in own) for name in held}
        fold = before.get(group[0].name) or min(held, key=lambda name: (costs[name], sizes[name]))
        held[fold].update(own)
        sizes[fold] += len(group)
        split |= dict.fromkeys((photo.name for photo in group), fold)
    return [dataclasses.replace(p, split=split.get(p.name, INHERITED)) for p in photos]


def _rank(group: list[Photo], salt: str, digest: Callable[[str], str]) -> bytes:
    """Returns a group's place in a random order.

    A hash of the files' bytes, unlike a library's shuffle, is the same on every machine, in every
    version, and wherever the files lie.
    """
    first = min(digest(photo.name) for photo in group)
    return hashlib.sha256(f"{salt} {first}".encode()).digest()


def inseparable(photos: Sequence[Photo], copies: Sequence[Sequence[str]]) -> list[list[Photo]]:
    """Returns the photos in groups, joined by their own `group` and by being copies."""
    by_name = {photo.name: photo for photo in photos}
    joined, member = (
        scipy.cluster.hierarchy.DisjointSet(by_name),
        {photo.group: photo.name for photo in photos},
    )
    for photo in photos:
        if photo.group:
            joined.merge(photo.name, member[photo.group])
    for names in copies:
        for name in names[1:]:
            joined.merge(names[0], name)
    return [[by_name[name] for name in sorted(group)] for group in joined.subsets()]


def _hold_out(
    groups: list[list[Photo]],
    fraction: float,
    salt: str,
    digest: Callable[[str], str],
    fixed: Mapping[str, bool],
) -> list[Photo]:
    """Returns about this fraction of each class, in whole groups.

    `fixed` says of some photos, by name, whether they are held out. The other groups are visited in
    a random order, and taken if they bring the counts nearer to their targets.
    """
    left = collections.Counter(photo.label for group in groups for photo in group)
    needed = {label: max(fraction * count, 1) for label, count in left.items()}
    held, rejected = [], []
    for group in sorted(groups, key=lambda g: (g[0].name not in fixed, _rank(g, salt, digest))):
        counts = collections.Counter(photo.label for photo in group)
        spares_classes = all(count < left[label] for label, count in counts.items())
        if not fixed.get(group[0].name, spares_classes):
            continue
        # This is the change in the squared distance between the held counts and their targets.
        change = sum(count * (count - 2 * needed[label]) for label, count in counts.items())
        if change < 0 or group[0].name in fixed:
            held += group
            left.subtract(counts)
            for label, count in counts.items():
                needed[label] -= count
        else:
            rejected.append((change, group))
    # Where every group is too large, the nearest one is better than no held-out set.
    return held or min(rejected, key=lambda entry: entry[0], default=(0, []))[1]
