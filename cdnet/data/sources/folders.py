"""Read class folders, with or without train, val and test folders among them."""

import collections
import posixpath
from collections.abc import Collection, Mapping

from cdnet.data.listing import UNLABELLED, Folder, Listing, Photo, composed
from cdnet.data.sources import class_levels, vocabulary
from cdnet.data.sources.class_levels import Ambiguous, Path
from cdnet.data.sources.hints import Hints, how_to_set
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError

Paths = dict[str, Path]  # For each folder that holds photos, the parts that may name its class.


def read(folder: Folder, names: Collection[str], hints: Hints) -> Listing:
    """Labels these photos by the folders that they lie in."""
    counts = collections.Counter(map(posixpath.dirname, names))
    splits, paths = separate_splits(counts)
    paths = _without_wrappers(paths, splits)
    _check_splits(folder, paths, splits)
    if hints.needs_classes and not hints.levels:
        _check_side_by_side(folder, paths, splits)
    by_path: collections.Counter[Path] = collections.Counter()
    for place, path in paths.items():
        by_path[path] += counts[place]
    levels = _levels(by_path, hints, folder)
    by_folder = class_levels.labels(by_path, levels)

    photos, unlabelled = [], []
    for name in names:
        place = posixpath.dirname(name)
        if place in paths and (label := by_folder[paths[place]]):
            photos.append(Photo(name, label, splits[place]))
        else:
            unlabelled.append(name)
    layout = "class folders"
    if any(len(path) > 1 for path in by_path):
        numbers = " and ".join(str(level + 1) for level in levels)
        layout += f" at level{'s' if len(levels) > 1 else ''} {numbers} of {max(map(len, by_path))}"
    return Listing(folder, photos, layout, skipped={UNLABELLED: unlabelled}, labelled_by="folders")


def separate_splits(places: Collection[str]) -> tuple[dict[str, str], Paths]:
    """Returns each folder's split, and its path without the parts that name no class."""
    parts = {place: tuple(composed(place).split("/")) if place else () for place in places}
    children = collections.defaultdict(set)
    for path in parts.values():
        for depth, part in enumerate(path):
            children[path[:depth]].add(part)
    named = _split_folders(children)
    splits, paths = dict.fromkeys(places, ""), {}
    for place, path in parts.items():
        kept = []
        for depth, part in enumerate(path):
            repeats_parent = depth and part.casefold() == path[depth - 1].casefold()
            if repeats_parent and (len(children[path[:depth]]) == 1 or path[:depth] in named):
                continue  # An archive often holds one folder of its own name.
            if split := named.get(path[: depth + 1]):
                splits[place] = split
            elif not vocabulary.is_container(part):
                kept.append(part)
        paths[place] = tuple(kept)
    return splits, paths


def check_all_or_none_split(root: object, splits: Mapping[str, str]) -> None:
    """Refuses photos without a split beside photos with one. `splits` has each photo's."""
    if any(splits.values()) and (loose := [name for name, split in splits.items() if not split]):
        raise UserError(
            f"{root} has split folders, and photos outside them: {some(loose, 3)}. Move those, or "
            "rename their folder to train, val or test."
        )


def _split_folders(children: Mapping[Path, set[str]]) -> dict[Path, str]:
    """Returns the split of each folder that is one.

    A name such as `seg_train` counts only beside one for another split, such as `seg_test`.
    """
    named = {}
    for parent, names in children.items():
        mentions = {name: split for name in names if (split := vocabulary.split_within(name))}
        are_splits = len(set(mentions.values())) == len(mentions) > 1
        for name, split in mentions.items():
            if are_splits or vocabulary.split_named(name):
                named[(*parent, name)] = split
    return named


