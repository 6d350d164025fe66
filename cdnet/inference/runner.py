"""Run a model on the photos of a data set, from their cached pixels or features."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from cdnet.data.listing import Photo
from cdnet.data.photos.packs import Rows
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
    # It replaces a photo's result with one from tiles, if the task wants that.
    in_tiles: Callable[[Photo, Result], Result] = lambda photo, result: result

    def __call__(self, photos: Sequence[Photo], explain: bool = False) -> Iterator[Result]:
        names = [photo.name for photo in photos]
        results = self.forward(self.variables, names, self.inputs.read, explain)
        with Progress("Scoring", len(names)) as progress:
            for photo, result in zip(photos, progress.counting(results), strict=True):
                self.check_for_stop()
                result = self.in_tiles(photo, result)
                yield self.familiarity.mark(result) if self.familiarity else result
