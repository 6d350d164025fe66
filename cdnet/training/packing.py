"""Hold a tree's many short vectors in a few long ones.

A GPU launches a kernel for each array that a step returns. DenseNet121's batch norms alone have
over 700 vectors of parameters, momenta and statistics.
"""

import functools
import itertools
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

VECTORS_PER_BUNDLE = 24  # XLA computes a bundle in one kernel, which can take only so many inputs.


class Packed(flax.struct.PyTreeNode):
    """A tree whose float32 vectors are joined into bundles."""

    bundles: list[Array]
    others: list[Array]
    structure: Any = flax.struct.field(pytree_node=False)
    # Each leaf's length, or 0 for one of the others.
    lengths: tuple[int, ...] = flax.struct.field(pytree_node=False)

    @classmethod
    def from_tree(cls, tree: Any) -> "Packed":
        leaves, structure = jax.tree.flatten(tree)
        lengths = tuple(x.size * (x.ndim == 1 and x.dtype == jnp.float32) for x in leaves)
        others = [leaf for leaf, length in zip(leaves, lengths, strict=True) if not length]
        return cls(_join(list(itertools.compress(leaves, lengths))), others, structure, lengths)

    def to_tree(self) -> Any:
        vectors = iter(_split(self.bundles, tuple(filter(None, self.lengths))))
        others = iter(self.others)
        return self.structure.unflatten(next(vectors if n else others) for n in self.lengths)


@jax.jit
def _join(vectors: list[Array]) -> list[Array]:
    return [jnp.concatenate(each) for each in itertools.batched(vectors, VECTORS_PER_BUNDLE)]


@functools.partial(jax.jit, static_argnums=1)
def _split(bundles: list[Array], lengths: tuple[int, ...]) -> list[Array]:
    pairs = zip(bundles, itertools.batched(lengths, VECTORS_PER_BUNDLE), strict=True)
    return [each for bundle, sizes in pairs for each in jnp.split(bundle, np.cumsum(sizes[:-1]))]
