"""Run a saved model on files, PIL images and arrays."""

import contextlib
import dataclasses
import functools
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image
from upath import UPath

from cdnet import model_folder
from cdnet.data.masks import Region, plain
from cdnet.data.photos import decode
from cdnet.inference import forward, tiles
from cdnet.inference.forward import Result
from cdnet.model_folder import Model
from cdnet.runtime import MIN_CONFIDENCE, outputs, paths, process, retries, threads
from cdnet.runtime.devices import Devices
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike
from cdnet.tasks.answers import Answer, Options
from cdnet.workflows.answer_tables import Answers
from cdnet.workflows.entry import entry_point

DECODED_AHEAD = 16

Bytes = bytes | bytearray | memoryview
PhotoLike = PathLike | Bytes | IO[bytes] | Image.Image | np.ndarray
Photos = PhotoLike | Iterable[PhotoLike]
type LeafArea = ModelLike | None  # It may also be "photo" or "plain".


class _Photo(NamedTuple):
    """A photo on its way through the network."""

    name: str
    source: Any  # What the caller gave, if it may have to be decoded again at another size.
    decoded: decode.Decoded | None
    reason: str = ""  # Why it is unreadable, if it is.


class Predictor:
    """A trained model, as `cdnet.load` and `Run.model` give it.

    Its methods take one photo or any iterable of them. A photo is a path, an open binary file or
    its bytes, a PIL image, or a uint8 array of height × width × RGB.
    """

    def __init__(self, model: Model):
        self.model, self._devices = model, Devices(local=True)
        self._variables = self._devices.replicate(model.network.for_inference(model.variables))
        self._forward = forward.batched(model.network, model.task, self._devices)

    def __repr__(self) -> str:
        architecture, task = self.model.architecture, self.model.task
        network = f"{architecture.backbone_name} with the {architecture.head_name} head"
        return f"<cdnet model: {network}; {task.name}, {task}>"

    @property
    def classes(self) -> list[str]:
        return self.model.task.class_names

    @property
    def calibrated(self) -> bool:
        return self.model.task.is_calibrated

    def predict(
        self,
        photos: Photos,
        *,
        top: int = 1,
        explain: bool = False,
        min_confidence: float = MIN_CONFIDENCE,
        per_leaf: bool = False,
        leaf_area: LeafArea = None,
        zoom: float | None = None,
    ) -> Answers:
        """Returns an answer for each photo, in order. One photo gives a list of one.

        The options are those of `cdnet.predict`.
        """
        options = Options(top, min_confidence, per_leaf, bool(leaf_area), zoom)
        settings: dict[str, Any] = vars(options) | {"leaf_area": leaf_area}
        return Answers(self.stream(photos, explain=explain, **settings), self.model.task, options)

    def stream(
        self,
        photos: Photos,
        *,
        top: int = 1,
        explain: bool = False,
        min_confidence: float = MIN_CONFIDENCE,
        per_leaf: bool = False,
        leaf_area: LeafArea = None,
        zoom: float | None = None,
        picture_side: int | None = None,
    ) -> Iterator[Answer]:
        """Yields what `predict` returns, and holds only a few batches at a time.

        With `picture_side`, pictures are at most that large, with the "photo" and without masks.
        """
        options = Options(top, min_confidence, per_leaf, bool(leaf_area), zoom)
        (task := self.model.task).check_options(options)

        def answer(pair: tuple[_Photo, Result | None]) -> Answer:
            photo, result = pair
            if not (photo.decoded and result):
                return Answer(photo.name, "unreadable", reason=photo.reason)
            result = self.model.familiarity.mark(result) if self.model.familiarity else result
            given = task.answer(photo.name, result, photo.decoded, options)
            if explain:
                longest = max(photo.decoded.shape)
                pixels = _pixels(photo, min(longest, picture_side or task.picture_side or longest))
                given.pictures.update(task.pictures(result, pixels))
                task.annotate(given)
                if picture_side:
                    given.pictures["photo"] = Image.fromarray(pixels)
                else:
                    given.pictures.update(task.masks(result, photo.decoded))
            return given

        pairs = self._at_scale(photos, explain, options, _leaf_finder(leaf_area))
        return (
            threads.map_ahead(answer, pairs, threads.FULL_SIZE) if explain else map(answer, pairs)
        )

    def _at_scale(
        self, photos: Photos, explain: bool, options: Options, find_leaf: "_LeafFinder"
    ) -> Iterator[tuple[_Photo, Result | None]]:
        """Yields what `_run` does, but from tiles for any photo that the task wants enlarged."""
        for photo, result in self._run(photos, explain):
            if photo.decoded and result:
                result = result._replace(leaf=find_leaf(photo, photo.decoded.pixels))
                if side := self.model.task.enlarged_side(result, photo.decoded.shape, options):
                    pixels, size = _pixels(photo, side), self.model.architecture.image_size
                    leaf = find_leaf(photo, pixels) if find_leaf is _on_plain else result.leaf
                    result = tiles.run(self._forward, self._variables, pixels, size)
                    result = result._replace(leaf=leaf)
            yield photo, result

    def _find_leaf(self, photo: _Photo, pixels: decode.Pixels) -> Region:
        """Tells another model where the leaves of a photo are."""
        ((_, result),) = self._at_scale([photo.source], False, Options(), _leaf_finder(None))
        assert photo.decoded and result
        return self.model.task.leaf_of(result, photo.decoded.shape)

    def embed(self, photos: Photos) -> Float[np.ndarray, "photo feature"]:
        """Returns a unit vector for each photo: the backbone's pooled features, one row a photo."""
        rows = []
        for photo, result in self._run(photos, explain=False):
            if not result:  # Leaving it out would shift all later rows.
                raise UserError(f"The photo {photo.name} is unreadable: {photo.reason}")
            rows.append(result.embedding)
        return np.stack(rows) if rows else np.zeros((0, 0), np.float32)

    def _run(self, photos: Photos, explain: bool) -> Iterator[tuple[_Photo, Result | None]]:
        """Yields each photo with the network's result, which is None if it is unreadable."""
        keep = explain or self.model.task.may_zoom
        size, load = self._forward.batch_size, functools.partial(self._decode, keep=keep)
        decoded = threads.map_ahead(load, enumerate(_each(photos)), ahead=size + DECODED_AHEAD)
        first = list(itertools.islice(decoded, size))
        # Fewer photos than a batch run one to a device, which avoids padding.
        size = size if len(first) == size else self._devices.count
        in_order, to_run = itertools.tee(itertools.chain(first, decoded))
        pixels = (photo.decoded.pixels for photo in to_run if photo.decoded)
        results = self._forward(self._variables, pixels, _stacked, explain, batch_size=size)
        for photo in in_order:
            yield photo, next(results) if photo.decoded else None

    def _decode(self, numbered: tuple[int, PhotoLike], keep: bool) -> _Photo:
        number, photo = numbered
        name = str(photo if isinstance(photo, str | os.PathLike | UPath) else number)
        size, keeps_aspect = self.model.architecture.image_size, self.model.task.keeps_aspect
        try:
            with _opened(photo) as source:
                return _Photo(
                    name, photo if keep else None, decode.decode(source, size, keeps_aspect)
                )
        except (decode.Unreadable, OSError, retries.ReadFailed) as error:
            return _Photo(name, None, None, str(error))


