"""Examine a data set for faults."""

import dataclasses
from typing import Any

from cdnet.data import dataset, sources
from cdnet.data.listing import NO_CLASS, NO_LABELS
from cdnet.data.quality.copies.signatures import IMAGE_SIZE
from cdnet.data.sources import several
from cdnet.data.sources.hints import Hints
from cdnet.evaluation import background
from cdnet.report import audit_page, notebook
from cdnet.runtime import outputs, paths
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike
from cdnet.workflows.entry import Data, entry_point


@dataclasses.dataclass(frozen=True, repr=False)
class Audit(notebook.Reported):
    """The findings of an audit."""

    findings: dict[str, Any]  # The contents of `audit.json`.


@entry_point()
def audit(
    data: Data,
    out: PathLike | None = None,
    *,
    class_levels: str = "",
    label_column: str = "",
    rename: PathLike = "",
    multi_label: bool | None = None,
) -> Audit:
    """Finds copies, leaks between splits, damaged files and background bias in a data set.

    The findings are also written into the folder `out`, if that is given. The other arguments have
    the meaning of the `data.*` settings of the same names.
    """
    folder = outputs.claim(out, ["audit.json", "audit.html"])
    if multi_label not in (None, True, False):
        raise UserError(f"multi_label must be True, False or None, not {multi_label!r}.")
    multi_label = None if multi_label is None else bool(multi_label)
    hints = Hints(
        str(class_levels), label_column, paths.as_text(rename or ""), multi_label=multi_label
    )
    record, lines, page = _examine(several.as_places(data), hints)
    if folder:
        outputs.write_json(folder / "audit.json", record)
        outputs.write(folder / "audit.html", page)
    return Audit(lines, page, folder and folder / "audit.html", record)


def _examine(places: list[str], hints: Hints) -> tuple[dict[str, Any], list[str], str]:
    """Returns the findings as a record, as sentences and as a page."""
    data = dataset.survey(sources.read(places, hints), IMAGE_SIZE)
    border = background.probe(data)
    classes = len(
        {label for photo in data.photos for label in photo.classes} - {NO_CLASS, NO_LABELS}
    )
    size = f"{len(data.photos):,} readable photos in {classes} class{'es' * (classes != 1)}."
    lines = [data.findings.reading, size, *data.findings.lines()]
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
    return record, lines, audit_page.render(" and ".join(places), data, lines)
