"""The saved model: `model.safetensors` beside `model.json`."""

import dataclasses

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util
from upath import UPath

from cdnet import __version__, paths
from cdnet.data import augment, decode
from cdnet.errors import UserError
from cdnet.models.layers import Numerics
from cdnet.models.network import Architecture, Network, Variables

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Model:
    architecture: Architecture
    classes: list[str]
    image_size: int
    variables: Variables
    data_note: str = ""  # Says when the training photos were synthetic, or a sample.
    data_fingerprint: str = ""

    @property
    def network(self) -> Network:
        return Network(self.architecture, Numerics.for_backend())


def save(model: Model, folder: UPath) -> None:
    flat = traverse_util.flatten_dict(model.variables, sep="/")
    tensors = {name: np.ascontiguousarray(value) for name, value in flat.items()}
    paths.write_whole(folder / "model.safetensors", safetensors.numpy.save(tensors))
    description = {
        "format_version": FORMAT_VERSION,
        "cdnet_version": __version__,
        "architecture": {"kind": "mfa", **dataclasses.asdict(model.architecture)},
        "parameters": sum(tensor.size for tensor in tensors.values()),
        "class_names": model.classes,
        "preprocessing": {
            "image_size": model.image_size,
            "resize": decode.DESCRIPTION,
            "mean": augment.MEAN,
            "std": augment.STD,
        },
        "data_note": model.data_note,
        "data_fingerprint": model.data_fingerprint,
    }
    paths.write_json(folder / "model.json", description)


def load(folder: UPath) -> Model:
    """Read a model folder, or the one inside a run folder."""
    folder = folder / "model" if (folder / "model" / "model.json").exists() else folder
    if not (folder / "model.json").exists():
        raise UserError(f"{folder} holds no model. Give a finished run's folder, or its model/.")
    description = paths.read_json(folder / "model.json")
    try:
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise UserError(
                f"{folder} has format {version}, and this cdnet reads up to {FORMAT_VERSION}. "
                "Upgrade cdnet."
            )
        fields = {
            f.name: description["architecture"][f.name] for f in dataclasses.fields(Architecture)
        }
        tensors = safetensors.numpy.load((folder / "model.safetensors").read_bytes())
        model = Model(
            Architecture(**fields),
            description["class_names"],
            description["preprocessing"]["image_size"],
            traverse_util.unflatten_dict(tensors, sep="/"),
            description["data_note"],
            description["data_fingerprint"],
        )
    except (KeyError, TypeError, FileNotFoundError, safetensors.SafetensorError) as error:
        raise UserError(f"The model in {folder} is damaged ({error!r}). Copy it again.") from error
    wanted = model.network.shapes()
    fits = jax.tree.map(np.shape, wanted) == jax.tree.map(np.shape, model.variables)
    if not fits or len(model.classes) != model.architecture.classes:
        raise UserError(f"The two files in {folder} are not from one model. Copy them again.")
    return model
