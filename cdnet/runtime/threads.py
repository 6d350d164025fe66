"""Work on photos in threads, which Pillow and NumPy run in parallel."""

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

FULL_SIZE = 4  # At most this many full-resolution photos are processed at once, to save memory.
REQUESTS = 32  # This many requests to a bucket are under way at once.


class Budget:
    """An amount, such as memory, that all threads share."""

    def __init__(self, total: int):
        self.total = self.free = total
        self.changed = threading.Condition()

    @contextlib.contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        """Reserves this amount, once it is free. An amount above the total reserves the total."""
        amount = min(amount, self.total)
        with self.changed:
            self.changed.wait_for(lambda: self.free >= amount)
            self.free -= amount
        try:
            yield
        finally:
            with self.changed:
                self.free += amount
                self.changed.notify_all()


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, workers: int = 0
) -> Generator[Result]:
    """Yields the function's results in order, computing at most `ahead` of them in advance."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    started: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(workers or cores)
    try:
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) >= ahead:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_requests[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result]:
    """Yields the results in order, for a function that waits for a server more than it computes."""
    return map_ahead(function, items, 4 * REQUESTS, REQUESTS)
