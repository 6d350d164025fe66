"""What the user is told about one photo."""

import dataclasses
from typing import Literal

import numpy as np
from PIL import Image

from cdnet.inference.forward import Result
from cdnet.runtime import MIN_CONFIDENCE
from cdnet.runtime.errors import UserError

Status = Literal["ok", "unsure", "unfamiliar", "unreadable", "no_leaf"]
MEANINGS = {  # Of the statuses that a scored photo can have.
    "ok": "The model is confident, and the photo is like its training photos.",
    "unsure": f"The confidence is below {MIN_CONFIDENCE:.0%}, or the model gave no label.",
    "unfamiliar": "The photo is unlike the training photos of every class. Distrust the answer.",
    "no_leaf": "The model found no leaf to measure.",
}


@dataclasses.dataclass(frozen=True)
class Leaf:
    """A lesion model's answer for one leaf of a photo. Areas are in the photo's own pixels."""

    number: int  # From 1, in reading order.
    status: Status
    severity_percent: float
    grade: str
    percent_by_kind: dict[str, float]
    touching: bool  # Whether it was parted from another leaf.
    cut_by_frame: bool
    leaf_pixels: int
    lesion_pixels: list[int]  # The area of each lesion, the largest first.
    centre: tuple[float, float]  # As fractions of the photo's width and height.


@dataclasses.dataclass(frozen=True)
class Answer:
    """A model's answer for one photo. A field that does not apply is None or empty."""

    image: str
    status: Status
    prediction: str | None = None
    confidence: float | None = None
    top: list[tuple[str, float]] = dataclasses.field(default_factory=list)
    severity_percent: float | None = None
    grade: str | None = None
    labels: list[str] = dataclasses.field(default_factory=list)  # If a photo can have several.
    probabilities: dict[str, float] = dataclasses.field(default_factory=dict)  # Then, each label's.
    # A lesion model gives these. If it knows no leaves, it gives the two after `leaves`.
    percent_by_kind: dict[str, float] = dataclasses.field(default_factory=dict)  # If several.
    leaf_count: int | None = None  # The number of leaves that `severity_percent` pools.
    leaves: list[Leaf] = dataclasses.field(default_factory=list)  # If they were asked for.
    lesion_count: int | None = None
    lesion_percent_of_photo: float | None = None
    zoom: float | None = None  # The enlargement at which it was measured in tiles, if it was.
    reason: str | None = None  # Why the photo is unreadable.
    pictures: dict[str, Image.Image] = dataclasses.field(default_factory=dict, repr=False)


@dataclasses.dataclass(frozen=True)
class Options:
    """How the user wants answers to be given."""

    top: int = 1  # The number of likeliest classes to list.
    min_confidence: float = MIN_CONFIDENCE
    per_leaf: bool = False
    leaf_area: bool = False  # Whether a model of lesions alone is told where the leaves are.
    zoom: float | None = None  # None lets the size of the leaves decide.

    def __post_init__(self) -> None:
        if self.top < 1 or not 0 <= self.min_confidence <= 1:
            raise UserError("--top must be 1 or more, and --min-confidence from 0 to 1.")
        if self.zoom is not None and not 1 <= self.zoom <= 100:
            raise UserError("--zoom must be from 1 to 100.")

    def status(self, result: Result, confidence: float) -> Status:
        """Returns the status of an answer that has this confidence."""
        if result.is_unfamiliar:
            return "unfamiliar"
        return "ok" if confidence >= self.min_confidence else "unsure"


def softmax(logits: np.ndarray) -> np.ndarray:
    """Returns probabilities along the last axis. Importing SciPy's would delay every prediction."""
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)
