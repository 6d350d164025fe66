"""What scoring takes and gives, for classes and for lesions alike."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from PIL import Image

from cdnet.data.dataset import Dataset
from cdnet.data.listing import Photo
from cdnet.inference.cached import Reader
from cdnet.inference.forward import Reading
from cdnet.model_folder import Model

Read = Callable[[Sequence[Photo]], Iterator[Reading]]  # Some weights, at work on some photos.


@dataclasses.dataclass(frozen=True)
class Scored:
    figures: dict[str, Any]
    columns: list[str]
    rows: list[dict[str, Any]]  # One a photo.
    pictures: list[tuple[dict[str, Any], Image.Image]]  # A few of the rows, explained.


def read_photos(
    reader: Reader, model: Model, data: Dataset, between_batches: Callable[[], None] = lambda: None
) -> Read:
    """With the whole of this model, from their pixels."""
    variables = reader.devices.replicate(model.variables)
    return lambda photos: reader(variables, data.cache, [p.name for p in photos], between_batches)
