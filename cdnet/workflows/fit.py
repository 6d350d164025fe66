"""Build the parts of a training run from its config and its task."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

from cdnet.data.augment import Augmentation
from cdnet.data.dataset import Dataset
from cdnet.data.listing import Photo
from cdnet.data.loader import Batch, TrainingBatches
from cdnet.data.photos.packs import Column, Rows
from cdnet.inference import features
from cdnet.models.network import Architecture, Network, Variables
from cdnet.models.numerics import NORM_GROUP, Numerics
from cdnet.runtime import all_hosts
from cdnet.runtime.console import log
from cdnet.runtime.devices import Devices
from cdnet.runtime.errors import UserError
from cdnet.tasks.base import Task
from cdnet.training.checkpoint_files import saved_steps
from cdnet.training.checkpoints import Checkpoints, Snapshot, checksum
from cdnet.training.optimizer import make_optimizer
from cdnet.training.step import Step, Values
from cdnet.workflows import initial_weights


class Examples(NamedTuple):
    """The photos that a run learns from. They are among `Dataset.training_photos`."""

    photos: list[Photo]
    columns: Mapping[str, np.ndarray] = {}  # Any fields of a batch besides the task's targets.


@dataclasses.dataclass(frozen=True)
class TaskObjective:
    """A task's loss on the outputs of a network, which is what the training step minimises."""

    task: Task
    network: Network
    config: ConfigDict = dataclasses.field(hash=False)

    @property
    def metrics(self) -> tuple[str, ...]:
        return self.task.training_metrics

    def prepare(self, batch: Batch, key: Array) -> Batch:
        if self.network.cut:
            return self.task.augment_features(batch, key, self.config)
        batch = self.task.augment(batch, key, self.config)
        return batch | {"inputs": self.network.normalise(batch["inputs"])}

    def loss(self, variables: Variables, batch: Batch, key: Array) -> tuple[Values, Variables]:
        outputs: Any
        outputs, updated = self.network.apply(
            variables, batch["inputs"], train=True, rngs={"dropout": key}, mutable=["batch_stats"]
        )
        values = self.task.loss(outputs, batch, self.config)
        if self.config.model.teacher:
            imitation = self.task.imitation_loss(outputs.logits, batch["teacher"])
            values["loss"] = (values["loss"] + imitation) / 2
        return values, dict(updated)


def make_network(
    config: ConfigDict,
    task: Task,
    head_options: Mapping[str, Any] = {},
    numerics: Numerics | None = None,
) -> Network:
    """Returns the network to train, which is cut after the frozen stages of its backbone."""
    outputs = {name: len(units) for name, units in task.outputs.items()}
    architecture = Architecture.from_config(config, outputs)
    options = architecture.head_options.copy(dict(head_options))
    stages, train = len(architecture.backbone.stages), config.train
    return Network(
        dataclasses.replace(architecture, head_options=options),
        numerics or architecture.numerics(config.train.precision, NORM_GROUP),
        config.model.dropout,
        cut=stages - train.tuned_blocks if train.freeze_backbone else 0,
    )


def make_step(config: ConfigDict, network: Network, task: Task, schedule: optax.Schedule) -> Step:
    """Returns the step that trains this network on this task."""
    optimizer = make_optimizer(config.train, schedule)
    return Step(
        TaskObjective(task, network, config), optimizer, config.seed, config.train.accumulate
    )


def start_or_resume(
    config: ConfigDict, network: Network, task: Task, step: Step, checkpoints: Checkpoints
) -> tuple[Snapshot, Variables]:
    """Returns the newest checkpoint or else the first state, and all frozen variables.

    The stages before a cut take no part in the step, so the state holds only their checksum.
    """
    resuming = bool(saved_steps(checkpoints.folder))
    needs_weights = network.cut or not resuming
    variables = initial_weights.make(config, network, task) if needs_weights else network.shapes()
    frozen, trainable = network.split(variables)
    in_state = {"frozen": {"checksum": np.uint32(checksum(frozen))}} if network.cut else frozen
    if not resuming:
        return Snapshot(0, step.first_state(in_state, trainable)), frozen
    snapshot = checkpoints.restore(jax.eval_shape(step.first_state, in_state, trainable))
    if network.cut and snapshot.state.frozen != in_state:
        raise UserError(
            f"The frozen backbone's weights are not those that {checkpoints.folder.parent} began "
            "with. Put those back, or choose another --workdir."
        )
    log.info("Resuming from step %d", snapshot.step)
    return snapshot, frozen if network.cut else snapshot.state.frozen


def log_network(network: Network, trainable: Variables, devices: Devices) -> None:
    """Logs one line that says what is trained, and where."""
    architecture = network.architecture
    backbone = architecture.backbone_name if architecture.strides else "no backbone"
    if architecture.strides and (network.cut or architecture.head.freezes_backbone):
        backbone += " (partly frozen)" if "backbone" in trainable["params"] else " (frozen)"
    count = f"{sum(leaf.size for leaf in jax.tree.leaves(trainable['params'])):,}"
    head = architecture.head_name
    where = f"in {network.numerics.precision} on {devices}"
    log.info("Model: %s and the %s head; %s parameters to learn, %s", backbone, head, count, where)


def cached_inputs(config: ConfigDict, network: Network, frozen: Variables, data: Dataset) -> Rows:
    """Returns the network's inputs for every split: pixels or, if it is cut, features."""
    if not network.cut:
        return data.cache
    held_out = [*data.split("val"), *data.split("test")]
    views = [*_views(config, data.training_photos()), *(photo.name for photo in held_out)]
    augmentation = Augmentation.from_config(config.augment)
    return features.build(network, frozen, data.cache, views, augmentation, all_hosts.group())


def make_batches(
    config: ConfigDict,
    task: Task,
    data: Dataset,
    examples: Examples,
    inputs: Rows,
    devices: Devices,
) -> TrainingBatches:
    """Returns the batches, in which each view of a training photo is one example."""
    targets = task.targets(data, examples.photos * config.train.views, config)
    extra = {name: np.concatenate([x] * config.train.views) for name, x in examples.columns.items()}
    columns = {"inputs": Column(inputs, _views(config, examples.photos)), **targets, **extra}
    return TrainingBatches(columns, config.train.batch_size, config.seed, devices)


def _views(config: ConfigDict, photos: list[Photo]) -> list[features.View]:
    return features.views_of([photo.name for photo in photos], config.train.views)
