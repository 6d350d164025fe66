"""Find out which columns of a table hold the photo, its class and its split."""

import functools
import re
from collections.abc import Sequence

from upath import UPath

from cdnet.data.listing import NO_CLASS, NO_LABELS, SEPARATOR
from cdnet.data.sources import annotations, vocabulary
from cdnet.data.sources.class_levels import JOINER
from cdnet.data.sources.hints import how_to_set
from cdnet.data.sources.inventory import has_photo_suffix
from cdnet.data.sources.table_text import NotAManifest, Table
from cdnet.runtime import tables
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError

STANDARD_NAMES = ("image", "label", "split", "group", "severity", "mask")  # These take precedence.
# These match the other usual column names, in lower case and without separators.
IMAGE = (
    r"(image|img|photo|picture|file)s?(id|(file)?(name|path)|file)?s?|(full|rel|relative)?paths?"
)
ROW_NAME = r"id|idcode|name"
LABEL = r"(labels?|class|classes|category|diseases?|diagnosis|condition|target)"
LABEL += r"(id|idx|index|name|names|number|num|code|type|label|class)?"
CROP = r"(crop|plant|species|host)(name|type)?"
SPLIT = r"is(val|valid|train|test)|k?fold"
BOX = r"xmin|x1|bbox|xcenter"
MAX_UNMARKED = 0.1  # Without a healthy column, at most this share of rows may have no class marked.

Labels = tuple[str, ...]  # The labels of one row. An unlabelled row has none.


class Unlearnable(NotAManifest):
    """The table has annotations that cdnet cannot learn from, such as boxes."""


class NoLabelColumn(NotAManifest):
    """The table lists photos, and none of its columns is known to hold their classes."""


