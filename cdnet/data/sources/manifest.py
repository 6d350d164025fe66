"""Read a manifest: a table of photos with their labels and any split, group, severity and mask."""

import collections
import dataclasses
import posixpath
from collections.abc import Callable

from cdnet.data import grades
from cdnet.data.listing import (
    NO_CLASS,
    NO_LABELS,
    SEPARATOR,
    UNLABELLED,
    Folder,
    Listing,
    Photo,
    composed,
)
from cdnet.data.sources import photo_lookup, vocabulary
from cdnet.data.sources.columns import MAX_UNMARKED, Columns, NoLabelColumn, Unlearnable, whole
from cdnet.data.sources.hints import Hints
from cdnet.data.sources.table_text import NotAManifest
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError


def read(
    folder: Folder,
    table: str,
    hints: Hints,
    photos: Callable[[], list[str]],
    split: str = "",
    class_folders: bool = False,
) -> Listing:
    """Reads a table in this folder.

    `split` applies if the table has no split column. If the data has `class_folders`, a table that
    gives splits or groups needs no labels. `photos` lists the folder, and is called only if needed.
    """
    columns = Columns(folder.root / table, hints.label_column)
    images = columns.images()
    try:
        label_sets, source = columns.labels(hints.multi_label)
    except NoLabelColumn:
        if not (class_folders and columns.says_more()):
            raise
        label_sets, source = [(NO_CLASS,)] * len(images), "the folders, with the columns"
    marked = {label for each in label_sets if len(each) > 1 for label in each}
    if (
        marked
        and class_folders
        and not (hints.multi_label or any(map(vocabulary.is_condition, marked)))
    ):
        raise Unlearnable(f"{columns.path} has columns such as '{min(marked)}', and no diseases.")
    if columns.class_columns and (lacking := set(hints.known_labels) - {*columns.class_columns}):
        raise UserError(
            f"{columns.path} has no column for the model's {some(sorted(lacking))}, so its photos "
            "may or may not have that label. If none has, add a column of zeros."
        )
    labels = list(map(SEPARATOR.join, label_sets))
    _check_labels(columns, labels)
    if hints.multi_label or (hints.multi_label is None and SEPARATOR in "".join(labels)):
        _check_empty_labels(columns, labels)
    if "" in images:
        where = columns.where(images.index(""))
        raise UserError(f"{where}: the image is empty. Fill it in, or delete the row.")
    rows = [
        Photo(
            whole(image).replace("\\", "/"),
            label,
            own_split or split,
            " ".join(composed(whole(group)).casefold().split()),
            grades.plain(whole(severity)),
            mask and _path(table, mask),
        )
        for image, label, own_split, group, severity, mask in zip(
            images,
            labels,
            _splits(columns, labels),
            *(columns[name] for name in ("group", "severity", "mask")),
            strict=True,
        )
    ]
    listed: dict[str, tuple[int, Photo]] = {}
    for row, name in enumerate(photo_lookup.locate(folder, table, rows, photos)):
        photo = dataclasses.replace(rows[row], name=name)
        if len(label_sets[row]) > 1:
            photo = photo.with_labels(label_sets[row])
        first_row, first = listed.setdefault(name, (row, photo))
        if first == photo:
            continue
        # A photo may have a row for each label. But rows that also differ in a column such as
        # `annotator` may be rival opinions.
        others = [] if hints.multi_label else columns.differing(first_row, row)
        merged = {each.with_labels(first.classes + photo.classes) for each in (first, photo)}
        if others or len(merged) > 1 or not (first.label and photo.label):
            raise UserError(
                f"{columns.where(row)}: '{name}' is also on line {columns.lines[first_row]}, with "
                "other values. Keep one of the two rows; or, for a photo with several labels, let "
                "them differ in the label alone."
            )
        listed[name] = first_row, merged.pop()
    return Listing(
        folder,
        [photo for _, photo in listed.values() if photo.label],
        f"labels from {source}",
        tables=(table,),
        class_columns=frozenset(columns.class_columns),
        skipped={UNLABELLED: [name for name, (_, photo) in listed.items() if not photo.label]},
        labelled_by="tables",
        unlabelled_rows=tuple(photo for _, photo in listed.values() if not photo.label),
    )


def _path(table: str, cell: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(table), cell.replace("\\", "/")))


def _check_labels(columns: Columns, labels: list[str]) -> None:
    """Refuses a label column that is empty, or that seems to have had merged cells."""
    counts = collections.Counter(labels)
    if counts.keys() == {""}:
        raise NotAManifest(f"{columns.path} gives none of its photos a label.")
    # A spreadsheet saves merged cells as one value with empty cells below it.
    if counts.pop("", 0) >= len(counts) and labels[0] and max(counts.values()) == 1:
        raise UserError(
            f"{columns.where(labels.index(''))}: the label is empty. It may be unknown, or be the "
            "one above it. Fill in each row, or delete those that have none."
        )


def _check_empty_labels(columns: Columns, labels: list[str]) -> None:
    """Refuses many empty cells in a multi-label table in which no label stands for healthy."""
    named = set(labels)
    has_negatives = NO_LABELS in named or any(map(vocabulary.is_healthy, named))
    if labels.count("") > MAX_UNMARKED * len(labels) and not has_negatives:
        raise UserError(
            f"{columns.where(labels.index(''))}: the label is empty, as in {labels.count('') - 1} "
            f"more rows. These photos may be healthy, or not labelled. Write {NO_LABELS} there, or "
            "delete the rows."
        )


def _splits(columns: Columns, labels: list[str]) -> list[str]:
    """Returns each row's split. Refuses a column with unknown names or with gaps."""
    cells = columns.splits()
    named, is_split = {cell: vocabulary.split_named(cell) for cell in set(cells)}, any(cells)
    for row, cell in enumerate(cells):
        if is_split and labels[row] and not named[cell]:
            problem = f" '{cell}' is not train, val or test" if cell else " is empty"
            raise UserError(f"{columns.where(row)}: the split{problem}. Fill in all, or none.")
    return [named[cell] for cell in cells]