ModelLike = Predictor | PathLike  # A run counts as the path of its folder.


@entry_point()
def load(path: ModelLike, *, precision: str | None = None) -> Predictor:
    """Opens the model of a run folder, or a model folder, to predict with.

    `precision` is "auto", "bfloat16" or "float32". By default, a model that is open already keeps
    its own, and any other gets "auto".
    """
    process.configure_jax()
    if isinstance(path, Predictor) and precision in (None, path.model.precision):
        return path
    return Predictor(saved_model(path, precision))


def saved_model(model: ModelLike, precision: str | None = None) -> Model:
    """Returns the contents of a model that is open already, or is given by its folder."""
    process.share_gpus()
    if not isinstance(model, Predictor):
        outputs.check_has_one_model(paths.as_path(model))
    saved = model.model if isinstance(model, Predictor) else model_folder.load(paths.as_path(model))
    return dataclasses.replace(saved, precision=precision or saved.precision)


def run_of(model: ModelLike) -> UPath | None:
    """Returns the folder of the run that a model is given by, or lies in, if there is one."""
    if isinstance(model, Predictor):
        return None
    folder = paths.as_path(model)
    candidates = [folder, folder.parent] if folder.name == "model" else [folder]
    return next(filter(outputs.run_description, candidates), None)


type _LeafFinder = Callable[[_Photo, decode.Pixels], Region | None]


def _leaf_finder(leaf_area: LeafArea) -> _LeafFinder:
    """Returns the function that tells a model of lesions alone where a photo's leaves are."""
    if not leaf_area or leaf_area == "photo":
        return lambda photo, pixels: np.ones((1, 1), bool) if leaf_area else None
    if leaf_area == "plain":
        return _on_plain
    if not (isinstance(leaf_area, Predictor) or paths.exists(paths.as_path(leaf_area))):
        raise UserError(f"--leaf-area must be photo, plain or a model's folder, not {leaf_area}.")
    (other := load(leaf_area)).model.task.check_finds_leaves()
    return other._find_leaf


def _on_plain(photo: _Photo, pixels: decode.Pixels) -> Region:
    return plain.leaves(pixels)


def _pixels(photo: _Photo, side: int) -> decode.Pixels:
    """Decodes a photo again, so that its longer side is this."""
    with _opened(photo.source) as source:
        return decode.decode(source, side, keep_aspect=True).pixels


def _stacked(photos: Sequence[decode.Pixels]) -> np.ndarray:
    return np.stack([decode.pad_to_square(pixels) for pixels in photos])


def _each(photos: Any) -> Iterator[Any]:
    """Yields each photo. They are read ahead, so any that the caller may reuse are copied."""
    is_one = isinstance(photos, str | os.PathLike | UPath | Bytes | Image.Image)
    is_one = is_one or hasattr(photos, "read")
    for photo in [photos] if is_one or getattr(photos, "ndim", 0) in (2, 3) else photos:
        if isinstance(photo, Image.Image | np.ndarray):
            with contextlib.suppress(OSError, ValueError):  # Decoding will give the reason.
                photo = photo.copy()
        yield photo.read() if hasattr(photo, "read") else photo


def _opened(photo: Any) -> contextlib.AbstractContextManager[IO[bytes] | Image.Image]:
    if isinstance(photo, np.ndarray):
        if photo.dtype != np.uint8 or photo.ndim < 2 or photo.shape[2:] not in ((), (3,), (4,)):
            raise UserError(
                f"An array must be uint8, as height × width × RGB, not {photo.dtype} {photo.shape}."
            )
        photo = Image.fromarray(photo)
    if isinstance(photo, Image.Image):
        return contextlib.nullcontext(photo)
    if isinstance(photo, Bytes):
        return io.BytesIO(photo)
    path = paths.as_path(photo)
    return retries.open_file(path.fs, path.path)
