"""Put a data set into a bucket that other runs may be filling or reading at the same time."""

import contextlib
import tempfile
from collections.abc import Callable

from upath import UPath

from cdnet.runtime import paths, threads
from cdnet.runtime.console import Progress


def fill_once(folder: UPath, fill: Callable[[UPath], None]) -> UPath:
    """Returns a bucket's folder, after uploading what `fill` writes unless that has been done.

    Nothing is deleted or replaced. An object appears only when it is whole, so one that exists is
    the finished work of another run, or of one that was killed.
    """
    if not paths.exists(done := folder / ".complete"):
        with tempfile.TemporaryDirectory() as temporary:
            fill(local := paths.as_path(temporary))
            _upload(local, folder)
        paths.write_atomically(done, "")
    return folder


def _upload(local: UPath, folder: UPath) -> None:
    def put(file: str) -> None:
        with contextlib.suppress(FileExistsError):
            folder.fs.put_file(file, folder.path + file.removeprefix(local.path), mode="create")

    files = local.fs.find(local.path)
    with Progress("Uploading", len(files), "files") as progress:
        for _ in threads.map_requests(put, files):
            progress.update()
