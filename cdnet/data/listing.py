"""The list of labelled photos that every data source returns, and access to their files."""

import dataclasses
import io
import posixpath
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, Literal, Protocol

from fsspec import AbstractFileSystem
from upath import UPath

from cdnet.runtime import paths, threads
from cdnet.runtime.console import some
from cdnet.runtime.retries import open_file, retry

NO_CLASS = "(no class)"  # The label of photos that have only a mask.
NO_LABELS = "(no labels)"  # Where photos can have several labels, this stands for having none.
SEPARATOR = ";"  # It stands between the labels of one photo.
UNLABELLED = "Photos with no class"
ONE_REQUEST_BYTES = 2**26  # An object of at most this size is read whole.

Skipped = dict[str, list[str]]  # The names of unused files, by the reason for skipping them.
Entry = dict[str, Any]  # What fsspec knows of a file, such as its full "name" and its "size".


@dataclasses.dataclass(frozen=True, order=True)
class Photo:
    """One photo's name and annotations, without its pixels."""

    name: str  # Its path from the data's folder, with forward slashes.
    label: str
    split: str = ""  # "train", "val" or "test"; empty where the data has no split.
    group: str = ""  # Photos of one group stay on one side of a split.
    severity: str = ""
    mask: str = ""  # The name of its mask file, if it has one.
    labels: tuple[str, ...] = ()  # In multi-label data, `label` is these joined by SEPARATOR.
    source: str = ""  # The name of its set, if the data is made of several.

    @property
    def classes(self) -> tuple[str, ...]:
        """The photo's labels, whether it can have several or only one."""
        return self.labels or (self.label,)

    def renamed(self, rename: Callable[[str], str]) -> "Photo":
        """Returns the photo with each of its labels renamed."""
        if self.labels:
            return self.with_labels(rename(label) for label in self.labels if label != NO_LABELS)
        return dataclasses.replace(self, label=rename(self.label))

    def with_labels(self, labels: Iterable[str]) -> "Photo":
        """Returns the photo with this set of labels, which may be empty."""
        names = tuple(sorted(set(labels) - {NO_LABELS})) or (NO_LABELS,)
        return dataclasses.replace(self, label=SEPARATOR.join(names), labels=names)


class Files(Protocol):
    """Read access to a source's files by name."""

    @property
    def identity(self) -> str:
        """A path or URL that identifies the source in messages and cache keys."""

    def stamps(self, names: Sequence[str]) -> dict[str, str | Exception]:
        """Returns text for each file that changes whenever it does, or else why it has none."""

    def open(self, name: str) -> IO[bytes]:
        """Opens a file. A read error that outlasts the retries is raised as `ReadFailed`."""


@dataclasses.dataclass(frozen=True)
class Listing:
    """The labelled photos of a source, with how they were found and which files were skipped."""

    files: Files
    photos: list[Photo]
    layout: str = "a list of photos"  # Completes the sentence "The data is read as …".
    tables: tuple[str, ...] = ()  # The names of the tables that were used.
    skipped: Skipped = dataclasses.field(default_factory=dict)
    lacks_leaf_map: bool = False  # Whether this is PlantVillage without its leaf-map.json.
    labelled_by: Literal["folders", "tables", ""] = ""
    class_columns: frozenset[str] = frozenset()  # One table's columns of ones and zeros.
    unlabelled_rows: tuple[
        Photo, ...
    ] = ()  # The tables' photos without a label, with their groups.

    @property
    def is_multi_label(self) -> bool:
        return any(photo.labels for photo in self.photos)

    def reading(self) -> str:
        """Returns one sentence that says how the data was understood."""
        labels = sorted(
            {label for photo in self.photos for label in photo.classes} - {NO_CLASS, NO_LABELS}
        )
        given = {photo.split for photo in self.photos}
        splits = ", ".join(split for split in ("train", "val", "test") if split in given)
        classes = f"{len(labels):,} class{'es' if len(labels) > 1 else ''} ({some(labels)})"
        return (
            f"The data is read as {self.layout}: {classes if labels else 'no classes'}; "
            f"{f'its own splits: {splits}' if splits else 'no splits of its own'}."
        )

    def with_fields(self, **fields: Any) -> "Listing":
        """Returns this listing with these fields set in every photo."""
        photos = [dataclasses.replace(photo, **fields) for photo in self.photos]
        return dataclasses.replace(self, photos=photos)

    def skipping(self, skipped: Skipped) -> "Listing":
        """Returns this listing with more skipped files.

        Files that are in use are ignored, and a file that is already skipped keeps its reason.
        """
        merged: Skipped = {}
        known = {*self.tables, *(name for p in self.photos for name in (p.name, p.mask))}
        for kind, names in (*self.skipped.items(), *skipped.items()):
            if new := [name for name in names if name not in known]:
                merged[kind] = merged.get(kind, []) + new
                known.update(new)
        return dataclasses.replace(self, skipped=merged)


