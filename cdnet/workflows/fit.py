"""From a config and its data to a trained model, going on from a checkpoint if there is one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import optax
from clu import parameter_overview
from ml_collections import ConfigDict
from upath import UPath

from cdnet.console import log
from cdnet.data.augment import Augmentation
from cdnet.data.dataset import Dataset
from cdnet.data.loader import TrainingBatches
from cdnet.data.packs import Rows
from cdnet.devices import Devices
from cdnet.errors import UserError
from cdnet.inference.classify import Classifier
from cdnet.model_folder import Model
from cdnet.models.layers import Numerics
from cdnet.models.network import (
    Architecture,
    Network,
    Trunk,
    Variables,
    join_backbone,
    split_backbone,
)
from cdnet.training import checkpoints, features, loop
from cdnet.training.history import HistoryFiles, Row
from cdnet.training.optimizer import make_optimizer
from cdnet.training.start import first_variables
from cdnet.training.step import Step
from cdnet.training.tasks import Classification, class_weights


def make_step(
    config: ConfigDict, class_counts: Sequence[int], schedule: optax.Schedule
) -> tuple[Network, Step]:
    """The part of the network that learns, and the step that trains it."""
    model, train = config.model, config.train
    architecture = Architecture(
        model.backbone, model.p_fsa, model.b_fsa, model.ssr, len(class_counts)
    )
    network = Network(architecture, Numerics.for_backend(), model.dropout, train.freeze_backbone)
    weights = class_weights(np.array(class_counts), train.class_balance)
    task = Classification(network, Augmentation(**config.augment), train.label_smoothing, weights)
    return network, Step(task, make_optimizer(train, schedule), config.seed, train.accumulate)


class Fit:
    """A frozen backbone stays out of the step and the checkpoints: its features are the data."""

    def __init__(
        self, config: ConfigDict, data: Dataset, plan: loop.Plan, folder: UPath, devices: Devices
    ):
        self.config, self.data, self.plan, self.folder, self.devices = (
            config,
            data,
            plan,
            folder,
            devices,
        )
        counts = np.bincount(data.labels("train")).tolist()
        self.network, self.step = make_step(config, counts, plan.schedule)
        self.store = checkpoints.Checkpoints(folder / "checkpoints")
        self.frozen: Variables = {}
        self.at = self._first_snapshot()
        self.resumed_from, self.at.state = self.at.step, devices.replicate(self.at.state)
        learnt = parameter_overview.count_parameters(self.at.state.variables["params"])
        name = config.model.backbone + " (frozen)" * bool(self.frozen)
        log.info("Model: %s, with %s parameters to learn, on %s", name, f"{learnt:,}", devices)
        self.rows = self._features() if self.frozen else data.cache
        part = plan.batch_size // config.train.accumulate
        self.classifier = Classifier(self.network.clone(from_features=False), part, devices)
        self.validator = Classifier(self.network, part, devices) if self.frozen else self.classifier

    def run(self, check: Callable[[], None]) -> Model:
        data, at, views = self.data, self.at, self.config.train.views
        keys, labels = self._keys("train", views), np.tile(data.labels("train"), views)
        batches = TrainingBatches(
            self.rows, keys, labels, self.plan.batch_size, self.config.seed, self.devices
        )
        validate = functools.partial(self._validate, check) if data.split("val") else None
        files = HistoryFiles(self.folder)
        loop.Loop(
            self.step, batches, validate, self.plan, self.devices, self.store, files, check
        ).run(at)
        variables = at.best or checkpoints.to_host(at.state.variables)
        variables = join_backbone(self.frozen, variables) if self.frozen else variables
        return Model(
            self.network.architecture,
            data.classes,
            data.cache.size,
            variables,
            data.note,
            data.fingerprint(),
        )

    @property
    def kept_step(self) -> int:
        return int(loop.best_row(self.at.history)["step"]) if self.at.best else self.at.step

    def _first_snapshot(self) -> checkpoints.Snapshot:
        resuming = bool(checkpoints.saved_steps(self.store.folder))
        if resuming and not self.network.from_features:
            variables = self.network.shapes()
        else:
            variables = first_variables(self.config, self.network, self.data)
        if self.network.from_features:
            self.frozen, variables = split_backbone(variables)
            variables["frozen"] = {"checksum": np.uint32(checkpoints.checksum(self.frozen))}
        if not resuming:
            return checkpoints.Snapshot(0, self.step.first_state(variables))
        at = self.store.restore(jax.eval_shape(self.step.first_state, variables))
        if at.state.variables.get("frozen") != variables.get("frozen"):
            raise UserError(
                f"The frozen backbone's weights are not those that {self.folder} began with. Put "
                "those back, or choose another --workdir."
            )
        log.info("Resuming from step %d", at.step)
        return at

    def _keys(self, split: str, views: int = 1) -> list[Any]:
        names = [photo.name for photo in self.data.split(split)]
        return [(name, view) for view in range(views) for name in names] if self.frozen else names

    def _features(self) -> Rows:
        return features.build(
            Trunk(self.network.architecture, self.network.numerics),
            self.frozen,
            self.data.cache,
            self._keys("train", self.config.train.views) + self._keys("val"),
            Augmentation(**self.config.augment),
            self.devices.compiler_options,
        )

    def _validate(self, check: Callable[[], None], variables: Variables) -> Row:
        scores = self.validator.log_probabilities(variables, self.rows, self._keys("val"), check)
        known = (labels := self.data.labels("val")) >= 0
        return {
            "loss": -float(scores[known, labels[known]].mean()),
            "accuracy": float((scores.argmax(-1) == labels).mean()),
        }
