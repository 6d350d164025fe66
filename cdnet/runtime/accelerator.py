"""Stop a job that asked for an accelerator from training on the CPU."""

import os

import jax

from cdnet.runtime.errors import UserError

FIXES = {
    "cuda": "Install cdnet with the cuda extra, and check that this host has an NVIDIA GPU and "
    "that its driver's libcuda.so.1 can be loaded.",
    "tpu": "Install cdnet with the tpu extra, and check that no other process holds the TPU.",
}


def require() -> None:
    """Raises an error if `JAX_PLATFORMS` starts with an accelerator that this host lacks.

    JAX itself passes over `cuda` where it sees no GPU, and goes on with the next platform.
    """
    platforms = os.environ.get("JAX_PLATFORMS", "")
    wanted = platforms.partition(",")[0]
    if wanted in FIXES:
        try:
            jax.local_devices(backend=wanted)
        except (RuntimeError, AssertionError) as error:  # JAX asserts that some platform is left.
            raise UserError(
                f"This job asks for {wanted} devices (JAX_PLATFORMS={platforms}), but this host "
                f"has none that JAX can use. {FIXES[wanted]}\n{error}".strip()
            ) from error
