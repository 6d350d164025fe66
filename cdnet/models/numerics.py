"""The policy for how a network computes: its precision, fast forms and batch-norm groups."""

import dataclasses
import os
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from cdnet.models.cpu import fast_forms

NORM_GROUP = 32  # The batch size of the MFA paper.


def has_hopper() -> bool:
    """Returns whether this host's devices are Hopper GPUs, such as the H100."""
    return getattr(jax.local_devices()[0], "compute_capability", "") == "9.0"


@dataclasses.dataclass(frozen=True)
class Numerics:
    """How a network computes. Parameters, statistics and losses are always float32.

    In inference, these fields change only the rounding of the results.
    """

    dtype: DTypeLike = jnp.float32
    forms: str = ""  # With "cpu" or "gpu", layers take the forms that are fastest there.
    bfloat16_matmul: bool = False  # Whether a CPU rounds the factors of products to bfloat16.
    norm_group: int = 0  # The fewest photos that share batch statistics. 0 is the whole batch.
    hopper: bool = False  # Whether DenseNet trains with the kernels in `gpu/hopper`.

    @classmethod
    def create(cls, precision: str, norm_group: int = 0, platform: str = "") -> "Numerics":
        """Returns the policy for "bfloat16" or "float32" on a platform, by default this one."""
        platform = platform or jax.default_backend()
        if platform == "cpu":  # Its products give float32. Rounding them would be another pass.
            return cls(jnp.float32, "cpu", precision == "bfloat16", norm_group)
        is_wanted = os.environ.get("CDNET_HOPPER_KERNELS") == "1" and precision == "bfloat16"
        hopper = is_wanted and has_hopper()
        forms = "gpu" if platform == "gpu" else ""
        return cls(jnp.dtype(precision), forms, False, norm_group, hopper)

    @property
    def precision(self) -> str:
        """The type of the factors of matrix products and convolutions."""
        return "bfloat16" if self.bfloat16_matmul else jnp.dtype(self.dtype).name

    def norm_groups(self, batch: int) -> int:
        """Returns the most equal groups of at least `norm_group` photos that a batch makes."""
        most = batch // self.norm_group if self.norm_group else 1
        return max((count for count in range(1, most + 1) if batch % count == 0), default=1)

    def dot_general(self, rows: Array, matrix: Array, *arguments: Any, **options: Any) -> Array:
        """Computes a dense layer's product under this policy."""
        if self.bfloat16_matmul:
            return fast_forms.product(rows.astype(jnp.bfloat16), matrix.astype(jnp.bfloat16))
        return jax.lax.dot_general(rows, matrix, *arguments, **options)
