"""Answer for files and folders of photos, with a table and with pictures."""

import collections
import contextlib
import errno
import io
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from upath import UPath

from cdnet.data.listing import Folder, skipped_lines
from cdnet.data.sources import inventory, masked
from cdnet.runtime import MIN_CONFIDENCE, outputs, paths, process, tables
from cdnet.runtime.console import Progress, log
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike
from cdnet.tasks.answers import Answer, Options
from cdnet.workflows import predictor
from cdnet.workflows.entry import entry_point
from cdnet.workflows.predictor import Answers, Predictor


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
    precision: str | None = None,
) -> Answers:
    """Returns an answer for each photo in some files and folders.

    Args:
      model: A model, a run, or the folder of either.
      photos: One or more paths of photos, or of folders that hold them at any depth.
      out: A CSV file, or an open text file, to write the table of answers to.
      explain: A folder to write heat maps or masks to.
      top: The number of likeliest classes to give.
      min_confidence: The confidence below which an answer has the status "unsure".
      precision: "auto", "bfloat16" or "float32", as for `load`.
    """
    options = Options(top, min_confidence)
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
    task = loaded.model.task
    names, answers = _find(list(map(paths.as_text, places))), Answers([], task, options)
    if top > 1 and task.columns(options) == task.columns(Options()):
        raise UserError(f"--top would not be used: this model's task is {task.name}.")
    for caution in loaded.model.cautions():
        log.warning("%s", caution)

    def rows() -> Iterator[dict]:
        for answer in _answer(loaded, names, options, pictures):
            answers.append(answer)
            yield task.row(answer)

    with output as file:
        tables.stream(file, task.columns(options), rows())
    return answers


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
    places = list(filter(None, map(masked.PLACE.fullmatch, files.photos)))
    with_images = {each["above"] for each in places if each["kind"].lower() == "images"}
    masks = [m[0] for m in places if m["kind"].lower() == "masks" and m["above"] in with_images]
    files = files.without("Masks", masks)
    for line in skipped_lines(files.skipped):
        log.info("%s", line)
    return files.photos


def _answer(
    model: Predictor, photos: list[str], options: Options, pictures: UPath | None
) -> Iterator[Answer]:
    """Yields an answer for each photo, and then raises an error if none could be read."""
    whole = {photo: os.path.abspath(os.path.expanduser(photo)) for photo in photos}
    root = os.path.commonpath([os.path.dirname(path) for path in whole.values()])
    names = {photo: os.path.relpath(path, root) for photo, path in whole.items()}
    if pictures and paths.exists(pictures):
        kinds = model.model.task.picture_kinds
        files = [_picture_name(name, kind) for name in names.values() for kind in kinds]
        outputs.check(pictures, files, "--explain")
    statuses: collections.Counter[str] = collections.Counter()
    stream = model.stream(photos, explain=bool(pictures), **vars(options))
    with Progress("Predicting", len(photos)) as progress:
        for answer in progress.counting(stream):
            if answer.reason:
                log.warning("%s is unreadable: %s", answer.image, answer.reason)
            if pictures:
                _save(answer, pictures, names[answer.image])
            statuses[answer.status] += 1
            yield answer
    log.info("Photos: %s", ", ".join(f"{n:,} {status}" for status, n in statuses.most_common()))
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
