"""Examine a data set, and write `audit.json` and `audit.html`."""

import dataclasses

from upath import UPath

from cdnet import paths
from cdnet.data import dataset, sources
from cdnet.evaluation import background
from cdnet.report import audit_page

IMAGE_SIZE = 64  # Twice a sketch's side.


def run(place: str, folder: UPath) -> list[str]:
    """Returns the findings, a sentence each."""
    data = dataset.survey(sources.read(place), IMAGE_SIZE)
    border = background.probe(data)
    classes = len({photo.label for photo in data.photos})
    lines = [f"{len(data.photos):,} readable photos in {classes} classes.", *data.findings.lines()]
    lines += [] if data.findings.duplicates else ["No photo has a copy."]
    lines += [str(border)] if border else []
    identical: dict[str, list[str]] = {}
    for name in sorted(name for group in data.findings.duplicates for name in group):
        identical.setdefault(data.cache.digest(name), []).append(name)
    record = {
        "photos": len(data.photos),
        **dataclasses.asdict(data.findings),
        "identical": [names for names in identical.values() if len(names) > 1],
        "border": border and dataclasses.asdict(border),
    }
    paths.write_json(folder / "audit.json", record)
    paths.write_whole(folder / "audit.html", audit_page.render(place, data, lines))
    return lines
