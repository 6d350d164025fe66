"""All hosts of a JAX job, as a group that shares work.

They wait for each other through JAX's coordination service. A collective operation would time out
while one host downloads or decodes. A wait has no limit: `job` ends it if another host fails, and
the heartbeat if one dies.
"""

import itertools
import json
from typing import Any

import jax
import numpy as np
from jax._src import distributed  # JAX has no public name for the service's client.
from jax.experimental import multihost_utils

from cdnet.runtime.devices import check_hosts_agree
from cdnet.runtime.hosts import ALONE, Hosts

WAIT_MS = 1000  # Python handles Ctrl-C only between two waits.

_rounds = itertools.count()


def group() -> Hosts:
    """Returns the hosts of this process's job."""
    return AllHosts() if jax.process_count() > 1 else ALONE


class AllHosts(Hosts):
    """All hosts that have joined JAX's distributed runtime."""

    def __init__(self) -> None:
        self.index, self.count = jax.process_index(), jax.process_count()
        self.client: Any = distributed.global_state.client

    def gather(self, value: Any) -> list[Any]:
        number = next(_rounds)
        keys = [f"cdnet/gather/{number}/{host}" for host in range(self.count)]
        self.client.key_value_set(keys[self.index], json.dumps(value))
        values = [json.loads(self._wait_for(key)) for key in keys]
        # Every host has begun this round, so none still reads the one before.
        self.client.key_value_delete(f"cdnet/gather/{number - 1}/{self.index}")
        return values

    def gather_arrays(self, array: np.ndarray) -> np.ndarray:
        self.wait()
        return multihost_utils.process_allgather(array)

    def check_agree(self, what: str, value: object) -> None:
        self.wait()
        check_hosts_agree(what, value)

    def _wait_for(self, key: str) -> str:
        while True:
            try:
                return self.client.blocking_key_value_get(key, WAIT_MS)
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise
