"""The devices of a job as one data-parallel mesh, and the points at which its hosts synchronise."""

import zlib
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cdnet.runtime.errors import UserError

MAX_AT_ONCE = 64
CPU_PIXELS = 350**2  # This gives a batch of 4 at 224 px, and of 1 at 512 px.
ACCELERATOR_PIXELS = 1400**2  # This gives a batch of 64 at 224 px, and of 8 at 512 px.
PACKING_PLATFORMS = ("gpu",)  # On these, each array of the training state costs a kernel launch.
COMPILER_OPTIONS: dict[str, Any] = {
    "cpu": {"xla_cpu_prefer_vector_width": 512},
    "gpu": {
        # With convolutions among these, a whole step is launched as one CUDA graph.
        "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION,"
        "DYNAMIC_SLICE_FUSION",
        # Tuning Triton's kernels for each shape in a deep network would take minutes.
        "xla_gpu_enable_triton_gemm": False,
        "xla_gpu_experimental_enable_fusion_autotuner": False,
    },
}


def photos_at_once(image_size: int) -> int:
    """Returns one device's batch size for inference. A CPU is fastest within its cache."""
    pixels = CPU_PIXELS if jax.default_backend() == "cpu" else ACCELERATOR_PIXELS
    return min(2 ** (pixels // image_size**2).bit_length(), MAX_AT_ONCE)


class Devices:
    """The devices of all hosts or, if `local`, of this host alone."""

    def __init__(self, local: bool = False) -> None:
        # They are ordered by host, so that a host's rows of a batch are consecutive.
        found = jax.local_devices() if local else jax.devices()
        ordered = sorted(found, key=lambda device: (device.process_index, device.id))
        self.mesh, self.count = Mesh(np.array(ordered), ("batch",)), len(ordered)
        self.sharded = NamedSharding(self.mesh, PartitionSpec("batch"))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.compiler_options = COMPILER_OPTIONS.get(jax.default_backend())
        self.packs_state = jax.default_backend() in PACKING_PLATFORMS

    def __str__(self) -> str:
        hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
        return f"{self.count} × {jax.devices()[0].device_kind}{hosts}"

    def check_batch(self, batch_size: int, parts: int) -> None:
        """Refuses a batch size whose parts cannot be shared evenly among the devices."""
        if batch_size % (multiple := self.count * parts):
            raise UserError(
                f"train.batch_size ({batch_size}) cannot be shared evenly among {self}"
                f"{f' in {parts} parts' if parts > 1 else ''}. Use a multiple of {multiple}."
            )

    def local_rows(self, batch_size: int) -> slice:
        """Returns the rows of a batch that belong to this host."""
        before = sum(device.process_index < jax.process_index() for device in self.mesh.devices)
        rows = batch_size // self.count
        return slice(before * rows, (before + jax.local_device_count()) * rows)

    def shard(self, local: np.ndarray) -> jax.Array:
        """Returns the whole batch, sharded over the devices, given this host's rows of it."""
        rows = len(local) // jax.local_device_count() * self.count
        return jax.make_array_from_process_local_data(self.sharded, local, (rows, *local.shape[1:]))

    def replicate(self, tree: Any) -> Any:
        """Copies arrays, which must be the same on all hosts, to every device."""
        return jax.tree.map(
            lambda leaf: jax.make_array_from_process_local_data(
                self.replicated, np.asarray(leaf), np.shape(leaf)
            ),
            tree,
        )

    def memory(self) -> int:
        """Returns the memory of one accelerator in bytes, or 0 on a CPU."""
        return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def is_lead() -> bool:
    """Returns whether this is the one host that writes logs and results."""
    return jax.process_index() == 0


def barrier(name: str) -> None:
    """Waits until every host has reached the barrier of this name."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def check_hosts_agree(what: str, value: object) -> None:
    """Waits for every host, and stops all of them unless they hold the same value."""
    if jax.process_count() > 1:
        values = multihost_utils.process_allgather(np.uint32(zlib.crc32(repr(value).encode())))
        if len(set(values.tolist())) > 1:
            raise UserError(
                f"The hosts differ on {what}; this one has {value}. Check that all run the same "
                "command and can read the same files, and start the job again."
            )
