"""Run a classifier over cached photos, each exactly once."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from cdnet.console import Progress
from cdnet.data import loader
from cdnet.data.augment import normalise
from cdnet.data.packs import Rows
from cdnet.devices import Devices
from cdnet.models.network import Network, Variables


class Classifier:
    """One compiled program, for any weights of one network."""

    def __init__(self, network: Network, batch_size: int, devices: Devices):
        self.batch_size, self.devices = batch_size, devices

        @functools.partial(
            jax.jit, out_shardings=devices.everywhere, compiler_options=devices.compiler_options
        )
        def forward(variables: Variables, inputs: jax.Array) -> jax.Array:
            inputs = inputs if network.from_features else normalise(inputs)
            logits: Any = network.apply(variables, inputs, train=False)
            return jax.nn.log_softmax(logits)

        self.forward = forward

    def log_probabilities(
        self,
        variables: Variables,
        cache: Rows,
        keys: Sequence[Hashable],
        between_batches: Callable[[], None] = lambda: None,
    ) -> Float[np.ndarray, "photo class"]:
        outputs: list[Any] = []
        batches = loader.in_order(cache, keys, self.batch_size, self.devices)
        with contextlib.closing(batches), Progress("Scoring", len(keys)) as progress:
            for inputs in batches:
                between_batches()
                outputs.append(self.forward(variables, inputs))
                if len(outputs) > 1:  # Stay one batch ahead of the device, and no further.
                    outputs[-2] = np.asarray(outputs[-2])
                    progress.update(self.batch_size)
        return np.concatenate(outputs)[: len(keys)]
