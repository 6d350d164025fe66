"""Answer for files, folders and manifests of photos, with a table and with pictures."""

import collections
import contextlib
import dataclasses
import errno
import io
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from upath import UPath

from cdnet.data.listing import Folder, skipped_lines
from cdnet.data.sources import inventory, masked, photo_list
from cdnet.data.sources.photo_list import PhotoList
from cdnet.runtime import MIN_CONFIDENCE, outputs, paths, process, tables
from cdnet.runtime.console import Progress, log
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike
from cdnet.tasks.answers import Answer, Options
from cdnet.tasks.base import Row
from cdnet.workflows import predictor
from cdnet.workflows.answer_tables import Answers
from cdnet.workflows.entry import entry_point
from cdnet.workflows.predictor import Predictor


@entry_point()
@process.tuned()
def predict(
    model: predictor.ModelLike,
    photos: PathLike | Iterable[PathLike],
    out: PathLike | IO[str] | None = None,
    *,
    explain: PathLike | None = None,
    top: int = 1,
    min_confidence: float = MIN_CONFIDENCE,
    by: str | Sequence[str] = (),
    per_leaf: bool = False,
    leaf_area: predictor.LeafArea = None,
    zoom: float | None = None,
    precision: str | None = None,
) -> Answers:
    """Returns an answer for each photo in some files and folders, or in a manifest.

    Args:
      model: A model, a run, or the folder of either.
      photos: One or more paths of photos, or of folders that hold them at any depth; or the
        path of one CSV manifest, whose columns the table keeps.
      out: A CSV file, or an open text file, to write the table of answers to.
      explain: A folder to write heat maps or masks to.
      top: The number of likeliest classes to give.
      min_confidence: The confidence below which an answer has the status "unsure".
      by: The manifest's columns, such as "plot", for each of whose values the result's `summary`
        has a row. It is written beside `out`, or below the table in an open file.
      per_leaf: Whether a lesion model gives a row for each leaf.
      leaf_area: For a model of lesions alone, where the leaves are: "photo" for all of it, "plain"
        for whatever differs from a plain background, or a lesion model that knows leaves.
      zoom: The enlargement at which a lesion model measures, in tiles. By default, it makes the
        leaves as large as those that the model learnt from.
      precision: "auto", "bfloat16" or "float32", as for `load`.
    """
    options = Options(top, min_confidence, per_leaf, bool(leaf_area), zoom)
    places: list[Any] = (
        list(photos) if isinstance(photos, Iterable) and not isinstance(photos, str) else [photos]
    )
    if explain is True or not all(isinstance(each, str | os.PathLike | UPath) for each in places):
        raise UserError(
            "This function takes paths, and a folder for explain. For photos and pictures in "
            "memory, use the model's own predict."
        )
    pictures = paths.output_folder(explain, "--explain") if explain else None
    output, loaded = _output(out), predictor.load(model, precision=precision)
    manifest, names = _listed(list(map(paths.as_text, places)), by)
    summary_output, task = _summary_output(out, manifest), loaded.model.task
    settings: dict[str, Any] = vars(options) | {"leaf_area": leaf_area}
    if top > 1 and task.columns(options) == task.columns(dataclasses.replace(options, top=1)):
        raise UserError(f"--top would not be used: this model's task is {task.name}.")
    distinct = list(dict.fromkeys(names))
    stream = loaded.stream(distinct, explain=bool(pictures), **settings)
    for caution in loaded.model.cautions():
        log.warning("%s", caution)
    for line in task.advice(options):
        log.info("%s", line)
    answers = Answers([], task, options, manifest)
    reported = _reported(stream, loaded, distinct, pictures)
    with output as file:
        tables.stream(file, answers.columns, _rows(reported, names, answers))
    if summary := answers.summary():
        with summary_output as file:
            file.write("\r\n" if file is out else "")
            tables.stream(file, list(summary[0]), summary)
        _warn_of_pooled_leaves(answers)
    return answers


def _rows(stream: Iterator[Answer], names: Sequence[str], answers: Answers) -> Iterator[Row]:
    """Fills `answers` with one for each name, some of which may recur, and yields their rows."""
    found: dict[str, Answer] = {}
    for answer in stream:
        found[answer.image] = answer
        while len(answers) < len(names) and names[len(answers)] in found:
            answers.append(found[names[len(answers)]])
            yield from answers.rows_of(len(answers) - 1)


def _warn_of_pooled_leaves(answers: Answers) -> None:
    if pooled := sum((answer.leaf_count or 0) > 1 and not answer.leaves for answer in answers):
        log.warning(
            "Photos that pool several leaves: %d. The summary counts each once; for the incidence "
            "among leaves, give --per-leaf.",
            pooled,
        )


def _listed(places: Sequence[str], by: str | Sequence[str]) -> tuple[PhotoList | None, list[str]]:
    """Returns any manifest, and the photo of each row of the table."""
    by = [name.strip() for name in (by.split(",") if isinstance(by, str) else by) if name.strip()]
    is_table = [
        place.lower().endswith(photo_list.SUFFIXES) and paths.as_path(place).is_file()
        for place in places
    ]
    if not any(is_table):
        names = _find(places)
        if by:
            raise UserError("--by needs a CSV manifest with that column, in place of the photos.")
        return None, names
    if len(places) > 1:
        raise UserError(f"Give a manifest alone, such as {places[is_table.index(True)]}.")
    manifest = photo_list.read(paths.as_path(places[0]), by)
    return manifest, [posixpath.join(posixpath.dirname(places[0]), n) for n in manifest.photos]