class Columns:
    """A table's cells by column. A column that the table lacks reads as empty cells."""

    needs_labels = True

    def __init__(self, path: UPath, label_column: str):
        self.path, self.label_column = path, label_column
        if self.needs_labels:
            table = Table(path, [self._has_both, self._has_either])
        else:
            table = Table(path, [self._has_either, lambda header: _has(header, IMAGE)], "image")
        self.header, self.keys = table.header, [_key(name) for name in table.header]
        has_boxes = self._named(BOX) or {"x", "y", "width", "height"} <= set(self.keys)
        if self.needs_labels and has_boxes and not {"image", "label"} <= set(self.keys):
            raise Unlearnable(str(annotations.refusal(path, annotations.BOXES)))
        try:
            rows = list(table.rows())
        except UserError as error:
            raise (error if self._has_both(table.header) else NotAManifest(str(error))) from None
        if not rows:
            raise NotAManifest(f"{path} has a header and no rows.")
        self.lines = [line for line, _ in rows]
        self.cells = [list(column) for column in zip(*(cells for _, cells in rows), strict=True)]

    def __getitem__(self, name: str) -> list[str]:
        if len(found := self._named(re.escape(_key(name)))) > 1:
            raise UserError(f"{self.path} has two columns named '{name}'. Keep one.")
        return self._one_line_each(found[0]) if found else [""] * len(self.lines)

    def where(self, row: int) -> str:
        """Returns the file and the line of a row, for a message."""
        return f"{self.path}, line {self.lines[row]}"

    def images(self) -> list[str]:
        """Returns the cells that name the photos."""
        if "image" in self.keys:
            return self["image"]
        files = [
            index
            for index, key in enumerate(self.keys)
            if "mask" not in key and "://" not in self.cells[index][0]
            if any(map(has_photo_suffix, self.cells[index][:20]))
        ]
        files.sort(key=lambda index: -len(self.cells[index][0]))  # A path says more than a name.
        named = self._named(IMAGE)
        if found := [index for index in files if index in named] or named or files:
            return self._one_line_each(found[0])
        found, labels = self._named(ROW_NAME), self._named(LABEL)
        # A table with a row for each class lists the classes, and not photos.
        if not found or any(len(set(self.cells[each])) == len(self.lines) for each in labels):
            raise NotAManifest(f"{self.path} has no column of photos. Name that column image.")
        return self._one_line_each(found[0])

    def splits(self) -> list[str]:
        """Returns the cells that name the splits, which are empty if there is no such column."""
        if "split" in self.keys:
            return self["split"]
        if "isvalid" in self.keys:  # This is fastai's convention.
            return ["val" if _flag(cell) else "train" for cell in self["is_valid"]]
        for cells in self.cells:
            named = [cell for cell in set(cells) if vocabulary.split_named(cell)]
            if named and 2 * sum(map(cells.count, named)) > len(cells):
                return cells
        return self["split"]

    def labels(self, multi_label: bool | None) -> tuple[list[Labels], str]:
        """Returns each row's labels, and a description of the columns that gave them.

        A cell that holds several labels is left whole, for `label_sets` to split.
        """
        if self.class_columns:
            return self._from_flags(self._flag_columns(), multi_label), "a column for each class"
        cells, source = self._label_cells()
        return [(cell,) if cell else () for cell in cells], source

    def _label_cells(self) -> tuple[list[str], str]:
        """Returns one label cell for each row, and a description of the columns that gave them."""
        if self.label_column or "label" in self.keys:
            name = self.label_column or "label"
            names = [name] if _key(name) in self.keys else name.split(",")
            if not all(_key(each) in self.keys for each in names):
                raise NotAManifest(f"{self.path} has no column '{name}': {some(self.header, 10)}.")
            parts = zip(*(_cleaned(self[each]) for each in names), strict=True)
            labels = list(map(_joined, parts))
            return labels, f"the column{'s' if len(names) > 1 else ''} {some(names)}"
        if found := self._named(LABEL):
            return self._with_crop(self._only_label_column(found))
        if "mask" in self.keys:
            return [NO_CLASS] * len(self.lines), "no column"
        raise NoLabelColumn(
            f"{self.path} has no column of labels among {some(self.header, 10)}. Name it label, "
            f"or give {how_to_set('label_column', 'NAME')}."
        )

    @functools.cached_property
    def class_columns(self) -> list[str]:
        """The names of the columns of ones and zeros, if those give the labels."""
        is_named = self.label_column or "label" in self.keys
        return [] if is_named else [self.header[index] for index in self._flag_columns()]

    def differing(self, first: int, second: int) -> list[str]:
        """Returns the columns in which two rows differ, except those for ids and for labels."""
        return [
            name
            for name, key, cells in zip(self.header, self.keys, self.cells, strict=True)
            if cells[first] != cells[second] and not re.fullmatch(f"{IMAGE}|{ROW_NAME}|index|", key)
            if not re.fullmatch(f"{LABEL}|{self._label_pattern}", key)
            if name not in self.class_columns
        ]

    def says_more(self) -> bool:
        """Returns whether the table gives its photos a split or a group."""
        return any(self.splits()) or any(self["group"])

    def _has_both(self, header: list[str]) -> bool:
        """Returns whether a header has a column of photos and one of labels or masks."""
        return _has(header, f"{IMAGE}|{ROW_NAME}") and _has(header, f"{self._label_pattern}|mask")

    def _has_either(self, header: list[str]) -> bool:
        """Returns whether a header has several columns, and one is of photos or of labels."""
        return len(header) > 1 and _has(header, f"{IMAGE}|{ROW_NAME}|{self._label_pattern}")

    @property
    def _label_pattern(self) -> str:
        return re.escape(_key(self.label_column)) or LABEL

    def _named(self, pattern: str) -> list[int]:
        """Returns the indices of the columns whose normalised names match a pattern."""
        return [index for index, key in enumerate(self.keys) if re.fullmatch(pattern, key)]

    def _one_line_each(self, index: int) -> list[str]:
        """Returns a column's cells, and refuses any that spans several lines."""
        for row, cell in enumerate(self.cells[index]):
            if "\n" in cell:
                raise UserError(
                    f"{self.where(row)}: a cell runs over several lines. Check the quotes."
                )
        return self.cells[index]

    def _only_label_column(self, found: list[int]) -> int:
        """Picks one of several label columns, preferring names to numbers.

        Columns that group the rows differently are refused.
        """
        columns = [_cleaned(self.cells[index]) for index in found]
        combinations = len(set(zip(*columns, strict=True)))
        if any(len(set(cells)) < combinations for cells in columns):
            readings = (
                f"  data.label_column={self.header[index]} gives {some(sorted(set(cells) - {''}))}"
                for index, cells in zip(found, columns, strict=True)
            )
            flag = how_to_set("label_column", self.header[found[0]])
            lines = f"{self.path} has more than one column of labels:", *readings
            raise UserError("\n".join([*lines, f"Say which to use, as in {flag}."]))
        return min(found, key=lambda index: whole(self.cells[index][0]).isdecimal())

    def _with_crop(self, index: int) -> tuple[list[str], str]:
        """Returns a column's labels and a description. A crop column, if any, prefixes them."""
        labels, name = _cleaned(self._one_line_each(index)), self.header[index]
        lack_crops = not any(
            each.isdecimal() or vocabulary.names_a_crop(each) for each in set(labels)
        )
        for other in self._named(CROP) if lack_crops else ():
            crops = _cleaned(self._one_line_each(other))
            if self.keys[other] == "crop" or any(map(vocabulary.is_crop, set(crops))):
                joined = list(map(_joined, zip(crops, labels, strict=True)))
                return joined, f"the columns '{self.header[other]}' and '{name}'"
        return labels, f"the column '{name}'"

    def _flag_columns(self) -> list[int]:
        """Returns the columns that are mostly ones and zeros, if they stand for the classes."""
        flags = [
            index
            for index, key in enumerate(self.keys)
            if key
            and key not in STANDARD_NAMES
            and not re.fullmatch(f"{IMAGE}|{ROW_NAME}|{SPLIT}", key)
            if (filled := [cell for cell in self.cells[index] if not tables.is_missing(cell)])
            if 2 * sum(_flag(cell) is None for cell in filled) < len(filled)
        ]
        is_labelled_otherwise = self._named(LABEL) or "mask" in self.keys
        return flags if len(flags) > 1 and not is_labelled_otherwise else []

    def _from_flags(self, flags: list[int], multi_label: bool | None) -> list[Labels]:
        """Returns the names of the columns that each row marks."""
        names, rows = [self.header[index] for index in flags], []
        for row in range(len(self.lines)):
            values = {self.header[index]: _flag(self.cells[index][row]) for index in flags}
            if unclear := [name for name, value in values.items() if value is None]:
                raise Unlearnable(
                    f"{self.where(row)}: the column '{unclear[0]}' looks like a class, but this "
                    "cell is neither 0 nor 1. Correct the cell, or remove the column."
                )
            rows.append(tuple(name for name, value in values.items() if value))
        unmarked = [row for row, marked in enumerate(rows) if not marked]
        has_healthy = any(map(vocabulary.is_healthy, names))
        rows = [() if any(map(vocabulary.is_unlabelled, marked)) else marked for marked in rows]
        if multi_label or any(len(marked) > 1 for marked in rows):
            for row in () if has_healthy else unmarked:
                rows[row] = (NO_LABELS,)
            # In a column that writes out its zeros, a missing cell leaves a label unknown.
            for cells in (self.cells[index] for index in flags):
                missing = [row for row, cell in enumerate(cells) if tables.is_missing(cell)]
                if len(missing) + sum(bool(_flag(cell)) for cell in cells) < len(cells):
                    for row in missing:
                        rows[row] = ()
        elif len(unmarked) > MAX_UNMARKED * len(rows) and not has_healthy:
            raise Unlearnable(
                f"{self.where(unmarked[0])}: this row, like {len(unmarked) - 1:,} more, is in none "
                f"of {some(names)}, so it may be healthy or unlabelled. Add a column for healthy; "
                f"or, if another column has the classes, give {how_to_set('label_column', 'NAME')}."
            )
        return rows


