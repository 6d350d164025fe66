"""Orbax checkpoints, which hold everything that a run needs to go on exactly."""

import dataclasses
import os
import re
import tempfile
import threading
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import serialization
from flax.traverse_util import flatten_dict, unflatten_dict
from upath import UPath

from cdnet.models.network import Variables, like
from cdnet.runtime import all_hosts, paths
from cdnet.runtime.console import log
from cdnet.runtime.devices import barrier, check_hosts_agree, is_lead
from cdnet.runtime.errors import UserError
from cdnet.runtime.retries import (
    ReadFailed,
    StorageFailed,
    describe,
    is_permanent,
    is_storage_error,
)
from cdnet.training import checkpoint_files
from cdnet.training.history import Row
from cdnet.training.step import State

FORMAT_VERSION = 2
# Orbax tells its saves apart by one counter for the whole process, which runs in threads share.
_SAVING = threading.Lock()


class Diverged(UserError):
    """The loss or the weights are no longer finite."""

    def __init__(self, what: str, step: int):
        super().__init__(
            f"Training diverged: the {what} stopped being finite by step {step}. Earlier "
            "checkpoints are intact. Start again with a lower train.learning_rate, in another "
            "--workdir."
        )


@dataclasses.dataclass
class Snapshot:
    """The progress of a run, which is what one checkpoint holds."""

    step: int
    state: State
    history: list[Row] = dataclasses.field(default_factory=list)
    best: Variables = dataclasses.field(default_factory=dict)  # The best epoch's trainable ones.


def to_host(tree: Any) -> Any:
    """Copies arrays to NumPy. On a CPU, a view would share memory that the next step overwrites."""
    return jax.tree.map(np.array, jax.device_get(tree))


class Checkpoints:
    """A run's checkpoints. Every host holds the whole state, so the lead saves it alone.

    Arrays are saved whole, and restore on any number of devices.
    """

    def __init__(self, folder: UPath):
        self.folder = folder
        self.newest: int | None = None
        self._writer = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def save(self, snapshot: Snapshot) -> None:
        """Starts a save, which ends in the background, once the one before has ended."""
        if snapshot.step in (0, self.newest):
            return
        arrays = {
            "state": serialization.to_state_dict(to_host(snapshot.state)),
            "best": snapshot.best,
        }
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(arrays)):
            raise Diverged("weights", snapshot.step)
        if is_lead():
            self._wait()
            items = _items(arrays, snapshot.history)
            self._saving = self._writer.submit(self._write, snapshot.step, items)
        self.newest = snapshot.step

    def check(self) -> None:
        """Raises the error of a save that has failed in the background."""
        if self._saving and self._saving.done():
            self._wait()

    def finish(self) -> None:
        """Waits, on every host, until the last save is complete."""
        self._wait()
        all_hosts.group().wait()

    def close(self) -> None:
        """Lets any save end, even if the run has failed."""
        self._writer.shutdown()

    def restore(self, template: State) -> Snapshot:
        """Returns the newest intact checkpoint, and sets aside any damaged ones after it."""
        damaged = []
        for step in reversed(checkpoint_files.saved_steps(self.folder)):
            if snapshot := self._read_if_intact(step, template):
                break
            damaged.append(step)
        else:
            raise UserError(
                f"No checkpoint in {self.folder} can be read. Restore them from a copy, or use "
                "another --workdir, with model.start_from if this run has a model."
            )
        check_hosts_agree("the newest readable checkpoint", step)
        for bad in damaged if is_lead() else ():
            aside = checkpoint_files.set_aside(self.folder, bad)
            log.warning("Moved it to %s, and fell back to step %d", aside, step)
        barrier("damaged checkpoints moved")
        self.newest = step
        return snapshot

    def _wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _write(self, step: int, items: Any) -> None:
        import orbax.checkpoint as ocp

        alone = ocp.options.MultiprocessingOptions(active_processes={0})
        handler = ocp.CompositeCheckpointHandler(
            composite_options=ocp.CompositeOptions(multiprocessing_options=alone)
        )
        try:
            with (
                checkpoint_files.writing(self.folder, step) as local,
                _SAVING,
                ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer,
            ):
                checkpointer.save(local, args=items)
        except Exception as error:
            # TensorStore reports a full disk as a ValueError.
            if not (is_storage_error(error) or isinstance(error, ValueError)):
                raise
            raise StorageFailed(
                f"A checkpoint could not be written in {self.folder}: {_cause(error)}\n"
                f"Earlier ones are intact. {self._advice}, and run the same command again.",
                error,
            ) from error

    def _read_if_intact(self, step: int, template: State) -> Snapshot | None:
        """Returns None for a damaged checkpoint. Failing to read one says nothing about it."""
        try:
            with checkpoint_files.reading(self.folder, step) as local:
                try:
                    return self._read(local, step, template)
                except (UserError, PermissionError, MemoryError):
                    raise
                except Exception as error:  # Orbax and TensorStore raise many types.
                    if _is_read_error(error):
                        raise OSError(_cause(error)) from error
                    log.warning("The checkpoint of step %d is damaged: %s", step, _cause(error))
                    return None
        except Exception as error:
            if not is_storage_error(error):
                raise
            raise ReadFailed(
                f"The checkpoint of step {step} could not be read: {_cause(error)}. Check the disk "
                "or the connection, and run the same command again.",
                error,
            ) from error

    def _read(self, local: Path, step: int, template: State) -> Snapshot:
        import orbax.checkpoint as ocp
        from etils import epath

        record = ocp.JsonCheckpointHandler().restore(epath.Path(local, "record"))
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{self.folder / str(step)} was written by a newer cdnet. Upgrade to resume it."
            )
        arrays = ocp.PyTreeCheckpointHandler().restore(epath.Path(local, "arrays"))
        if checksum(arrays) != record["checksum"]:
            raise ValueError("its arrays differ from those that were saved")
        if record["format_version"] == 1:
            _migrate_format_1(arrays, template)
        state = serialization.from_state_dict(template, arrays["state"])
        return Snapshot(step, state, record["history"], arrays["best"])

    @property
    def _advice(self) -> str:
        if paths.is_local(self.folder):
            return "Make room on that disk"
        return f"Check the bucket, and that {tempfile.gettempdir()} has room for a copy"


