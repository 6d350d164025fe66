"""A lock in a Cloud Storage bucket, which a killed holder loses by itself.

The lock is an object that its holder rewrites every few seconds. Each write names the generation
that it replaces, so the bucket lets only one of two rivals succeed. A rival compares no clocks: it
watches the generation, and takes over if that stays the same for `EXPIRY_SECONDS`.
"""

import contextlib
import os
import socket
import threading
import time
import uuid

from upath import UPath

from cdnet.runtime.console import log
from cdnet.runtime.errors import UserError

RENEWAL_SECONDS = 5.0
EXPIRY_SECONDS = 45.0  # This outlasts the pauses between gcsfs's retries, up to 36 seconds in all.
RELEASE_SECONDS = 10
ABSENT = 0  # The generation of an object that does not exist.


class Taken(Exception):
    """A living process holds the lock."""


class BucketLock:
    """A context manager that holds the lock, or raises `Taken`. Listings must not be cached."""

    def __init__(self, path: UPath):
        self.path = path
        self._holder = f"{socket.gethostname()}, process {os.getpid()}, {uuid.uuid4()}".encode()
        self._renewed_at = 0.0
        self._error: Exception | None = None
        self._released = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> "BucketLock":
        if not self._replace(self._generation_once_free()):
            raise Taken
        self._keeper.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._keeper.join(RELEASE_SECONDS)  # If the bucket does not answer, the lock will expire.

    def check(self) -> None:
        """Returns once the lock is known to be held. An outage or a pause can lose it."""
        while time.time() - self._renewed_at > EXPIRY_SECONDS / 2:
            if error := self._error:
                raise error
            time.sleep(0.1)

    def _generation_once_free(self) -> int:
        if (first := self._generation()) != ABSENT:
            log.info("Waiting up to %d s to see if another run holds %s", EXPIRY_SECONDS, self.path)
        generation, deadline = first, time.monotonic() + EXPIRY_SECONDS
        while generation != ABSENT and time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 5)
            if (generation := self._generation()) not in (first, ABSENT):
                raise Taken
        return generation

    def _keep(self) -> None:
        """Renews the lock until it is released, and then deletes it."""
        while not self._released.wait(RENEWAL_SECONDS):
            try:
                generation = self._generation()
                if not (self._is_mine() and self._replace(generation)):
                    self._renewed_at = 0.0
                    raise UserError(
                        f"This run lost its lock, {self.path}: another run has taken the folder "
                        "over, or the lock was deleted. If no other is going, run it again."
                    )
                self._error = None
            except Exception as error:  # `check` raises it, unless a later try succeeds in time.
                self._error = error
        with contextlib.suppress(Exception):  # A lock that stays will expire.
            if self._is_mine():
                self.path.fs.rm_file(self.path.path)

    def _replace(self, generation: int) -> bool:
        """Writes the lock if it still has this generation, and returns whether it is now held."""
        from gcsfs.retry import GenerationMismatchError  # gcsfs is an optional dependency.

        started = time.time()
        try:
            self.path.fs.pipe_file(self.path.path, self._holder, if_generation_match=generation)
        except (FileExistsError, GenerationMismatchError):
            if not self._is_mine():  # Otherwise a write whose answer was lost has been retried.
                return False
        self._renewed_at = started
        return True

    def _generation(self) -> int:
        try:
            return int(self.path.fs.info(self.path.path)["generation"])
        except FileNotFoundError:
            return ABSENT

    def _is_mine(self) -> bool:
        try:
            return self.path.fs.cat_file(self.path.path) == self._holder
        except FileNotFoundError:
            return False