def _summary_output(
    out: PathLike | IO[str] | None, manifest: PhotoList | None
) -> contextlib.AbstractContextManager[IO[str]]:
    """Returns where the summary goes: for `plots.csv`, to `plots.summary.csv`."""
    if not (manifest and manifest.by):
        return _output(None)
    if not isinstance(out, str | os.PathLike | UPath):
        return _output(out)
    if paths.exists(path := paths.as_path(out)) and not path.is_file():
        raise UserError("With --by, --out must name a file, beside which the summary goes.")
    return _output(path.with_name(f"{path.stem}.summary.csv"))


def _output(out: PathLike | IO[str] | None) -> contextlib.AbstractContextManager[IO[str]]:
    """Returns where the table goes, and refuses at once a file that must not be replaced."""
    if not isinstance(out, str | os.PathLike | UPath):
        return contextlib.nullcontext(out or io.StringIO())
    if (path := paths.as_path(out)).is_dir() or path.suffix.lower() not in ("", ".csv", ".txt"):
        raise UserError(f"--out must name a CSV file, such as answers.csv, and not {out}.")
    if paths.exists(path) and not path.is_file():  # It is a pipe, or a device such as /dev/null.
        return path.open("w", encoding=paths.ENCODING, errors="backslashreplace", newline="")
    paths.output_folder(path.parent, "--out")
    outputs.check(path.parent, [path.name], "--out")
    return _written_at_the_end(path)


@contextlib.contextmanager
def _written_at_the_end(path: UPath) -> Iterator[IO[str]]:
    """Gives a buffer for the table. After a signal or an error, the rows so far are written."""
    text = io.StringIO()
    try:
        yield text
    finally:
        if text.getvalue().count("\n") > 1:
            outputs.write(path, text.getvalue())


def _find(places: Sequence[str]) -> list[str]:
    """Returns each photo once, by the path that the user would type."""
    found = []
    for place in places:
        if not paths.exists(path := paths.as_path(place)):
            raise UserError(f"There is nothing at {place}. Check the path.")
        names = _photos_in(Folder(path)) if path.is_dir() else None
        found += [place] if names is None else [posixpath.join(place, name) for name in names]
    if not found:
        raise UserError(f"There are no photos in {', '.join(places)}.")
    return list(dict.fromkeys(re.sub(r"^\./(?!~)", "", name) for name in found))


def _photos_in(folder: Folder) -> list[str]:
    files = inventory.scan(folder)
    files = files.without("Masks", masked.masks_among(files))
    for line in skipped_lines(files.skipped):
        log.info("%s", line)
    return files.photos


def _reported(
    stream: Iterator[Answer], model: Predictor, photos: list[str], pictures: UPath | None
) -> Iterator[Answer]:
    """Yields the answers for these photos, and then raises an error if none could be read."""
    whole = {photo: os.path.abspath(os.path.expanduser(photo)) for photo in photos}
    root = os.path.commonpath([os.path.dirname(path) for path in whole.values()])
    names = {photo: os.path.relpath(path, root) for photo, path in whole.items()}
    if pictures and paths.exists(pictures):
        kinds = model.model.task.picture_kinds
        files = [_picture_name(name, kind) for name in names.values() for kind in kinds]
        outputs.check(pictures, files, "--explain")
    statuses: collections.Counter[str] = collections.Counter()
    zooms = []
    with Progress("Predicting", len(photos)) as progress:
        for answer in progress.counting(stream):
            if answer.reason:
                log.warning("%s is unreadable: %s", answer.image, answer.reason)
            if pictures:
                _save(answer, pictures, names[answer.image])
            statuses[answer.status] += 1
            zooms += [answer.zoom] if answer.zoom else []
            yield answer
    log.info("Photos: %s", ", ".join(f"{n:,} {status}" for status, n in statuses.most_common()))
    if zooms:
        span = " to ".join(dict.fromkeys(f"{zoom:.1f}" for zoom in (min(zooms), max(zooms))))
        log.info("Measured in tiles, at a zoom of %s: %s", span, f"{len(zooms):,}")
    if statuses.keys() == {"unreadable"}:
        raise UserError("No photo could be read, for the reasons above.")


def _picture_name(name: str, kind: str) -> str:
    """Returns a picture's file name. A kind may hold a label, whose odd characters are escaped."""
    kind = re.sub(r'[\x00-\x1f\\/:*?"<>|%]', lambda match: f"%{ord(match[0]):02X}", kind)
    return f"{name}.{kind}.{'png' if kind == 'mask' else 'jpg'}"


def _save(answer: Answer, folder: UPath, name: str) -> None:
    """Moves an answer's pictures into files, so that they take no more memory."""
    while answer.pictures:
        kind, picture = answer.pictures.popitem()
        picture.save(content := io.BytesIO(), "PNG" if kind == "mask" else "JPEG", quality=90)
        try:
            outputs.write(folder / _picture_name(name, kind), content.getvalue())
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            log.warning("%s has too long a name for its %s picture", answer.image, kind)
