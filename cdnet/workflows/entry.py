"""What every function of the Python API does first and last."""

import contextlib
from collections.abc import Iterator, Sequence

from cdnet.runtime import console, retries
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike

Data = PathLike | Sequence[PathLike]  # Where one data set is, or where each of several is.


@contextlib.contextmanager
def entry_point() -> Iterator[None]:
    """Shows cdnet's messages, and raises a `UserError` for trouble with memory or files."""
    console.show_messages()
    try:
        yield
    except MemoryError as error:
        raise UserError(
            "This machine ran out of memory. Free some, and run the same command again."
        ) from error
    except BrokenPipeError:
        raise
    except Exception as error:
        if retries.is_bucket_error(error):
            raise retries.StorageFailed(
                f"A request failed: {retries.describe(error)}\nCheck the connection and, for a "
                "bucket, the credentials, and run the same command again.",
                error,
            ) from error
        if isinstance(error, OSError):
            raise UserError(
                f"{error}\nCheck that the work folder and the cache (CDNET_CACHE) are folders that "
                "can be written and have room, and that the data can be read."
            ) from error
        raise