def splits_by_source(photos: Iterable[Photo]) -> dict[str, set[str]]:
    """Returns the splits that each set of photos has."""
    splits: dict[str, set[str]] = {}
    for photo in photos:
        splits.setdefault(photo.source, set()).add(photo.split)
    return splits


def lost_splits(before: Iterable[Photo], after: Iterable[Photo]) -> list[str]:
    """Names each split that had photos and has none left, for a message."""
    lost = {(p.source, p.split) for p in before} - {(p.source, p.split) for p in after}
    owners = [(source or "the data", split) for source, split in sorted(lost)]
    return [f"{owner}'s {split} split" if split else owner for owner, split in owners]


def skipped_lines(skipped: Skipped) -> list[str]:
    """Returns a sentence for each kind of file that is not used."""
    return [
        f"{kind}, skipped: {len(names):,} ({some(names, 3)})."
        for kind, names in skipped.items()
        if names
    ]


@dataclasses.dataclass(frozen=True)
class Folder:
    """Files under a local folder or in a bucket."""

    root: UPath
    # The objects that `stamps` has found in a bucket, by name.
    _objects: dict[str, Entry] = dataclasses.field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def identity(self) -> str:
        return str(self.root)

    def stamps(self, names: Sequence[str]) -> dict[str, str | Exception]:
        if paths.is_local(self.root):
            return {name: self._stamp_on_disk(name) for name in names}
        return self._stamps_in_bucket(names)

    def open(self, name: str) -> IO[bytes]:
        if (entry := self._objects.get(name)) and entry["size"] <= ONE_REQUEST_BYTES:
            return io.BytesIO(retry(lambda: self.root.fs.cat_file(entry["name"]), name))
        return open_file(self.root.fs, self.path(name))

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def path(self, name: str) -> str:
        """Returns a file's full path, with accents in the Unicode form that the disk uses."""
        path, *others = (posixpath.join(self.root.path, each) for each in _spellings(name))
        return next(filter(self.root.fs.exists, (path, *others)), path) if others else path

    def _stamp_on_disk(self, name: str) -> str | Exception:
        try:
            return _stamp(retry(lambda: self.root.fs.info(self.path(name)), name))
        except (OSError, ValueError) as error:
            return error

    def _stamps_in_bucket(self, names: Sequence[str]) -> dict[str, str | Exception]:
        """Lists the objects' folders, since one request then tells of a thousand objects."""

        def entries(folder: str) -> dict[str, Entry]:
            try:
                return list_folder(self.root.fs, folder)
            except (FileNotFoundError, ValueError):
                return {}

        places = {
            name: [posixpath.split(posixpath.join(self.root.path, s)) for s in _spellings(name)]
            for name in names
        }
        folders = sorted({folder for each in places.values() for folder, _ in each})
        listed = dict(zip(folders, threads.map_requests(entries, folders), strict=True))
        stamps: dict[str, str | Exception] = dict.fromkeys(names, FileNotFoundError())
        for name, each in places.items():
            if found := [listed[folder][file] for folder, file in each if file in listed[folder]]:
                self._objects[name] = {"name": found[0]["name"], "size": found[0]["size"]}
                stamps[name] = _stamp(found[0])
        return stamps


def list_folder(fs: AbstractFileSystem, path: str) -> dict[str, Entry]:
    """Returns the files that a folder holds at this moment, by their names."""
    fs.invalidate_cache(path)
    listed = retry(lambda: fs.ls(path, detail=True), path)
    return {posixpath.basename(e["name"]): e for e in listed if e["type"] != "directory"}


def _stamp(entry: Entry) -> str:
    return " ".join(str(entry.get(key)) for key in ("size", "mtime", "created", "generation"))


def _spellings(name: str) -> list[str]:
    """Returns a name, and any other Unicode forms that it may have on a disk."""
    return list(dict.fromkeys((name, composed(name), unicodedata.normalize("NFD", name))))


def composed(text: str) -> str:
    """Returns text in Unicode's composed form (NFC). macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", text)
