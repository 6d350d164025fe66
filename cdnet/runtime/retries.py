"""Retry reads after the transient errors of network drives, buckets and loose cables."""

import errno
import io
import sys
import time
from collections.abc import Callable
from typing import IO, Any

from fsspec import AbstractFileSystem, FSTimeoutError

from cdnet.runtime.errors import RESTART, UserError

PAUSES = (0.1, 0.5, 1, 2, 4)  # The seconds to wait before each retry.
BUFFER_BYTES = 2**18


class StorageFailed(UserError):
    """A disk or a bucket failed. After an outage, the exit code asks for a restart."""

    def __init__(self, message: str, cause: Exception | None = None):
        super().__init__(message)
        if cause and _is_outage(cause):
            self.exit_code = RESTART


class ReadFailed(StorageFailed):
    """A read still failed after every retry. The file itself may be intact."""


def is_permanent(error: OSError) -> bool:
    """Returns whether the error describes the path, so that trying again cannot help."""
    kinds = FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError
    return isinstance(error, kinds) or error.errno in (errno.ENAMETOOLONG, errno.ELOOP)


def is_bucket_error(error: Exception) -> bool:
    """Returns whether a request to a bucket failed for good, after gcsfs's own retries.

    gcsfs passes on the errors of the libraries under it. Few of them, or of its own, are OSErrors.
    """
    libraries = ("gcsfs", "aiohttp", "google", "requests")
    return (
        isinstance(error, FSTimeoutError) or type(error).__module__.partition(".")[0] in libraries
    )


def _is_outage(error: Exception) -> bool:
    """Returns whether a bucket was down, busy or out of reach, and did not refuse the request."""
    if "gcsfs" not in sys.modules:  # No bucket is in use.
        return False
    from gcsfs.retry import HttpError, is_retriable
    from google.auth.exceptions import TransportError  # The server of tokens is out of reach.

    if isinstance(error, HttpError) and error.code == 401:  # gcsfs retries it with a new token.
        return False
    return isinstance(error, FSTimeoutError | TransportError) or is_retriable(error)


def describe(error: Exception) -> str:
    """Returns an error's message. For a timeout or a 502, gcsfs gives none."""
    if isinstance(error, FSTimeoutError):
        return "the bucket did not answer"
    return str(error) or repr(error)


def is_storage_error(error: Exception) -> bool:
    """Returns whether a disk or a bucket failed."""
    return isinstance(error, OSError) or is_bucket_error(error)


def retry[T](read: Callable[[], T], path: object) -> T:
    """Calls `read`, with retries. Raises a permanent error as it is, and others as `ReadFailed`."""
    pauses = iter(PAUSES)
    while True:
        try:
            return read()
        except Exception as error:
            if not is_storage_error(error) or (isinstance(error, OSError) and is_permanent(error)):
                raise
            if is_bucket_error(error) or (pause := next(pauses, None)) is None:
                tries = "" if is_bucket_error(error) else f" in {len(PAUSES) + 1} tries"
                raise ReadFailed(
                    f"{path} could not be read{tries}: {describe(error)}. Check the disk or the "
                    "connection, and run the same command again.",
                    error,
                ) from error
            time.sleep(pause)


def open_file(fs: AbstractFileSystem, path: str) -> IO[bytes]:
    """Opens a file whose reads are retried, so that decoders do not mistake errors for damage."""
    return io.BufferedReader(_RetryingFile(fs, path), BUFFER_BYTES)


class _RetryingFile(io.RawIOBase):
    """A file that is reopened after each error, since its handle may have gone stale."""

    def __init__(self, fs: AbstractFileSystem, path: str):
        self.fs, self.path, self.position = fs, path, 0
        self.file: Any = None
        self.size = self._call(lambda file: file.seek(0, io.SEEK_END))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(offset + (0, self.position, self.size)[whence], 0)
        return self.position

    def readinto(self, buffer: Any) -> int:
        def read(file: IO[bytes]) -> bytes:
            file.seek(self.position)
            return file.read(len(buffer))

        content = self._call(read) if self.position < self.size else b""
        buffer[: len(content)] = content
        self.position += len(content)
        return len(content)

    def readall(self) -> bytes:
        return self.read(max(self.size - self.position, 0)) or b""

    def close(self) -> None:
        self._release()
        super().close()

    def _call[T](self, action: Callable[[IO[bytes]], T]) -> T:
        def attempt() -> T:
            try:
                self.file = self.file or self.fs.open(self.path, "rb")
                return action(self.file)
            except OSError:
                self._release()
                raise

        return retry(attempt, self.path)

    def _release(self) -> None:
        file, self.file = self.file, None
        if file:
            file.close()
