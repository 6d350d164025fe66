"""Settings of the whole process. Importing cdnet changes none of them."""

import contextlib
import ctypes
import gc
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterator

from cdnet.runtime import paths

# These option numbers come from glibc's malloc.h.
M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = 1, -1, -3, -4
# The thresholds are those that glibc adapts to once a program has freed large arrays.
GLIBC_DEFAULTS = {
    M_MXFAST: 128,
    M_TRIM_THRESHOLD: 2**26,
    M_MMAP_THRESHOLD: 2**25,
    M_MMAP_MAX: 65536,
}

_callers: list[None] = []  # It has one entry for each `tuned` block that is running.
_callers_lock = threading.Lock()
_tuning = contextlib.ExitStack()
_guard = contextlib.ExitStack()  # It frees the guard of `reserve_room_for_small_blocks`.


def configure_jax() -> None:
    """Keeps compiled programs in cdnet's cache, unless JAX has been given a folder for them."""
    import jax

    if not jax.config.values["jax_compilation_cache_dir"]:
        folder = paths.cache_folder() / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        if not paths.is_local(folder):  # XLA opens its autotuning cache itself, and only on a disk.
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    # Steps then allocate from the calling thread, whose heap alone can hold their scratch memory.
    # JAX reads this only once, when it first uses a device.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def use_compilation_cache_only_if_shared() -> None:
    """Turns the compilation cache off unless all hosts share it. All must call this first.

    Only host 0 writes that cache. If it alone found a program there, it would skip compiling, and
    the others would wait for its share of XLA's autotuning for good.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    from cdnet.runtime.shared_folders import is_shared

    folder = jax.config.values["jax_compilation_cache_dir"]
    if jax.process_count() > 1 and not is_shared(paths.as_path(folder)):
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()


def share_gpus() -> None:
    """Makes JAX take GPU memory as it needs it, not 75% at once, unless it has begun already."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@contextlib.contextmanager
def tuned() -> Iterator[None]:
    """Tunes the garbage collector and the allocator, until the last caller has left."""
    configure_jax()
    with _callers_lock:
        if not _callers:
            _tuning.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(50_000)  # Tracing makes millions of objects, and few cycles.
            if platform.libc_ver()[0] == "glibc":
                _tuning.enter_context(_keeping_freed_memory())
        _callers.append(None)
    try:
        yield
    finally:
        with _callers_lock:
            _callers.pop()
            if not _callers:
                _tuning.close()


@contextlib.contextmanager
def _keeping_freed_memory() -> Iterator[None]:
    """Lets each step reuse the scratch memory of the one before.

    On a CPU, XLA allocates gigabytes anew at every step. glibc would return them to the kernel each
    time, which then has to zero every page again.
    """
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    libc.mallopt(M_MXFAST, 0)  # Small blocks then merge as soon as they are freed.
    try:
        yield
    finally:
        _guard.close()
        for option, value in GLIBC_DEFAULTS.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)


def reserve_room_for_small_blocks() -> None:
    """Keeps other allocations out of the scratch memory of the program that was just compiled.

    One small block left where the scratch memory was would force a second scratch area beside it.
    So small blocks get a free region of their own, which an allocated guard separates from the
    scratch. Neither takes memory until it is written. Compiling would break up an earlier region.
    """
    with _callers_lock:
        if _callers and platform.libc_ver()[0] == "glibc":
            _guard.close()
            libc = ctypes.CDLL(None)
            libc.malloc.restype = ctypes.c_void_p
            # The guard is as large as the region, so that it cannot fit into a gap below it.
            region, guard = (ctypes.c_void_p(libc.malloc(ctypes.c_size_t(2**30))) for _ in range(2))
            libc.free(region)
            _guard.callback(libc.free, guard)


@contextlib.contextmanager
def stopping_at_sigterm() -> Iterator[None]:
    """Makes SIGTERM unwind the stack, as Ctrl-C does, so that finished work can be saved."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