def _items(arrays: dict[str, Any], history: list[Row]) -> Any:
    """Returns what Orbax is to save. It shares nothing that later steps change."""
    from orbax.checkpoint import args  # Slow to import, and a new run's first step needs none.

    record = {
        "format_version": FORMAT_VERSION,
        "checksum": checksum(arrays),
        "history": [dict(row) for row in history],
    }
    return args.Composite(arrays=args.PyTreeSave(arrays), record=args.JsonSave(record))


def _migrate_format_1(arrays: dict[str, Any], template: State) -> None:
    """Separates the frozen variables, which format 1 kept among the others and in the optimizer."""
    state, variables = arrays["state"], arrays["state"].pop("variables")
    state["frozen"] = like(template.frozen, variables)
    state["trainable"] = like(template.trainable, variables)
    arrays["best"] = like(template.trainable, arrays["best"])
    if "inner_states" in state["optimizer"] and not hasattr(template.optimizer, "inner_states"):
        rest = flatten_dict(state["optimizer"]["inner_states"]["rest"], keep_empty_nodes=True)
        kept = {path: value for path, value in rest.items() if "backbone" not in path}
        state["optimizer"] = unflatten_dict(kept)["inner_state"]


def checksum(arrays: Any) -> int:
    """Returns the CRC-32 of a tree of arrays."""
    total = 0
    for leaf in jax.tree.leaves(arrays):
        total = zlib.crc32(np.ascontiguousarray(leaf).data, total)
    return total


def _is_read_error(error: Exception) -> bool:
    """Returns whether the disk failed, which says nothing about the checkpoint."""
    if match := re.search(r"OS error (\d+)|os_error_code='(\d+)'", str(error)):
        error = OSError(int(match[1] or match[2]), "")
    return isinstance(error, OSError) and bool(error.errno) and not is_permanent(error)


def _cause(error: Exception) -> str:
    """Returns an error's first line or, from TensorStore, the operating system's part of it."""
    if match := re.search(r"\[OS error \d+: ([^\]]+)\]|os_error_code='(\d+)'", str(error)):
        return match[1] or os.strerror(int(match[2]))
    return describe(error).partition("\n")[0][:200]