def whole(cell: str) -> str:
    """Returns "3" for "3.0", which is how spreadsheets and pandas may write an integer label."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", cell)


def _joined(cells: Sequence[str]) -> str:
    """Returns one class from a crop and a disease, or one for each disease of a list."""
    *first, last = cells
    if last == NO_LABELS:
        return last
    diseases = [last] if not first else [each.strip() for each in last.split(SEPARATOR)]
    return SEPARATOR.join(JOINER.join([*first, each]) for each in diseases) if all(cells) else ""


def _key(name: str) -> str:
    """Returns a column's name in lower case and without separators."""
    return "".join(vocabulary.words(name))


def _has(header: Sequence[str], pattern: str) -> bool:
    """Returns whether any column's normalised name matches the pattern."""
    # With the wrong delimiter, "class;name" would be one cell that reads as a usual name.
    names = (name for name in header if not re.search("[,;\t]", name))
    return any(re.fullmatch(pattern, _key(name)) for name in names)


@functools.lru_cache(maxsize=256)
def _flag(cell: str) -> bool | None:
    """Returns whether a cell says yes, or None if it says neither yes nor no."""
    if tables.is_missing(cell):
        return False
    try:
        return {0.0: False, 1.0: True}.get(float(whole(cell)))
    except ValueError:
        return {"true": True, "false": False}.get(cell.lower())


def _cleaned(cells: list[str]) -> list[str]:
    """Returns labels with "3.0" as "3" and missing values as "". Beside "+", "-" is a label."""
    values = set(cells)
    missing = set(filter(tables.is_missing, values)) - ({"-"} if "+" in values else set())
    has_lists = any(re.fullmatch(r"\d+(,\d+)*,[1-9]\d*", cell) for cell in values)  # As in "1,2".
    return ["" if cell in missing else cell if has_lists else whole(cell) for cell in cells]
