"""What scoring takes and gives, for classes and for lesions alike."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from PIL import Image

from cdnet.data.listing import Photo
from cdnet.inference.forward import Reading

Read = Callable[[Sequence[Photo]], Iterator[Reading]]  # Some weights, at work on some photos.


@dataclasses.dataclass(frozen=True)
class Scored:
    figures: dict[str, Any]
    columns: list[str]
    rows: list[dict[str, Any]]  # One a photo.
    pictures: list[tuple[dict[str, Any], Image.Image]]  # A few of the rows, explained.
