"""The hosts that share a piece of work. It needs no JAX, which `audit` does without."""

from collections.abc import Callable
from typing import Any

import numpy as np


class Hosts:
    """A group of hosts, all of which must make the same calls in the same order.

    This class is the group of one host. `all_hosts.group` gives all hosts of a JAX job.
    """

    index = 0  # This host's number. Host 0 is the lead.
    count = 1

    def gather(self, value: Any) -> list[Any]:
        """Waits for every host, however long it takes, and returns the JSON value of each."""
        return [value]

    def gather_arrays(self, array: np.ndarray) -> np.ndarray:
        """Returns every host's array, stacked. They must have the same shape and dtype."""
        return array[None]

    def check_agree(self, what: str, value: object) -> None:
        """Stops all hosts unless they hold the same value."""

    def wait(self) -> None:
        """Waits until every host has come here, however long it takes."""
        self.gather(None)

    def from_lead[T](self, function: Callable[[], T]) -> T:
        """Calls a function on the lead alone, and returns its JSON result on every host."""
        return self.gather(function() if self.index == 0 else None)[0]

    def lead_first[T](self, function: Callable[[], T]) -> T:
        """Calls a function on the lead and then on the others, which find any shared work done."""
        if self.index:
            self.wait()
            return function()
        result = function()
        self.wait()
        return result


ALONE = Hosts()
