"""A CSV with the columns image and label, and optionally split, group, severity and mask."""

import csv
import dataclasses
import io
import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence

from upath import UPath

from cdnet import tables
from cdnet.console import some
from cdnet.data import grades
from cdnet.data.listing import NO_CLASS, SPLIT_NAMES, Folder, Listing, Photo, composed
from cdnet.data.sources import folders, masked
from cdnet.errors import UserError

COLUMNS = ("image", "label", "split", "group", "severity", "mask")
DELIMITERS = ",;\t"
HEADER_WITHIN_LINES = 50
MAX_BYTES = 500 * 10**6


class NotAManifest(UserError):
    """The file has no header with the needed columns."""


def read(path: UPath, label_column: str = "label", photo_folder: str = "") -> Listing:
    photos: dict[str, tuple[int, Photo]] = {}
    for line, row in _rows(path, label_column):
        where = f"{path}, line {line}"
        row.setdefault("label", NO_CLASS)
        for column in ("image", "label"):
            if not row[column]:
                raise UserError(f"{where}: the {column} is empty. Fill it in, or delete the row.")
        split = row.get("split", "")
        if split and split.lower() not in SPLIT_NAMES:
            raise UserError(f"{where}: the split '{split}' is not train, val or test.")
        photo = Photo(
            _file(photo_folder, row["image"]),
            _whole(row["label"]),
            SPLIT_NAMES.get(split.lower(), ""),
            " ".join(composed(_whole(row.get("group", ""))).casefold().split()),
            grades.plain(_whole(row.get("severity", ""))),
            _file(photo_folder, row["mask"]) if row.get("mask") else "",
        )
        first_line, first = photos.setdefault(photo.name, (line, photo))
        if first != photo:
            raise UserError(
                f"{where}: '{photo.name}' is also on line {first_line}, with other values. "
                "Keep one of the two rows."
            )
    unsplit = [line for line, photo in photos.values() if not photo.split]
    if 0 < len(unsplit) < len(photos):
        raise UserError(f"{path}, line {unsplit[0]}: the split is empty. Fill in all, or none.")
    return Listing(Folder(path.parent), [photo for _, photo in photos.values()])


def read_from_folder(folder: Folder, names: Sequence[str]) -> Listing | None:
    """The manifest that lies in a folder, unless class folders say the same."""
    found = {}
    for name in names:
        if "/" not in name and name.lower().endswith((".csv", ".tsv")):
            try:
                found[name] = read(folder.root / name)
            except NotAManifest:
                continue
    if not found:
        return None
    listing = next(iter(found.values()))
    by_folder = (masked.read(folder, names) or folders.read(folder, names)).photos
    if len(found) == 1 and len({photo.label for photo in by_folder}) < 2:
        beside = {photo.name: photo.mask for photo in by_folder}
        photos = [
            dataclasses.replace(p, mask=p.mask or beside.get(p.name, "")) for p in listing.photos
        ]
        return dataclasses.replace(listing, photos=photos)
    if all(set(listing.photos) <= set(by_folder) for listing in found.values()):
        return None
    raise UserError(
        f"The photos in {folder.root} can be labelled in more than one way: it holds "
        f"{some(list(found))}. Give the path of one CSV, or move the CSVs out to use the folders."
    )


def _file(folder: str, cell: str) -> str:
    return posixpath.normpath(posixpath.join(folder, cell.replace("\\", "/")))


def _whole(cell: str) -> str:
    """Spreadsheets and pandas write the label 3 as 3.0."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", cell)


def _rows(path: UPath, label_column: str) -> Iterator[tuple[int, dict[str, str]]]:
    lines = _lines(path)
    start, delimiter, header = _header(path, lines, label_column)
    for column in COLUMNS:
        if header.count(column) > 1:
            raise UserError(f"{path} has two columns named '{column}'. Keep one.")
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for raw in reader:
            cells = [tables.unescape(cell.strip()) for cell in raw]
            if any(cells[len(header) :]):
                raise UserError(
                    f"{path}, line {line}: more cells than the header has. "
                    f"Put quotes around text that holds {delimiter!r}."
                )
            if any(cells) and _names(cells, label_column) != header:
                row = dict(itertools.zip_longest(header, cells, fillvalue=""))
                if any("\n" in row.get(column, "") for column in COLUMNS):
                    raise csv.Error("a cell runs over several lines")
                yield line, row
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Check the quotes in this row.") from error


def _lines(path: UPath) -> list[str]:
    if path.stat().st_size > MAX_BYTES:
        raise NotAManifest(f"{path} is larger than a manifest may be ({MAX_BYTES // 10**6} MB).")
    content = path.read_bytes()
    try:
        return io.StringIO(content.decode("utf-8-sig"), newline=None).readlines()
    except UnicodeDecodeError as error:
        might_be_one = re.search(b"label|mask", content.replace(b"\0", b"").lower())
        raise (UserError if might_be_one else NotAManifest)(
            f'{path} is not UTF-8 text. Save a table as "CSV UTF-8"; unpack an archive first.'
        ) from error


def _header(path: UPath, lines: list[str], label_column: str) -> tuple[int, str, list[str]]:
    """The header's line number, delimiter and column names."""
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES], start=1):
        for delimiter in DELIMITERS:
            text = line[: csv.field_size_limit()]
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            names = _names(cells, label_column)
            if "image" in names and ("label" in names or "mask" in names):
                return number, delimiter, names
    raise NotAManifest(
        f"{path} needs a header with the columns image and {label_column}, separated by commas, "
        f"semicolons or tabs. It starts with {''.join(lines[:1]).strip()[:80]!r}."
    )


def _names(cells: list[str], label_column: str) -> list[str]:
    names = [cell.strip().lower() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return ["label" if name == label_column else name for name in names]
