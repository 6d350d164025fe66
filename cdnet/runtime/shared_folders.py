"""Find out whether the hosts of a job see the same folder."""

import contextlib
import secrets

import jax
import numpy as np
from jax.experimental import multihost_utils
from upath import UPath

from cdnet.runtime import paths
from cdnet.runtime.devices import barrier


def is_shared(folder: UPath) -> bool:
    """Returns whether each host sees a file that each other writes there. All must call it."""
    if jax.process_count() == 1:
        return True
    job = multihost_utils.broadcast_one_to_all(np.uint32(secrets.randbits(32)))
    probe = folder / f".job-{job}-host-{jax.process_index()}"
    with contextlib.suppress(OSError):  # Its file will be missed.
        paths.write_atomically(probe, b"")
    barrier("probes written")
    # A listing, unlike a look-up of one name, is never answered from an NFS client's old cache.
    folder.fs.invalidate_cache()
    seen = len(list(folder.glob(f".job-{job}-host-*")))
    counts = multihost_utils.process_allgather(np.uint32(seen))
    with contextlib.suppress(OSError):
        probe.unlink()
    return bool((counts == jax.process_count()).all())
