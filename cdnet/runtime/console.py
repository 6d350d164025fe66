"""What the user sees while cdnet works: messages and progress bars."""

import logging
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from tqdm import tqdm

log = logging.getLogger("cdnet")

SECONDS_BETWEEN_LINES = 15


def _in_notebook() -> bool:
    return type(sys.stdout).__module__.startswith("ipykernel")


def _stream() -> TextIO:
    """Returns where messages go. A notebook would show standard error in red."""
    return sys.stdout if _in_notebook() else sys.stderr


class Progress(tqdm):
    """A progress bar on a terminal or in a notebook, and an occasional log line anywhere else."""

    def __init__(self, description: str, total: int, unit: str = "photos", initial: int = 0):
        self.plain = not (sys.stderr.isatty() or _in_notebook())
        self.printed_at = time.monotonic()
        bar = " " if self.plain else " |{bar}| "
        super().__init__(
            desc=description,
            total=total,
            initial=initial,
            file=_stream(),
            leave=False,
            delay=1,
            dynamic_ncols=sys.stderr.isatty(),
            disable=not log.isEnabledFor(logging.INFO),
            bar_format="{desc}:" + bar + "{n}/{total} " + unit + ", {remaining} left{postfix}",
        )

    def counting[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Yields the items, and advances by one for each."""
        for item in items:
            self.update()
            yield item

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        if not self.plain:
            return super().display(msg, pos)
        if msg is None and time.monotonic() - self.printed_at >= SECONDS_BETWEEN_LINES:
            self.printed_at = time.monotonic()
            log.info("%s", self)
        return False

    def close(self) -> None:
        if not self.disable:
            self.clear()  # A message may have drawn the bar during its delay, which tqdm overlooks.
        super().close()

    def clear(self, nolock: bool = False) -> None:
        if not self.plain:  # A log file has no bar to clear, and would keep the carriage returns.
            super().clear(nolock)


class _TqdmHandler(logging.Handler):
    """Writes log messages without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=_stream())


def show_messages() -> None:
    """Prints cdnet's messages, unless the caller has given its logger a handler already."""
    if not log.handlers:
        log.addHandler(_TqdmHandler())
        log.setLevel(log.level or logging.INFO)
        log.propagate = False


def silence_libraries() -> None:
    """Hides all but the errors of the libraries that cdnet uses. Only the command line calls it."""
    for library in ("matplotlib", "waitress.queue"):
        logging.getLogger(library).setLevel(logging.ERROR)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # It sets its logger's level on import.
    # The cache may be read-only.
    warnings.filterwarnings("ignore", "Error .* persistent compilation cache")
    warnings.filterwarnings("ignore", module="PIL")  # It warns about tags, and names no file.
    # A failed save reaches cdnet as one error, but Orbax also logs it from each of its threads, and
    # TensorStore prints a traceback for each write that was still under way.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    for library in ("gcsfs", "fsspec"):  # They log each error that they raise.
        logging.getLogger(library).setLevel(logging.CRITICAL)
    tqdm.set_lock(threading.RLock())  # Python would report tqdm's own as leaked when a job fails.
    sys.unraisablehook = lambda lost: (
        None if str(lost.exc_value) == "Event loop is closed" else sys.__unraisablehook__(lost)
    )


def some(names: Sequence[str], most: int = 5) -> str:
    """Returns the first few names in quotes, and the number of the others, for a message."""
    shown = names[:most]
    rest = len(names) - len(shown)
    return ", ".join(f"'{name}'" for name in shown) + (f" and {rest:,} more" if rest else "")
