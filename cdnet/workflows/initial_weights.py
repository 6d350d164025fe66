"""The weights that a run starts from: random ones, pretrained ones, or an earlier model's."""

from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from cdnet import model_folder
from cdnet.model_folder import Model
from cdnet.models import pretrained
from cdnet.models.network import CLASSIFIER, Architecture, Network, Variables
from cdnet.runtime import paths
from cdnet.runtime.console import log
from cdnet.runtime.errors import UserError
from cdnet.tasks.base import Task


def pretrained_file(config: ConfigDict) -> Path | None:
    """Returns the file of weights that this config's backbone starts from, if there is one."""
    model = config.model
    return pretrained.find(model.backbone, model.weights) if is_pretrained(config) else None


def describe(config: ConfigDict) -> dict[str, str] | None:
    """Returns the source and the digest of that file, if there is one."""
    model = config.model
    return pretrained.describe(model.backbone, model.weights) if is_pretrained(config) else None


def is_pretrained(config: ConfigDict) -> bool:
    """Returns whether the backbone starts from a file of weights, published or the user's own."""
    has_backbone = bool(Architecture.from_config(config).strides)
    return has_backbone and config.model.pretrained and not config.model.start_from


def make(config: ConfigDict, network: Network, task: Task) -> Variables:
    """Returns the whole network's first variables, which are the same on every host."""
    earlier, given = None, {}
    if config.model.start_from:
        earlier = model_folder.load(paths.as_path(config.model.start_from))
        _check_same_network(earlier.architecture, network.architecture)
        flat = flatten_dict(earlier.variables)
        given = {path: flat[path] for path in flat if path[1] not in earlier.task.outputs}
    elif file := pretrained_file(config):
        given = pretrained.read(file, network.shapes())
    variables = network.new_variables(config.seed, given)
    if network.cut:  # Frozen features cannot adapt to the noise of a random classifier.
        for layer in task.outputs:
            variables["params"][layer]["kernel"] *= 0
    if earlier:
        _copy_shared_outputs(earlier, task, variables["params"])
    return variables


def _check_same_network(earlier: Architecture, now: Architecture) -> None:
    before, after = (
        {"head": each.head_name, "backbone": each.backbone_name}
        | {name: each.head_options[name] for name in each.head.option_names()}
        for each in (earlier, now)
    )
    for key, value in before.items():
        if value != after[key]:
            raise UserError(f"model.start_from has model.{key}={value}. Set the same here.")


def _copy_shared_outputs(earlier: Model, task: Task, params: Variables) -> None:
    """Copies the weights of the output units, such as classes, that both models name alike."""
    for layer, names in task.outputs.items():
        earlier_names = earlier.task.outputs.get(layer, [])
        shared = [name for name in names if name in earlier_names]
        here, there = ([each.index(name) for name in shared] for each in (names, earlier_names))
        for leaf, value in earlier.variables["params"].get(layer, {}).items():
            params[layer][leaf][..., here] = np.asarray(value)[..., there]
        if layer == CLASSIFIER:
            log.info(
                "Starting from an earlier model, which knows %d of the %d classes",
                len(shared),
                len(names),
            )
