"""Tell whether a photo is like those that a model was trained on."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from cdnet.data.dataset import Dataset
from cdnet.data.listing import Photo
from cdnet.evaluation import confidence
from cdnet.inference.forward import Result
from cdnet.inference.novelty import Novelty

MAX_PHOTOS = 1000
COMPACT_NUMBERS = 240_000  # The compact embeddings and novelty each have about this many.
# How far rounding can move an embedding, as a fraction of the familiar radius.
ROUNDING = {"float32": 0.001, "bfloat16": 0.02}


@dataclasses.dataclass(frozen=True)
class Familiarity:
    """The embeddings of some training photos, and how far from them a familiar photo may lie."""

    embeddings: Float[np.ndarray, "photo feature"]
    radius: float
    novelty: Novelty | None = None  # It takes one class a photo, and enough val photos.
    # In the compact form, the embeddings are coordinates along these directions.
    basis: Float[np.ndarray, "direction feature"] | None = None

    @classmethod
    def fit(
        cls, data: Dataset, run_model: Callable[[Sequence[Photo]], Iterator[Result]]
    ) -> "Familiarity":
        """Embeds some training photos, and chooses the limits on val."""
        chosen, val = remembered(data), independent(data, "val")
        photos = chosen + data.split("val")
        vectors = {
            p.name: (r.embedding, r.features)
            for p, r in zip(photos, run_model(photos), strict=True)
        }
        embeddings = np.stack([vectors[photo.name][0] for photo in photos])
        radius = confidence.familiar_radius(embeddings, data.originals(photos), len(chosen))
        novelty, is_enough = None, len(set(data.originals(val))) >= confidence.MIN_TO_CALIBRATE
        if is_enough and vectors[val[0].name][1] is not None:
            training, held_out = (
                np.stack([vectors[p.name][1] for p in ps]) for ps in (chosen, val)
            )
            novelty = Novelty.fit(training, [photo.label for photo in chosen], held_out)
        return cls(embeddings[: len(chosen)], radius, novelty)

    def distance(self, embedding: Float[np.ndarray, " feature"]) -> float:
        """Returns the cosine distance to the nearest training photo."""
        return 1 - float(np.einsum("pf,f->p", self.embeddings, embedding).max())

    @property
    def limits(self) -> list[float]:
        """A photo is unfamiliar if one of its `scores` exceeds its limit."""
        return [self.radius, self.novelty.limit] if self.novelty else [self.radius]

    def scores(self, result: Result) -> list[Any]:
        """Returns the distance and any novelty, for one photo or a batch, in NumPy or JAX."""
        x = result.embedding if self.basis is None else result.embedding @ self.basis.T
        distance = 1 - (x @ self.embeddings.T).max(-1)
        return [distance, self.novelty(result.features)] if self.novelty else [distance]

    def compact(self) -> "Familiarity":
        """Returns an approximation for `scores` that takes half a megabyte at 8 bits a number.

        The novelty of very wide features, such as the attention head's, takes more.
        """
        compact = dataclasses.replace(
            self, novelty=self.novelty and self.novelty.within(COMPACT_NUMBERS)
        )
        if self.embeddings.size <= COMPACT_NUMBERS:
            return compact
        rank = COMPACT_NUMBERS // sum(self.embeddings.shape)
        basis = np.linalg.svd(self.embeddings, full_matrices=False).Vh[:rank]
        return dataclasses.replace(compact, embeddings=self.embeddings @ basis.T, basis=basis)

    def is_training_photo(self, embedding: Float[np.ndarray, " feature"], precision: str) -> bool:
        """Returns whether an embedding is one of these, up to the rounding of its precision."""
        return self.distance(embedding) < self.radius * ROUNDING[precision] + 1e-6

    def mark(self, result: Result) -> Result:
        """Returns the result with `novelty` and `is_unfamiliar` filled in."""
        is_far = self.distance(result.embedding) > self.radius
        if not self.novelty:
            return result._replace(is_unfamiliar=is_far)
        novelty = float(self.novelty(result.features))
        return result._replace(
            novelty=novelty, is_unfamiliar=is_far or novelty > self.novelty.limit
        )


def remembered(data: Dataset) -> list[Photo]:
    """Returns the training photos whose embeddings a model keeps."""
    return take_in_turn(data, data.split("train"), MAX_PHOTOS)


def independent(data: Dataset, split: str) -> list[Photo]:
    """Returns a split's photos that have a label of the training photos, and no copy among them."""
    copied, labels = data.seen_before(split), {photo.label for photo in data.split("train")}
    return [p for p in data.split(split) if p.label in labels and p.name not in copied]


def take_in_turn(data: Dataset, photos: Sequence[Photo], count: int) -> list[Photo]:
    """Returns up to `count` of these photos, taking one from every class in turn."""
    by_class: dict[str, list[Photo]] = {}
    for photo in sorted(photos, key=lambda photo: data.cache.digest(photo.name)):
        by_class.setdefault(photo.label, []).append(photo)
    turns = itertools.chain.from_iterable(itertools.zip_longest(*by_class.values()))
    return list(itertools.islice(filter(None, turns), count))
