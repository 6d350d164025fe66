"""The training state, and the one step that advances it."""

import dataclasses
import os
from typing import Any, Protocol

import flax.struct
import jax
import jax.numpy as jnp
import optax
from clu.metrics import Average
from jax.sharding import Sharding
from jaxtyping import Array, Float

from cdnet.data.loader import Batch
from cdnet.models.network import Variables, like, merge
from cdnet.runtime import process
from cdnet.runtime.devices import Devices
from cdnet.runtime.errors import UserError
from cdnet.training.packing import Packed

OUT_OF_MEMORY = (
    "Raise train.accumulate, which a run can resume with. Or lower train.batch_size or "
    "data.image_size, in another --workdir."
)


Values = dict[str, Float[Array, " batch"]]  # Each photo's loss and other metrics, by name.


class Objective(Protocol):
    """What a step minimises."""

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the values that `loss` returns, of which "loss" is minimised."""

    def prepare(self, batch: Batch, key: Array) -> Batch:
        """Augments a whole batch, before it is cut into parts."""

    def loss(self, variables: Variables, batch: Batch, key: Array) -> tuple[Values, Variables]:
        """Returns each photo's values, and the batch statistics that the forward pass updated."""


class State(flax.struct.PyTreeNode):
    """Everything that one training step reads or changes."""

    step: Array
    seed: Array  # It is an input, not a constant, so that all seeds share one compiled step.
    frozen: Variables
    trainable: Variables
    optimizer: optax.OptState
    averages: dict[str, Average]  # The metrics' means since the history's last row.

    def packed(self) -> "State":
        """Returns the form on which a GPU steps fastest. See `packing`."""
        learning = Packed.from_tree((self.trainable, self.optimizer))
        return _PackedState(self.step, self.seed, self.frozen, {}, (), self.averages, learning)

    def unpacked(self) -> "State":
        """Returns the form in which `trainable` and `optimizer` can be read."""
        return self


class _PackedState(State):
    learning: Packed

    def packed(self) -> State:
        return self

    def unpacked(self) -> State:
        trainable, optimizer = self.learning.to_tree()
        return State(self.step, self.seed, self.frozen, trainable, optimizer, self.averages)


@dataclasses.dataclass(frozen=True)
class Step:
    """One update of the trainable variables. Its gradient is accumulated over `parts`."""

    objective: Objective
    optimizer: optax.GradientTransformation
    seed: int
    parts: int = 1

    def first_state(self, frozen: Variables, trainable: Variables) -> State:
        averages = {name: Average.empty() for name in self.objective.metrics}
        optimizer = jax.jit(self.optimizer.init)(trainable["params"])
        return State(jnp.int32(0), jnp.int32(self.seed), frozen, trainable, optimizer, averages)

    def __call__(self, state: State, batch: Batch) -> tuple[State, Array]:
        """Returns the next state and the mean loss. The seed and the step give all randomness."""
        if isinstance(state, _PackedState):
            after, loss = self(state.unpacked(), batch)
            return after.packed(), loss
        data_key, model_key = jax.random.split(
            jax.random.fold_in(jax.random.key(state.seed), state.step)
        )
        batch = self.objective.prepare(batch, data_key)
        gradient_of = self._gradient if self.parts == 1 else self._gradient_in_parts
        gradient, trainable, values = gradient_of(state.frozen, state.trainable, batch, model_key)
        updates, optimizer = self.optimizer.update(gradient, state.optimizer, trainable["params"])
        trainable |= {"params": optax.apply_updates(trainable["params"], updates)}
        averages = {
            name: average.merge(Average.from_model_output(values[name].ravel().astype(jnp.float32)))
            for name, average in state.averages.items()
        }
        after = State(state.step + 1, state.seed, state.frozen, trainable, optimizer, averages)
        return after, values["loss"].mean()

    def _gradient(
        self, frozen: Variables, trainable: Variables, batch: Batch, key: Array
    ) -> tuple[Any, Variables, Values]:
        """Returns the gradient, the variables with their new batch statistics, and the values."""

        def loss(params: optax.Params) -> tuple[Array, tuple[Values, Variables]]:
            variables = merge(frozen, trainable | {"params": params})
            values, updated = self.objective.loss(variables, batch, key)
            return values["loss"].mean(), (values, updated)

        gradient, (values, updated) = jax.grad(loss, has_aux=True)(trainable["params"])
        return gradient, trainable | like(trainable, updated), values

    def _gradient_in_parts(
        self, frozen: Variables, trainable: Variables, batch: Batch, key: Array
    ) -> tuple[Any, Variables, Values]:
        def add_part(carry: tuple[Any, Variables], part: tuple[Any, Array]) -> tuple[Any, Values]:
            gradient, trainable, values = self._gradient(frozen, carry[1], *part)
            return (optax.tree.add_scale(carry[0], 1 / self.parts, gradient), trainable), values

        # Every part takes rows from all over the batch, so that each device has some of each.
        parts = jax.tree.map(
            lambda x: x.reshape(-1, self.parts, *x.shape[1:]).swapaxes(0, 1), batch
        )
        start = (optax.tree.zeros_like(trainable["params"]), trainable)
        (gradient, trainable), values = jax.lax.scan(
            add_part, start, (parts, jax.random.split(key, self.parts))
        )
        return gradient, trainable, values

    def lower(self, state: State, batch: Batch, replicated: Sharding) -> jax.stages.Lowered:
        """Traces the step for these shapes. The compiled step reuses its input state's memory."""
        step = jax.jit(self.__call__, donate_argnums=0, out_shardings=replicated)
        return step.lower(state, batch)

    def compile(self, state: State, batch: Batch, devices: Devices) -> jax.stages.Compiled:
        """Compiles the step for these shapes, and refuses one that needs too much memory."""
        compiled = self.lower(state, batch, devices.replicated).compile(devices.compiler_options)
        analysis = compiled.memory_analysis()
        if analysis and jax.default_backend() == "cpu" and hasattr(os, "sysconf"):
            # A CPU raises no error when it runs out: the kernel kills the process.
            needed = analysis.temp_size_in_bytes * jax.local_device_count()
            if needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
                raise UserError(
                    f"A step needs {needed / 1e9:.0f} GB, and this machine has {memory / 1e9:.0f}. "
                    + OUT_OF_MEMORY
                )
            process.reserve_room_for_small_blocks()
        return compiled
