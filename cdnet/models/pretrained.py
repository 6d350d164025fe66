"""Find pretrained weights, and read them from safetensors files with PyTorch's names."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from flax import traverse_util

from cdnet.models import backbones
from cdnet.models.network import Variables
from cdnet.runtime import paths
from cdnet.runtime.console import log
from cdnet.runtime.errors import UserError
from cdnet.runtime.hub import HubFile

FILE = "model.safetensors"
TORCH_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}


def find(backbone: str, local_file: str = "") -> Path:
    """Returns the file of a backbone's weights: the user's own, a cached copy, or a download."""
    if local_file:
        if not Path(local_file).expanduser().is_file():
            raise UserError(f"model.weights names {local_file}, which is not a file.")
        return Path(local_file).expanduser()
    weights = backbones.named(backbone).weights
    if weights is None:
        raise UserError(
            f"{backbone} has no pretrained weights that cdnet can download. Give a safetensors "
            "file as model.weights, or set model.pretrained=False."
        )
    published = HubFile(weights.repository, weights.revision, FILE)
    if file := published.cached():
        return file
    # Most commits change only the model card, so a copy of another commit may be the same file.
    file = HubFile(weights.repository, "main", FILE).cached()
    if file and _sha256(file) == weights.sha256:
        return file
    log.info("Downloading the weights %s (licence %s)", weights.repository, weights.licence)
    return published.download(
        f"Check the connection, or fetch {FILE} from "
        f"https://huggingface.co/{weights.repository}/tree/{weights.revision} on another machine "
        "and pass --config.model.weights=FILE."
    )


def describe(backbone: str, local_file: str = "") -> dict[str, str]:
    """Returns what identifies the file that `find` gives, for a run to record."""
    file, weights = find(backbone, local_file), backbones.named(backbone).weights
    if local_file or weights is None:
        return {"file": local_file, "sha256": _sha256(file)}
    # Hugging Face's cache keeps each file in a folder that is named after its commit.
    commit = weights.revision if weights.sha256 else file.parent.name
    digest = weights.sha256 or _sha256(file)
    return {"repository": weights.repository, "commit": commit, "sha256": digest}


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return paths.sha256(content)


def read(file: Path, shapes: Variables) -> dict[tuple[str, ...], np.ndarray]:
    """Returns the backbone's variables for a network with these shapes, by their paths."""
    try:
        with safetensors.safe_open(file, "numpy") as tensors:
            return _read(file, tensors, shapes)
    except (safetensors.SafetensorError, TypeError) as error:
        raise UserError(f"{file} is not a float safetensors file: {error}") from error


def _read(file: Path, tensors: Any, shapes: Variables) -> dict[tuple[str, ...], np.ndarray]:
    weights, names = {}, set(tensors.keys())
    for path, wanted in traverse_util.flatten_dict(shapes).items():
        _, part, *modules, leaf = path
        if part != "backbone":
            continue
        name = ".".join([*modules, TORCH_LEAVES.get(leaf, leaf)])
        tensor = tensors.get_tensor(name) if name in names else None
        if tensor is not None and leaf == "kernel":
            tensor = tensor.transpose(*range(2, tensor.ndim), 1, 0)
        if tensor is None or tensor.shape != wanted.shape:
            raise UserError(
                f"{file} does not fit model.backbone: it has no '{name}' of the right shape. "
                "Use weights with the names of the backbone's own repository."
            )
        weights[path] = np.ascontiguousarray(tensor, np.float32)
    return weights
