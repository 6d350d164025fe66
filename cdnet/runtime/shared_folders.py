"""Find out whether the hosts of a job see the same folder."""

import contextlib
import uuid

from upath import UPath

from cdnet.runtime import all_hosts, paths, retries


def is_shared(folder: UPath) -> bool:
    """Returns whether each host sees a file that each other writes there. All must call it."""
    if (hosts := all_hosts.group()).count == 1:
        return True
    prefix = f".probe-{hosts.from_lead(lambda: uuid.uuid4().hex)}"
    probe = folder / f"{prefix}-{hosts.index}"
    try:
        paths.write_atomically(probe, b"")
    except OSError as error:  # If this host may not write there, its file will be missed.
        if retries.is_bucket_error(error):
            raise
    hosts.wait()
    # An NFS client may remember that a name was missing, but checks a folder that it lists.
    folder.fs.invalidate_cache(folder.path)
    counts = hosts.gather(len(list(folder.glob(f"{prefix}-*"))))
    with contextlib.suppress(OSError):
        probe.unlink()
    return set(counts) == {hosts.count}