def _without_wrappers(paths: Paths, splits: Mapping[str, str]) -> Paths:
    """Drops wrappers, which enclose all the data or a whole split, and unlabelled folders."""
    paths = _unwrapped(
        {place: p for place, p in paths.items() if not any(map(vocabulary.is_unlabelled, p))}
    )
    if not any(splits[place] for place in paths):
        return paths
    by_split = {
        split: {place: path for place, path in paths.items() if splits[place] == split}
        for split in ("train", "val", "test", "")
    }
    result = _unwrapped(by_split["train"])
    known = _top_folders(result)
    outside = {
        place: path
        for place, path in by_split[""].items()
        if not (known and len(path) == 1 and vocabulary.is_to_predict(path[0]))
    }
    known = known or _top_folders(outside)
    for split in ("val", "test"):
        held_out = _unwrapped(by_split[split], known)
        if not _is_wrapper(_top_folders(held_out), known):
            result |= held_out
    return result | outside


def _is_wrapper(tops: set[str], classes: set[str]) -> bool:
    """Returns whether a split has one folder, such as `upload`, that cannot be a class."""
    if len(tops) != 1 or len(classes) < 2:
        return False
    (top,) = tops
    return not vocabulary.is_condition(top) and top.casefold() not in map(str.casefold, classes)


def _unwrapped(paths: Paths, classes: Collection[str] = ()) -> Paths:
    """Removes the top folder for as long as it is the only one, and is not a class."""
    paths = {place: path for place, path in paths.items() if path}
    while len(tops := _top_folders(paths)) == 1:
        (top,), inner = tops, {place: path[1:] for place, path in paths.items() if path[1:]}
        is_one_class = vocabulary.is_condition(top) and all(
            len(path) == 1 and vocabulary.is_place_or_date(path[0]) for path in inner.values()
        )
        if not inner or top in classes or is_one_class:
            break
        paths = inner
    return paths


def _top_folders(paths: Paths) -> set[str]:
    return {path[0] for path in paths.values()}


def _check_splits(folder: Folder, paths: Paths, splits: Mapping[str, str]) -> None:
    """Refuses data that has photos both inside and outside its split folders."""
    inside, outside = ([p for p in sorted(paths) if bool(splits[p]) == b] for b in (True, False))
    if inside and outside:
        raise Ambiguous(
            f"{folder.root} has photos in split folders, such as '{inside[0]}', and outside them, "
            f"in {some(outside, 3)}. Those could be for training, or no part of the data. Move "
            "them into a split folder or away, or give the path of only one part."
        )


def _check_side_by_side(folder: Folder, paths: Paths, splits: Mapping[str, str]) -> None:
    """Refuses a folder such as `figures/` beside `data/rust/`, which may or may not be a class."""
    by_split: dict[str, dict[str, set[str]]] = {}
    for place, (top, *_) in paths.items():
        # A name may occur more than once in a path, as in `rust/rust`, and any may be the class.
        parts = composed(place).split("/")
        for parent in ("/".join(parts[:depth]) for depth, part in enumerate(parts) if part == top):
            by_split.setdefault(splits[place], {}).setdefault(parent, set()).add(top)
    for tops in by_split.values():
        if not (set.intersection(*tops.values()) or set().union(*tops.values()) in tops.values()):
            places = [posixpath.join(parent, min(tops[parent])) for parent in tops]
            raise Ambiguous(
                f"In {folder.root}, the folders {some(sorted(places))} do not lie side by side, so "
                "they may not all be classes. Give the path of the folder that holds the classes "
                f"or, if all are, {how_to_set('class_levels', '1')}."
            )


def _levels(counts: Mapping[Path, int], hints: Hints, folder: Folder) -> list[int]:
    """Returns the levels that name the class: those in the hints, or else inferred ones."""
    if not hints.levels:
        return class_levels.choose(counts, str(folder.root)) if hints.needs_classes else [0]
    if max(hints.levels) >= (depth := max(map(len, counts), default=0)):
        raise UserError(
            f"The class levels are set to {hints.class_levels}, and {folder.root} has {depth} "
            "levels of folders besides its splits and wrappers."
        )
    return hints.levels
