"""Answer for files and folders of photos, as a table and as pictures."""

import collections
import errno
import io
import os
import posixpath
import re
from collections.abc import Iterator, Sequence

from upath import UPath

from cdnet import paths
from cdnet.console import Progress, log
from cdnet.data.listing import Folder
from cdnet.data.sources import folders, masked
from cdnet.errors import UserError
from cdnet.inference.answers import Answer
from cdnet.inference.predictor import Predictor

# What an earlier `--explain` left among the photos.
PICTURE = re.compile(r".*\.\w+\.(heat\.jpg|panels\.jpg|overlay\.jpg|mask\.png)")


def find(places: Sequence[str]) -> list[str]:
    """Each photo once, by the path that the user would type."""
    found = []
    for place in places:
        if not (path := paths.as_path(place)).exists():
            raise UserError(f"There is nothing at {place}. Check the path.")
        names = _photos_in(Folder(path)) if path.is_dir() else None
        found += [place] if names is None else [posixpath.join(place, name) for name in names]
    if not found:
        raise UserError(f"There are no photos in {', '.join(places)}.")
    return list(dict.fromkeys(re.sub(r"^\./(?!~)", "", name) for name in found))


def _photos_in(folder: Folder) -> list[str]:
    names = [name for name in sorted(folder.walk()) if folders.is_photo(folder, name)]
    places = list(filter(None, map(masked.PLACE.fullmatch, names)))
    with_images = {each["above"] for each in places if each["kind"].lower() == "images"}
    others = set(filter(PICTURE.fullmatch, names)) | {
        each[0]
        for each in places
        if each["kind"].lower() == "masks" and each["above"] in with_images
    }
    if others:
        log.info("Masks and cdnet's own pictures, skipped: %s", f"{len(others):,}")
    return [name for name in names if name not in others]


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
        try:
            paths.write_whole(folder / f"{name}.{kind}.{ending}", content.getvalue())
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            log.warning("%s has too long a name for its %s picture", answer.image, kind)
