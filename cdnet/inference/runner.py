"""Run a model on the photos of a data set, from their cached pixels or features."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from cdnet.data.listing import Photo
from cdnet.data.photos.decode import Pixels
from cdnet.data.photos.packs import Rows
from cdnet.inference import tiles
from cdnet.inference.batching import BatchedForward
from cdnet.inference.familiarity import Familiarity
from cdnet.inference.forward import Result
from cdnet.models.network import Variables
from cdnet.runtime.console import Progress


@dataclasses.dataclass(frozen=True)
class Runner:
    """A function that runs a model on a list of photos. Every host must make the same calls."""

    forward: BatchedForward
    variables: Variables  # They must be on the devices already.
    inputs: Rows  # Each photo's pixels or features, by the photo's name.
    familiarity: Familiarity | None = None
    check_for_stop: Callable[[], None] = lambda: None
    # It returns a photo's enlarged pixels, if its result calls for a run in tiles.
    enlarge: Callable[[Photo, Result], Pixels | None] = lambda photo, result: None

    def __call__(self, photos: Sequence[Photo], explain: bool = False) -> Iterator[Result]:
        names = [photo.name for photo in photos]
        results = self.forward(self.variables, names, self.inputs.read, explain)
        with Progress("Scoring", len(names)) as progress:
            for photo, result in zip(photos, progress.counting(results), strict=True):
                self.check_for_stop()
                if (pixels := self.enlarge(photo, result)) is not None:
                    result = tiles.run(self.forward, self.variables, pixels, len(result.logits))
                yield self.familiarity.mark(result) if self.familiarity else result
