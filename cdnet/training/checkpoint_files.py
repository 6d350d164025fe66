"""Keep numbered Orbax checkpoints in a folder, on a disk or in a bucket.

Orbax only ever sees a local disk, and a bucket gets a copy in Orbax's own layout. In a bucket,
Orbax would use TensorStore, which retries a failed request for a quarter of an hour, and whose
errors do not tell an outage from a damaged file.
"""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from upath import UPath

from cdnet.runtime import paths

MAX_TO_KEEP = 2
COMMITTED = "commit_success.txt"  # A bucket cannot rename a folder, so this file marks a whole one.
UNFINISHED = ".orbax-checkpoint-tmp"  # On a disk, Orbax renames such a folder once it is whole.


def saved_steps(folder: UPath) -> list[int]:
    """Returns the steps that have a complete checkpoint in this folder, in order."""
    steps = sorted(int(name) for name in _names_in(folder) if name.isdecimal())
    if paths.is_local(folder):
        return steps
    return [step for step in steps if paths.exists(folder / str(step) / COMMITTED)]


@contextlib.contextmanager
def writing(folder: UPath, step: int) -> Iterator[Path]:
    """Gives the local path for Orbax to write. Older checkpoints go only once this one is whole."""
    _prune(folder)
    target = folder / str(step)
    if paths.is_local(folder):
        yield Path(target.path)
    else:
        with tempfile.TemporaryDirectory(prefix="cdnet-") as spool:
            yield (local := Path(spool, target.name))
            files = [f for f in local.rglob("*") if f.is_file() and f != local / COMMITTED]
            names = [(target / file.relative_to(local).as_posix()).path for file in files]
            folder.fs.put(list(map(str, files)), names)
        paths.write_atomically(target / COMMITTED, f"Checkpoint commit was successful to {target}")
    _prune(folder)


@contextlib.contextmanager
def reading(folder: UPath, step: int) -> Iterator[Path]:
    """Gives the local path for Orbax to read."""
    source = folder / str(step)
    if paths.is_local(folder):
        yield Path(source.path)
    else:
        with tempfile.TemporaryDirectory(prefix="cdnet-") as spool:
            # TensorFlow, and a bucket mounted as a disk, store an empty object for each folder.
            names = [name for name in folder.fs.find(source.path) if not name.endswith("/")]
            folder.fs.get(names, [spool + name.removeprefix(source.path) for name in names])
            yield Path(spool)


def set_aside(folder: UPath, step: int) -> UPath:
    """Renames a damaged checkpoint, and returns where it is now."""
    aside = folder / f"damaged-{step}-{time.time():.0f}"
    folder.fs.mv((folder / str(step)).path, aside.path, recursive=True)
    return aside


def _prune(folder: UPath) -> None:
    """Deletes all but the newest checkpoints, and whatever unfinished saves have left."""
    names = _names_in(folder)
    kept = [str(step) for step in saved_steps(folder)[-MAX_TO_KEEP:]]
    for name in names:
        if name.partition(UNFINISHED)[0].isdecimal() and name not in kept:
            folder.fs.rm((folder / name).path, recursive=True)


def _names_in(folder: UPath) -> list[str]:
    """Lists a folder. Unlike `glob`, it raises an error if the folder cannot be read."""
    try:
        return [Path(child).name for child in folder.fs.ls(folder.path, detail=False)]
    except FileNotFoundError:
        return []
