"""Join the hosts of a job, and end all of them, with the cause, when one fails.

A host that waits in a collective for a failed one can see neither an error nor a signal. So the
cause goes through JAX's coordination service, where a thread on every host looks for it.
"""

import atexit
import contextlib
import json
import os
import sys
import threading
import time
from typing import Any, NoReturn

from cdnet.runtime.errors import HostLost, UserError

HEARTBEAT_SECONDS = 60
POLL_SECONDS = 1
FAREWELL_SECONDS = 5  # How long a failed host stays, so that the others can read why.
FAILURES = "cdnet/failures"

_leaving = threading.Lock()  # The first thread to take it ends the process.


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Starts JAX's distributed runtime: at the given address, or in the cluster that it detects."""
    import jax

    explicit = [value is not None for value in (coordinator, processes, process_id)]
    if any(explicit) != all(explicit):
        raise UserError("--coordinator, --processes and --process-id go together.")
    on_loopback = coordinator and coordinator.startswith(("127.", "localhost:"))
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if on_loopback else None,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except RuntimeError as error:  # Host 0 may still be waiting for a machine.
        raise HostLost(f"The other hosts could not be joined: {error}") from error
    except (ValueError, IndexError) as error:
        raise UserError(
            f"The other hosts could not be joined: {error}\nUse --distributed under srun, on TPU "
            "VMs or in a JobSet; elsewhere give --coordinator, --processes and --process-id."
        ) from error
    done = threading.Event()
    watcher = threading.Thread(target=_watch_other_hosts, args=(done,), daemon=True)
    watcher.start()
    # These run in reverse order, and before JAX closes its connection.
    atexit.register(watcher.join)
    atexit.register(done.set)


def is_joined() -> bool:
    """Returns whether this process is one host of a job, without importing JAX."""
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def fail(message: str, exit_code: int) -> int:
    """Prints why a command ends, and returns its exit code. In a job, it ends every host."""
    if is_joined():
        _leave(message, exit_code, tell_others=True)
    _say(message)
    return exit_code


def _watch_other_hosts(done: threading.Event) -> None:
    while not done.wait(POLL_SECONDS):
        with contextlib.suppress(RuntimeError):  # If the service is gone, JAX ends the process.
            for _, failure in _state().client.key_value_dir_get(FAILURES):
                _leave(*json.loads(failure), tell_others=False)


def _leave(message: str, exit_code: int, *, tell_others: bool) -> NoReturn:
    """Ends the process. An orderly exit would wait for hosts that are waiting for this one."""
    state = _state()

    def take_leave() -> None:
        with contextlib.suppress(RuntimeError):  # A lost host never reaches the barrier.
            if tell_others:
                failure = json.dumps([f"Host {state.process_id} failed: {message}", exit_code])
                state.client.key_value_set(f"{FAILURES}/{state.process_id}", failure)
            state.client.wait_at_barrier(FAILURES, FAREWELL_SECONDS * 1000)

    _leaving.acquire()
    try:
        _say(message)
        farewell = threading.Thread(target=take_leave, daemon=True)
        farewell.start()
        farewell.join(FAREWELL_SECONDS)
        if state.process_id == 0:  # It runs the service, without which JAX aborts the others.
            time.sleep(POLL_SECONDS)
    finally:
        os._exit(exit_code)


def _say(message: str) -> None:
    print(f"cdnet: {message}", file=sys.stderr, flush=True)


def _state() -> Any:
    from jax._src import distributed  # JAX has no public way to its key-value store.

    return distributed.global_state
