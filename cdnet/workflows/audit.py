"""Examine a data set for faults."""

import dataclasses
import json
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from upath import UPath

from cdnet.data import dataset, sources
from cdnet.data.dataset import Dataset
from cdnet.data.listing import NO_CLASS, NO_LABELS
from cdnet.data.quality import cleaning
from cdnet.data.quality.copies.signatures import IMAGE_SIZE
from cdnet.data.sources import label_sets, several
from cdnet.data.sources.hints import Hints
from cdnet.evaluation import background
from cdnet.evaluation.label_noise import Suspect
from cdnet.report import audit_page, notebook
from cdnet.runtime import outputs, paths
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike
from cdnet.workflows.entry import Data, entry_point


@dataclasses.dataclass(frozen=True, repr=False)
class Audit(notebook.Reported):
    """The findings of an audit."""

    findings: dict[str, Any]  # The contents of `audit.json`.

    sandbox: ClassVar[str] = "allow-scripts allow-downloads allow-modals"


@entry_point()
def audit(
    data: Data,
    out: PathLike | None = None,
    *,
    labels: bool = False,
    class_levels: str = "",
    label_column: str = "",
    rename: PathLike = "",
    multi_label: bool | None = None,
) -> Audit:
    """Finds copies, leaks between splits, damaged files and background bias in a data set.

    With `labels`, it also ranks the labels that are probably wrong. The findings and a cleaned
    manifest are written into the folder `out`, if that is given. The other arguments have the
    meaning of the `data.*` settings of the same names.
    """
    if multi_label not in (None, True, False):
        raise UserError(f"multi_label must be True, False or None, not {multi_label!r}.")
    multi_label = None if multi_label is None else bool(multi_label)
    hints = Hints(
        str(class_levels), label_column, paths.as_text(rename or ""), multi_label=multi_label
    )
    places = several.as_places(data)
    names = several.set_names(places) if places[1:] else [""]
    cleaned = [outputs.CLEANED + cleaning.ending(name) for name in names]
    folder = outputs.claim(out, [*outputs.AUDIT_FILES, *cleaned])

    photos = dataset.survey(sources.read(places, hints), IMAGE_SIZE)
    suspects, unjudged = None, list[str]()
    if labels:
        from cdnet.workflows import suspect_labels  # Only this part needs JAX.

        suspects, unjudged = suspect_labels.find(photos)
    border = background.probe(photos)
    lines = [*_summary(photos, suspects, unjudged), *([str(border)] if border else [])]
    record = _record(photos, suspects) | {"border": border and dataclasses.asdict(border)}
    manifests, dropped = cleaning.manifests(photos), cleaning.surplus(photos)
    review = audit_page.Review(photos, suspects, manifests, dropped)
    flags = _training_flags(review, dict(zip(names, places, strict=True)), hints)
    page = audit_page.render(" and ".join(places), review, lines, flags)
    if folder:
        for each in manifests:
            outputs.write(folder / (outputs.CLEANED + each.ending), each.text(dropped))
        outputs.write_json(folder / "audit.json", record)
        outputs.write(folder / "audit.html", page)
        lines = [*lines, *_cleaned_lines(review, folder)]
    return Audit(lines, page, folder and folder / "audit.html", record)


def _summary(
    data: Dataset, suspects: Sequence[Suspect] | None, unjudged: list[str]
) -> Iterator[str]:
    classes = len({label for p in data.photos for label in p.classes} - {NO_CLASS, NO_LABELS})
    yield data.findings.reading
    yield f"{len(data.photos):,} readable photos in {classes} class{'es' * (classes != 1)}."
    yield from data.findings.lines()
    if not data.findings.duplicates:
        yield "No photo has a copy."
    if suspects is not None:
        yield (
            f"Labels that a classifier doubts: {len(suspects):,}. Hard photos are among them too, "
            "so look before you change one."
        )
    if unjudged:
        yield f"Classes with only one photo or group, which are not checked: {some(unjudged, 10)}."


def _record(data: Dataset, suspects: Sequence[Suspect] | None) -> dict[str, Any]:
    identical: dict[str, list[str]] = {}
    for name in sorted(name for group in data.findings.duplicates for name in group):
        identical.setdefault(data.cache.digest(name), []).append(name)
    record = {
        "photos": len(data.photos),
        **dataclasses.asdict(data.findings),
        "identical": [names for names in identical.values() if len(names) > 1],
    }
    return record if suspects is None else record | {"suspect_labels": list(map(vars, suspects))}


def _cleaned_lines(review: audit_page.Review, folder: UPath) -> Iterator[str]:
    for each in review.manifests:
        yield (
            f"{folder / (outputs.CLEANED + each.ending)} lists the readable photos without "
            f"{len(review.dropped & each.rows.keys()):,} that are surplus copies, or copies under "
            "different labels."
            + ("" if each.is_portable else f" Copy it into {each.folder.identity} to use it.")
        )


def _training_flags(review: audit_page.Review, places: dict[str, str], hints: Hints) -> str:
    """Returns the flags with which a run reads the corrected manifests, given each set's place."""
    for each in review.manifests:
        folder = "" if each.is_portable else f"{each.folder.identity}/"
        places = places | {each.source: folder + audit_page.CORRECTED + each.ending}
    listed = list(places.values())
    path = json.dumps(listed, ensure_ascii=False) if listed[1:] else listed[0]
    flags, listing = [f"--config.data.path={path}"], review.data.listing
    # A table's cells can be taken for several labels, where folders' names are not.
    as_table = dataclasses.replace(listing.with_fields(labels=()), labelled_by="tables")
    if label_sets.apply(as_table, Hints()).is_multi_label != listing.is_multi_label:
        flags.append(f"--config.data.multi_label={listing.is_multi_label}")
    # The manifests have these settings' results already.
    settled = ("class_levels", "label_column", "rename")
    flags += [f"--config.data.{name}=" for name in settled if getattr(hints, name)]
    return shlex.join(flags)
