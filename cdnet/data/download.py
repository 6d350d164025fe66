"""Fetch a data set's archive, and unpack it under names that every system accepts."""

import dataclasses
import json
import posixpath
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import pathvalidate
from upath import UPath

from cdnet.data.listing import composed
from cdnet.runtime import paths
from cdnet.runtime.console import Progress, log
from cdnet.runtime.errors import UserError
from cdnet.runtime.hub import HubFile

MAX_UNPACKED_BYTES = 50 * 10**9
MAX_NAME_BYTES = 120  # This leaves room for the folders within Windows' limit of 260.
TIMEOUT_SECONDS = 60
BY_HAND = "Try again, or fetch and unpack it yourself and pass --config.data.path=FOLDER."


def fill_once(folder: UPath, fill: Callable[[UPath], None]) -> UPath:
    """Returns a local folder, after calling `fill` on it unless an earlier call completed."""
    done = folder / ".complete"
    if not paths.exists(done):
        with paths.write_lock(folder):
            if not paths.exists(done):
                try:
                    _remove(folder)
                    fill(folder)
                    paths.write_atomically(done, "")
                except BaseException:
                    _remove(folder)
                    raise
    return folder


def _remove(folder: UPath) -> None:
    if paths.exists(folder):
        folder.fs.rm(folder.path, recursive=True)


@dataclasses.dataclass(frozen=True)
class Source:
    """A data set's zip archive, at a URL or on Hugging Face, and any JSON files beside it."""

    archive: str | HubFile
    members: str  # A regular expression for the members to keep. Its group is their new path.
    json_files: tuple[str | HubFile, ...] = ()

    def fetch(self, folder: UPath) -> None:
        """Downloads the files and unpacks the archive into this local folder."""
        folder.mkdir(parents=True, exist_ok=True)
        # The download goes beside its destination, as the temporary folder may be too small.
        with tempfile.TemporaryDirectory(dir=folder.path) as at:
            try:
                for origin in self.json_files:
                    file = _retrieve(origin, at)
                    json.loads(content := file.read_bytes())
                    paths.write_atomically(folder / file.name, content)
                origin = self.archive
                with zipfile.ZipFile(_retrieve(origin, at)) as archive:
                    self._unpack(archive, folder)
            except (ValueError, zipfile.BadZipFile, zlib.error) as error:
                raise UserError(
                    f"The download of {origin} gave something other than the data, such as a web "
                    f"page or a damaged file ({error}). {BY_HAND}"
                ) from error

    def _unpack(self, archive: zipfile.ZipFile, folder: UPath) -> None:
        wanted = [
            (member, match[1])
            for member in sorted(archive.infolist(), key=lambda member: member.filename)
            if not member.is_dir()
            and not member.filename.startswith("__MACOSX/")
            and (match := re.fullmatch(self.members, member.filename))
        ]
        if not wanted:
            raise ValueError("the archive has none of the expected folders")
        if sum(member.file_size for member, _ in wanted) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES // 10**9} GB")
        taken: set[str] = set()
        with Progress("Unpacking", len(wanted)) as progress:
            for member, name in wanted:
                target = folder / _portable(name, taken)
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, target.open("wb") as file:
                    shutil.copyfileobj(packed, file)
                progress.update()


def _retrieve(origin: str | HubFile, folder: str) -> Path:
    log.info("Downloading %s", origin)
    if isinstance(origin, HubFile):
        return origin.download(BY_HAND, folder)
    return _retrieve_url(origin, folder)


def _retrieve_url(url: str, folder: str) -> Path:
    import pooch  # These are slow to import.
    import requests

    pooch.get_logger().setLevel("ERROR")
    try:
        with Progress("Downloading", 0, "bytes") as progress:
            downloader = pooch.HTTPDownloader(
                progressbar=progress, timeout=TIMEOUT_SECONDS, chunk_size=2**16
            )
            name = posixpath.basename(url)
            return Path(pooch.retrieve(url, None, name, folder, downloader=downloader))
    except requests.HTTPError as error:
        raise UserError(f"The server refused the download: {error}\n{BY_HAND}") from error
    except requests.RequestException as error:
        raise UserError(f"The connection to {url} failed or was cut: {error}\n{BY_HAND}") from error


def _portable(name: str, taken: set[str]) -> str:
    """Returns a safe relative path that is unique even if case is ignored, and marks it taken."""
    path, suffix = posixpath.splitext(composed(name))
    parts = [_sanitised(part) or "_" for part in path.split("/")]
    path, suffix = "/".join(parts), suffix and "." + _sanitised(suffix)[:10]
    unique, number = path + suffix, 1
    while unique.casefold() in taken:
        number += 1
        unique = f"{path}~{number}{suffix}"
    taken.add(unique.casefold())
    return unique


def _sanitised(part: str) -> str:
    return pathvalidate.sanitize_filename(part.strip("."), "_", max_len=MAX_NAME_BYTES)
