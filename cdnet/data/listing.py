"""What every source of photos returns."""

import dataclasses
import posixpath
import unicodedata
from collections.abc import Iterator
from typing import IO, Protocol

from upath import UPath

SPLIT_NAMES = {
    word + ending: split
    for split, words in {
        "train": ("train", "training"),
        "val": ("val", "valid", "validation"),
        "test": ("test", "testing"),
    }.items()
    for word in words
    for ending in (
        "",
        *(gap + noun for gap in ("", " ", "_", "-") for noun in ("set", "data", "images")),
    )
}
NO_CLASS = "(no class)"  # The label of photos that have only a mask.
LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}  # And whatever starts with a dot.


@dataclasses.dataclass(frozen=True, order=True)
class Photo:
    name: str  # Its path from the data's folder, with forward slashes.
    label: str
    split: str = ""  # "train", "val" or "test"; empty where the data has no split.
    group: str = ""  # Photos of one group stay on one side of a split.
    severity: str = ""
    mask: str = ""  # Its mask's name.


class Files(Protocol):
    @property
    def identity(self) -> str:
        """Where the files are."""

    def stamp(self, name: str) -> str:
        """Text that changes whenever the file does."""

    def open(self, name: str) -> IO[bytes]: ...


@dataclasses.dataclass(frozen=True)
class Listing:
    files: Files
    photos: list[Photo]
    ignored: list[str] = dataclasses.field(default_factory=list)  # Photos with no class.


@dataclasses.dataclass(frozen=True)
class Folder:
    """Files under a local folder or in a bucket."""

    root: UPath

    @property
    def identity(self) -> str:
        return str(self.root)

    def stamp(self, name: str) -> str:
        info = self.root.fs.info(self._path(name))
        return " ".join(str(info.get(key)) for key in ("size", "mtime", "created", "generation"))

    def open(self, name: str) -> IO[bytes]:
        return self.root.fs.open(self._path(name), "rb")

    def _path(self, name: str) -> str:
        """A table may spell an accent otherwise than the disk does."""
        path = posixpath.join(self.root.path, name)
        if name.isascii():
            return path
        others = (
            posixpath.join(self.root.path, unicodedata.normalize(form, name))
            for form in ("NFC", "NFD")
        )
        return next(filter(self.root.fs.exists, (path, *others)), path)

    def walk(self, folder: str = "", above: tuple[int | None, ...] = ()) -> Iterator[str]:
        """Every file's name, without litter. Links are followed, unless they lead in a circle."""
        path = posixpath.join(self.root.path, folder)
        inode = self.root.fs.info(path).get("ino")
        if inode and inode in above:
            return
        for entry in self.root.fs.ls(path, detail=True):
            name = entry["name"].removeprefix(path).strip("/")
            if not name or name.startswith(".") or name.lower() in LITTER:
                continue
            if entry["type"] == "directory" or (
                entry.get("islink") and self.root.fs.isdir(entry["name"])
            ):
                yield from self.walk(f"{folder}{name}/", (*above, inode))
            else:
                yield folder + name


def composed(text: str) -> str:
    """One spelling for accented letters, which macOS stores decomposed."""
    return unicodedata.normalize("NFC", text)
