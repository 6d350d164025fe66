"""Answer for files and folders of photos, as a table and as pictures."""

import collections
import io
import os
import posixpath
import re
from collections.abc import Iterator, Sequence

from upath import UPath

from cdnet import paths
from cdnet.console import Progress, log
from cdnet.data.listing import Folder
from cdnet.data.sources import folders
from cdnet.errors import UserError
from cdnet.inference.answers import Answer
from cdnet.inference.predictor import Predictor

# What an earlier `--explain` left among the photos.
PICTURE = re.compile(r".*\.(heat\.jpg|panels\.jpg|overlay\.jpg|mask\.png)")


def find(places: Sequence[str], pictures: UPath | None) -> list[str]:
    """Each photo once, by the path that the user would type."""
    found = []
    for place in places:
        if not (path := paths.as_path(place)).exists():
            raise UserError(f"There is nothing at {place}. Check the path.")
        if not path.is_dir():
            found.append(place)
            continue
        folder = Folder(path)
        for name in sorted(folder.walk()):
            is_ours = (
                pictures and PICTURE.fullmatch(name) and (path / name).is_relative_to(pictures)
            )
            if not is_ours and folders.is_photo(folder, name):
                found.append(posixpath.join(place, name).removeprefix("./"))
    if not found:
        raise UserError(f"There are no photos in {', '.join(places)}.")
    return list(dict.fromkeys(found))


def run(
    predictor: Predictor, photos: list[str], top: int, min_confidence: float, pictures: UPath | None
) -> Iterator[Answer]:
    whole = {photo: os.path.abspath(os.path.expanduser(photo)) for photo in photos}
    root = os.path.commonpath([os.path.dirname(path) for path in whole.values()])
    statuses: collections.Counter[str] = collections.Counter()
    stream = predictor.stream(
        photos, top=top, explain=bool(pictures), min_confidence=min_confidence
    )
    with Progress("Predicting", len(photos)) as progress:
        for answer in stream:
            if answer.reason:
                log.warning("%s is unreadable: %s", answer.image, answer.reason)
            if pictures:
                _save(answer, pictures, os.path.relpath(whole[answer.image], root))
            statuses[answer.status] += 1
            progress.update()
            yield answer
    log.info("Photos: %s", ", ".join(f"{n:,} {status}" for status, n in statuses.most_common()))


def _save(answer: Answer, folder: UPath, name: str) -> None:
    for kind, picture in answer.pictures.items():
        ending, form = ("png", "PNG") if kind == "mask" else ("jpg", "JPEG")
        picture.save(content := io.BytesIO(), form, quality=90)
        paths.write_whole(folder / f"{name}.{kind}.{ending}", content.getvalue())
