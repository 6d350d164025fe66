"""The weights that a run starts from: random, pretrained, or an earlier model's."""

from collections.abc import Sequence

import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from cdnet import model_folder, paths
from cdnet.console import log
from cdnet.data.dataset import Dataset
from cdnet.errors import UserError
from cdnet.models import pretrained
from cdnet.models.network import Network, Variables


def first_variables(config: ConfigDict, network: Network, data: Dataset) -> Variables:
    """On the host, and the same on every host."""
    model = config.model
    earlier = model_folder.load(paths.as_path(model.start_from)) if model.start_from else None
    file = (
        pretrained.find(model.backbone, model.weights) if model.pretrained and not earlier else None
    )
    variables = traverse_util.flatten_dict(network.new_variables(config.seed))
    if file:
        variables |= pretrained.read(file, traverse_util.unflatten_dict(variables))
    if config.train.freeze_backbone:  # Nothing below could make up for a random classifier's noise.
        variables["params", "classifier", "kernel"] *= 0
    if earlier:
        _carry_over(earlier, network, data.classes, variables)
        if earlier.data_fingerprint != data.fingerprint():
            log.warning(
                "It learnt from other data. If that held these test photos, scores will flatter."
            )
    return traverse_util.unflatten_dict(variables)


def _carry_over(
    earlier: model_folder.Model,
    network: Network,
    classes: Sequence[str],
    variables: dict[tuple[str, ...], np.ndarray],
) -> None:
    """Everything but the classifier, and of that the classes that both models name."""
    for key in ("backbone", "p_fsa", "b_fsa", "ssr"):
        if (was := getattr(earlier.architecture, key)) != getattr(network.architecture, key):
            raise UserError(f"model.start_from has model.{key}={was}. Set the same here.")
    shared = [name for name in classes if name in earlier.classes]
    here, there = ([names.index(name) for name in shared] for names in (classes, earlier.classes))
    for path, value in traverse_util.flatten_dict(earlier.variables).items():
        if path[1] == "classifier":
            variables[path] = np.array(variables[path])
            variables[path][..., here] = value[..., there]
        else:
            variables[path] = value
    log.info(
        "Starting from an earlier model, which knows %d of the %d classes",
        len(shared),
        len(classes),
    )
