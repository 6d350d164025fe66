"""The page `audit.html`, on which the user reviews copies and labels, and corrects a manifest."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from cdnet.data.dataset import Dataset
from cdnet.data.listing import NO_CLASS, NO_LABELS
from cdnet.data.photos.cache import folder_name
from cdnet.data.quality.cleaning import Manifest
from cdnet.evaluation.label_noise import Suspect
from cdnet.report import pages

CORRECTED = "corrected"  # The start of the name of a manifest that the page saves.
# The page holds this many pictures. It reads any others, and the enlarged ones, from their files.
PICTURES = 600


@dataclasses.dataclass(frozen=True)
class Review:
    """What there is to decide about a data set, and the defaults."""

    data: Dataset
    suspects: Sequence[Suspect] | None  # It is None if the labels were not checked.
    manifests: Sequence[Manifest]
    dropped: set[str]


def render(place: str, review: Review, lines: Sequence[str], flags: str) -> str:
    """Returns the HTML of the audit of the data at `place`.

    The `lines` are its summary, and the `flags` make a run read the manifests that it saves.
    """
    data, sections = review.data, _sections(review)
    content = {
        "key": folder_name(data.files, ()),  # The browser keeps the decisions under this.
        "sections": sections,
        "photos": _photos(review, sections),
        "manifests": [
            {
                "file": CORRECTED + each.ending,
                "columns": each.columns,
                "rows": list(each.rows.items()),
            }
            for each in review.manifests
        ],
        "classes": sorted({c for p in data.photos for c in p.classes} - {NO_CLASS, NO_LABELS}),
        "severalLabels": data.listing.is_multi_label,
        "impliedGrades": _implied_grades(data),
    }
    return pages.render(
        "audit.html",
        title=f"Audit of {place}",
        lines=lines,
        findings=data.findings,
        review=review,
        content=content,
        flags=flags,
        script=pages.inline_script("dom.js", "csv.js", "label_picker.js", "audit.js"),
    )


def _sections(review: Review) -> list[dict[str, Any]]:
    """Returns the lists to review, each with its advice and its groups of photos' names."""
    found = review.data.findings
    kinds = (
        (
            "Copies under different labels",
            "One photo cannot be both, so all of these are dropped. If you can tell which label is "
            "right, keep one copy that has it.",
            found.label_conflicts,
        ),
        (
            "Copies across splits",
            "A test photo that was also learnt from flatters the score. The held-out copy is kept, "
            "and the others are dropped.",
            found.across_splits,
        ),
        (
            "Other copies",
            "A copy adds little, and counts one photo twice. The largest is kept. If a group shows "
            "different leaves, keep them all.",
            found.duplicates,
        ),
    )
    sections: list[dict[str, Any]] = []
    # Dropped copies are left to their own lists, or judging their labels would bring them back.
    if doubted := [
        [each.image] for each in review.suspects or () if each.image not in review.dropped
    ]:
        advice = (
            "A classifier that did not learn from these photos takes them for something else. The "
            "most doubtful come first: go on until most labels turn out to be right. Relabel a "
            "photo only if you can see that it is wrong, and drop it if nobody could tell."
        )
        sections.append({"title": "Doubtful labels", "advice": advice, "groups": doubted})
    listed = set[str]()
    for title, advice, groups in kinds:
        if groups := [group for group in groups if group[0] not in listed]:
            sections.append({"title": title, "advice": advice, "groups": groups})
            listed.update(group[0] for group in groups)
    return sections


def _photos(review: Review, sections: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns what the page says of each photo. The first of every section have pictures."""
    data, by_name = review.data, {photo.name: photo for photo in review.data.photos}
    suspects = {suspect.image: suspect for suspect in review.suspects or ()}
    files = {
        name: Path(row[0]).as_uri()
        for manifest in review.manifests
        for name, row in manifest.rows.items()
        if manifest.is_portable
    }
    lists = [[name for group in each["groups"] for name in group] for each in sections]
    placed = sorted((place, name) for names in lists for place, name in enumerate(names))
    photos = []
    for number, name in enumerate(dict.fromkeys(name for _, name in placed)):
        photo, (height, width) = by_name[name], data.cache.shapes[name]
        preview = Image.fromarray(data.preview(photo).pixels) if number < PICTURES else None
        photos.append(
            {
                "name": name,
                "label": photo.label,
                "split": photo.split,
                "size": f"{width}×{height}",
                "digest": data.cache.digest(name),
                "dropped": name in review.dropped,
                "suggested": suspects[name].suggested if name in suspects else None,
                "picture": preview and pages.data_url(preview),
                "file": files.get(name),
            }
        )
    return photos


def _implied_grades(data: Dataset) -> list[tuple[str, str]]:
    """Returns each class whose photos all have one grade, which a relabelled photo then takes."""
    grades = collections.defaultdict(set)
    for photo in data.photos:
        grades[photo.label].add(photo.severity)
    return [(label, each.pop()) for label, each in grades.items() if len(each) == 1]
