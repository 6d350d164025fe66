"""Settings of the whole process. Only commands call these; importing cdnet changes nothing."""

import ctypes
import os
import platform
import sys

from cdnet.errors import UserError

HEARTBEAT_SECONDS = 60
# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def join_hosts(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Start JAX's distributed runtime: at the given address, or in the cluster that it detects."""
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
    except (ValueError, IndexError, RuntimeError) as error:
        raise UserError(
            f"The other hosts could not be joined: {error}\nUse --distributed under srun, on TPU "
            "VMs or in a JobSet; elsewhere give --coordinator, --processes and --process-id."
        ) from error


def tune() -> None:
    """Keep compiled programs between runs and, on a CPU, memory between steps."""
    import jax

    from cdnet import paths

    jax.config.update("jax_compilation_cache_dir", str(paths.cache_folder() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc":
        # XLA asks for its gigabytes of scratch anew at every step, and glibc would hand them back
        # to the kernel each time, which then has to zero every page again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)


def fail(message: str, exit_code: int) -> int:
    print(f"cdnet: {message}", file=sys.stderr, flush=True)
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        os._exit(exit_code)  # An orderly exit would wait for hosts that are waiting for this one.
    return exit_code
