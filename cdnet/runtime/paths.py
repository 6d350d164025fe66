"""Where cdnet keeps things, on a local disk or in a bucket."""

import contextlib
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from typing import IO, Any

import filelock
import platformdirs
from upath import UPath

from cdnet.runtime.console import log
from cdnet.runtime.errors import MissingExtra, UserError

# Text is UTF-8 everywhere. A file name in another encoding is written with escapes.
ENCODING = "utf-8"
BUCKET_PROTOCOLS = ("gs", "gcs")

PathLike = str | os.PathLike[str] | UPath


def as_path(path: PathLike) -> UPath:
    """Returns an absolute local path, or a URL such as gs://bucket/folder."""
    try:
        result = path if isinstance(path, UPath) else UPath(os.path.expanduser(path))
        if result.protocol in BUCKET_PROTOCOLS:
            import gcsfs  # noqa: F401

            from cdnet.runtime import bucket_timeouts

            bucket_timeouts.set_defaults()
        return result.resolve() if is_local(result) else result.with_segments(result)
    except ImportError as error:
        raise MissingExtra("gcs", error) from error
    except ValueError as error:
        raise UserError(f"{path} is not a path that cdnet can open: {error}") from error


def as_text(path: PathLike) -> str:
    """Returns a path or a URL as the user gave it."""
    return os.fspath(path) if isinstance(path, os.PathLike) else str(path)


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file")


def exists(path: UPath) -> bool:
    """Returns whether a path exists. Unlike pathlib, it raises an error if it cannot tell."""
    if not is_local(path):
        return path.exists()
    try:
        return bool(path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False


def output_folder(name: str | os.PathLike[str] | UPath, flag: str) -> UPath:
    """Returns the folder's path. Refuses a local one that is not writable, before work starts."""
    if not is_local(folder := as_path(name)):
        # fsspec would keep each listing for good, and miss what another host or run writes later.
        return UPath(folder, use_listings_cache=False)
    existing = next(each for each in (folder, *folder.parents) if exists(each))
    if not existing.is_dir():
        raise UserError(f"A file lies where a folder is needed: {existing}. Choose another {flag}.")
    if not os.access(existing.path, os.W_OK):
        raise UserError(f"{existing} is read-only. Choose another {flag}.")
    return folder


def cache_folder() -> UPath:
    """Returns $CDNET_CACHE, or else the platform's cache folder for cdnet."""
    return as_path(os.environ.get("CDNET_CACHE") or platformdirs.user_cache_dir("cdnet"))


@contextlib.contextmanager
def write_lock(folder: UPath) -> Iterator[None]:
    """Holds a lock on a cache folder, waiting for any other holder. Buckets are not locked."""
    with contextlib.ExitStack() as stack:
        if is_local(folder):
            lock = filelock.FileLock(f"{folder.path}.lock")
            try:
                stack.enter_context(lock.acquire(timeout=2))
            except filelock.Timeout:
                log.info("Waiting for another run that is preparing the same data")
                stack.enter_context(lock)
        yield


def sha256(file: IO[bytes]) -> str:
    """Returns the hexadecimal SHA-256 of a whole file."""
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def encoded(content: str | bytes) -> bytes:
    """Returns text as UTF-8, and bytes as they are."""
    return content.encode(ENCODING, "backslashreplace") if isinstance(content, str) else content


def write_atomically(path: UPath, content: str | bytes) -> None:
    """Writes a file atomically, so that no reader sees part of it, even after a kill."""
    content = encoded(content)
    if not is_local(path):
        path.write_bytes(content)  # An object appears in a bucket only when it is complete.
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial.path, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # Otherwise a power cut could leave it full of zeros.
        os.replace(partial.path, path.path)
    finally:
        partial.unlink(missing_ok=True)


def json_text(value: Any) -> str:
    """Returns a value as indented JSON. NaN and infinity raise ValueError."""
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def read_json(path: UPath) -> Any:
    """Returns the contents of a JSON file, or refuses one that is not valid."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error
