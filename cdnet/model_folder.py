"""The saved model: its arrays in `model.safetensors`, and all else in `model.json`."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util
from flax.core import FrozenDict
from upath import UPath

from cdnet import __version__, tasks
from cdnet.inference.familiarity import Familiarity
from cdnet.inference.novelty import Novelty
from cdnet.models import heads
from cdnet.models.network import Architecture, Network, Variables
from cdnet.runtime import outputs, paths, retries
from cdnet.runtime.errors import UserError, look_up
from cdnet.tasks.base import Task

FORMAT_VERSION = 2
EMBEDDINGS = "familiar/embeddings"
NOVELTY = ("novelty/means", "novelty/directions")
DIGESTS = "training/digests"
# With these options, each head computes what it did in format 1.
FORMAT_1_OPTIONS = {"mfa": {"antialias": False}}


@dataclasses.dataclass(frozen=True)
class Model:
    """A trained network with its task, and a record of the data that it learnt from."""

    architecture: Architecture
    task: Task
    variables: Variables
    familiarity: Familiarity | None = None
    data_note: str = ""  # It says so if the training photos were synthetic, or a sample.
    data_fingerprint: str = ""
    training_digests: frozenset[str] | None = None  # Models of format 1 do not have them.
    precision: str = "auto"  # The user's choice for running it, which is not stored.

    @property
    def network(self) -> Network:
        return Network(self.architecture, self.architecture.numerics(self.precision))

    @property
    def novelty(self) -> Novelty | None:
        return self.familiarity.novelty if self.familiarity else None

    def cautions(self) -> list[str]:
        """Returns what anyone who uses the model's answers must know."""
        note = [f"This model learnt from {self.data_note}."] if self.data_note else []
        return note + self.task.cautions()


def describe(model: Model) -> dict[str, Any]:
    """Returns the contents of `model.json`, without the checksum."""
    architecture, padded = (
        model.architecture,
        "scaled to fit, and padded with black below or to the right",
    )
    return {
        "format_version": FORMAT_VERSION,
        "cdnet_version": __version__,
        "architecture": {
            "backbone": architecture.backbone_name,
            "head": architecture.head_name,
            "options": dict(architecture.head_options),
        },
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(model.variables)),
        "task": model.task.name,
        **dataclasses.asdict(model.task),
        "preprocessing": {
            "image_size": architecture.image_size,
            "decode": "upright by EXIF, sRGB, over white, with Pillow's draft and bilinear resize",
            "resize": padded if model.task.keeps_aspect else "stretched to a square",
            "mean": architecture.backbone.mean,
            "std": architecture.backbone.std,
        },
        "familiar_radius": model.familiarity and model.familiarity.radius,
        "novelty_limit": model.novelty and model.novelty.limit,
        "data_note": model.data_note,
        "data_fingerprint": model.data_fingerprint,
    }


def save(model: Model, folder: UPath) -> None:
    """Writes the model's two files into this folder."""
    flat = traverse_util.flatten_dict(model.variables, sep="/")
    flat |= {EMBEDDINGS: model.familiarity.embeddings} if model.familiarity else {}
    if model.novelty:
        flat |= zip(NOVELTY, (model.novelty.means, model.novelty.directions), strict=True)
    if model.training_digests is not None:
        digests = [list(bytes.fromhex(digest)) for digest in sorted(model.training_digests)]
        flat[DIGESTS] = np.array(digests, np.uint8)
    tensors = {name: np.ascontiguousarray(value) for name, value in flat.items()}
    outputs.write(folder / "model.safetensors", content := safetensors.numpy.save(tensors))
    checksum = {"weights_sha256": hashlib.sha256(content).hexdigest()}
    outputs.write_json(folder / "model.json", describe(model) | checksum)


def load(folder: UPath) -> Model:
    """Reads a model folder, or the one inside a run folder."""
    # The file is hashed on another core while the network is traced.
    with _description(folder) as (folder, stored), ThreadPoolExecutor(1) as pool:
        checksum = pool.submit(_sha256, folder / "model.safetensors")
        model = _model(stored, _tensors(folder / "model.safetensors"))
        wanted = model.network.shapes()
        if stored["format_version"] > 1 and checksum.result() != stored["weights_sha256"]:
            raise UserError(
                f"The model in {folder} is damaged: model.safetensors differs from the file that "
                "was saved with this model.json. Copy both again."
            )
    if jax.tree.map(np.shape, wanted) != jax.tree.map(np.shape, model.variables):
        raise UserError(f"The two files in {folder} are not from one model. Copy them again.")
    return model


def load_task(folder: UPath) -> Task:
    """Reads a model's task alone, which is much quicker than reading its weights."""
    with _description(folder) as (_, stored):
        return _task(stored)


@contextlib.contextmanager
def _description(folder: UPath) -> Iterator[tuple[UPath, dict[str, Any]]]:
    """Gives the model's own folder and its description, and reports a missing part as damage."""
    folder = folder / "model" if paths.exists(folder / "model" / "model.json") else folder
    if not paths.exists(folder / "model.json"):
        raise UserError(f"{folder} holds no model. Give a finished run's folder, or its model/.")
    stored = paths.read_json(folder / "model.json")
    try:
        if (version := stored["format_version"]) > FORMAT_VERSION:
            raise UserError(
                f"{folder} has format {version}, and this cdnet reads up to {FORMAT_VERSION}. "
                "Upgrade cdnet."
            )
        yield folder, _migrate_format_1(stored) if version == 1 else stored
    except (KeyError, TypeError, FileNotFoundError, safetensors.SafetensorError) as error:
        raise UserError(f"The model in {folder} is damaged ({error!r}). Copy it again.") from error


def _migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not name its task, and stored a linear head as an MFA head with no modules."""
    architecture = stored["architecture"]
    head, options = heads.named_in(architecture | architecture["options"])
    options |= FORMAT_1_OPTIONS.get(head, {})
    return stored | {
        "architecture": architecture | {"head": head, "options": options},
        "task": "segmentation" if head == "lesions" else "classification",
    }


def _task(stored: dict[str, Any]) -> Task:
    return look_up("task", stored["task"], {task.name: task for task in tasks.TASKS}).from_json(
        stored
    )


def _model(stored: dict[str, Any], tensors: dict[str, np.ndarray]) -> Model:
    task, radius, parts = _task(stored), stored["familiar_radius"], stored["architecture"]
    novelty = None
    if (limit := stored.get("novelty_limit")) is not None:
        means, directions = map(tensors.pop, NOVELTY)
        novelty = Novelty(means, directions, limit)
    familiarity = None if radius is None else Familiarity(tensors.pop(EMBEDDINGS), radius, novelty)
    digests = tensors.pop(DIGESTS, None)
    architecture = Architecture(
        parts["backbone"],
        parts["head"],
        FrozenDict(parts["options"]),
        stored["preprocessing"]["image_size"],
        FrozenDict({name: len(units) for name, units in task.outputs.items()}),
    )
    return Model(
        architecture,
        task,
        traverse_util.unflatten_dict(tensors, sep="/"),
        familiarity,
        stored["data_note"],
        stored["data_fingerprint"],
        None if digests is None else frozenset(row.tobytes().hex() for row in digests),
    )


def _sha256(path: UPath) -> str:
    with retries.open_file(path.fs, path.path) as file:
        return paths.sha256(file)


def _tensors(file: UPath) -> dict[str, np.ndarray]:
    if paths.is_local(file):  # A local file is memory-mapped, which saves a copy.
        return safetensors.numpy.load_file(file.path)
    return safetensors.numpy.load(file.read_bytes())
