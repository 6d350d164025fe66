"""The sections of a report that describe the data: its photo counts, and samples."""

import collections
from collections.abc import Sequence

from PIL import Image, ImageOps

from cdnet.data.dataset import Dataset
from cdnet.data.listing import NO_CLASS, Photo
from cdnet.report import class_charts, pages
from cdnet.report.sections import Figure, Section, Table, number

MOST_SAMPLES = 60
SAMPLE_SIDE = 224  # In pixels.


def counts(data: Dataset) -> Section:
    """Returns the table of the photos of each class in each split."""
    splits = [split for split in data.findings.counts if data.split(split)]
    tally = collections.Counter((c, photo.split) for photo in data.photos for c in photo.classes)
    classes = sorted({name for name, _ in tally} - {NO_CLASS})
    rows = [(name, [tally[name, split] for split in splits]) for name in classes]
    rows.append(("All photos", [len(data.split(split)) for split in splits]))
    header = ["Class", *map(str.capitalize, splits)]
    if len(splits) > 1:
        header, rows = [*header, "Total"], [(name, [*each, sum(each)]) for name, each in rows]
    cells = [(name, *map(number, each)) for name, each in rows]
    return Section("Photos in each split", table=Table("data", header, cells), id="data")


def class_samples(data: Dataset) -> Section:
    """Returns the first photo of each class. One that has no other label is preferred."""
    first: dict[str, Photo] = {}
    for photo in sorted(data.photos, key=lambda photo: len(photo.classes)):
        for name in photo.classes:
            first.setdefault(name, photo)
    shown = [
        (name, first[name], Image.fromarray(data.preview(first[name]).pixels))
        for name in sorted(first)[:MOST_SAMPLES]
    ]
    which = "each class" if len(shown) == len(first) else f"the first {len(shown)} classes"
    return samples(f"Here is one photo of {which}.", shown)


def samples(text: str, shown: Sequence[tuple[str, Photo, Image.Image]]) -> Section:
    """Returns named pictures of photos, which the page shows as a grid that fits its width."""
    squares = [
        (name, ImageOps.pad(picture, (SAMPLE_SIDE,) * 2, color="white"))
        for name, _, picture in shown
    ]
    figures = [
        Figure(pages.data_url(square.resize((pages.THUMBNAIL_SIZE,) * 2)), name, "", photo.name)
        for (name, square), (_, photo, _) in zip(squares, shown, strict=True)
    ]
    grid = class_charts.samples(squares)
    return Section("Samples", text, figures=figures, saved_only=[grid], id="samples")
