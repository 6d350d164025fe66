"""What the one training loop is asked to learn."""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from cdnet.data.augment import Augmentation, normalise
from cdnet.data.loader import Batch
from cdnet.models.network import Network, Variables

Values = dict[str, Float[Array, " batch"]]


class Task(Protocol):
    @property
    def measures(self) -> tuple[str, ...]:
        """The names of the values that `evaluate` gives. The mean of "loss" is minimised."""

    def prepare(self, batch: Any, key: Array) -> Any:
        """From a source's batch to arrays with one row a photo."""

    def evaluate(self, variables: Variables, inputs: Any, key: Array) -> tuple[Values, Variables]:
        """Each photo's values, and the variables that the pass itself updated."""


def class_weights(counts: Int[np.ndarray, " classes"], balance: float) -> tuple[float, ...]:
    """Each class's count to the power of -balance, scaled so that the mean photo weighs one."""
    weights = counts.astype(float) ** -balance
    return tuple((weights / np.average(weights, weights=counts)).tolist())


@dataclasses.dataclass(frozen=True)
class Classification:
    network: Network
    augmentation: Augmentation
    label_smoothing: float
    class_weights: tuple[float, ...]
    measures = ("loss", "accuracy")

    def prepare(self, batch: Batch, key: Array) -> tuple[Array, Array]:
        if self.network.from_features:  # They were augmented before they were cached.
            return batch
        return normalise(self.augmentation(batch.inputs, key)), batch.labels

    def evaluate(
        self, variables: Variables, inputs: tuple[Array, Array], key: Array
    ) -> tuple[Values, Variables]:
        images, labels = inputs
        logits: Any
        logits, updated = self.network.apply(
            variables, images, train=True, rngs={"dropout": key}, mutable=["batch_stats"]
        )
        targets = optax.smooth_labels(
            jax.nn.one_hot(labels, logits.shape[-1]), self.label_smoothing
        )
        loss = optax.softmax_cross_entropy(logits, targets) * jnp.array(self.class_weights)[labels]
        return {"loss": loss, "accuracy": logits.argmax(-1) == labels}, dict(updated)
