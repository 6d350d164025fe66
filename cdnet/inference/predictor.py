"""A saved model at work on files, PIL images and arrays."""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

import jax
import numpy as np
from PIL import Image
from upath import UPath

from cdnet import devices, paths, process
from cdnet.data import decode
from cdnet.inference import answers, explain
from cdnet.inference.answers import MIN_CONFIDENCE, Answer
from cdnet.inference.forward import Reading, forward
from cdnet.model_folder import Model

CPU_BATCH, ACCELERATOR_BATCH = 8, 64

Photo = str | os.PathLike[str] | UPath | bytes | IO[bytes] | Image.Image | np.ndarray


class Predictor:
    """What `cdnet.load` returns."""

    def __init__(self, model: Model):
        self.model = model
        self._variables = jax.device_put(model.variables)
        self._forward = jax.jit(
            functools.partial(forward, model.network),
            static_argnums=0,
            compiler_options=devices.compiler_options(),
        )

    @property
    def classes(self) -> list[str]:
        return self.model.classes

    @property
    def calibrated(self) -> bool:
        return self.model.temperature is not None

    def predict(
        self,
        photos: Photo | Iterable[Photo],
        *,
        top: int = 1,
        explain: bool = False,
        min_confidence: float = MIN_CONFIDENCE,
    ) -> list[Answer]:
        """An answer for each photo, in order. One photo gives a list of one."""
        return list(self.stream(photos, top=top, explain=explain, min_confidence=min_confidence))

    def stream(
        self,
        photos: Photo | Iterable[Photo],
        *,
        top: int = 1,
        explain: bool = False,
        min_confidence: float = MIN_CONFIDENCE,
        picture_side: int | None = None,
    ) -> Iterator[Answer]:
        """As `predict`, holding only a few batches at a time. Pictures can be kept to a size."""
        if top < 1:
            raise ValueError(f"top must be 1 or more, not {top}")
        waiting = _each(photos)
        size = CPU_BATCH if jax.default_backend() == "cpu" else ACCELERATOR_BATCH
        first = list(itertools.islice(waiting, size))
        size = size if len(first) == size else 1  # A few photos do not pay for a whole batch.
        numbered = enumerate(itertools.chain(first, waiting))
        with ThreadPoolExecutor(process.cores()) as pool:
            queue: collections.deque[tuple[int, Photo, Future]] = collections.deque()
            while True:
                for number, photo in itertools.islice(numbered, 3 * size - len(queue)):
                    queue.append((number, photo, pool.submit(self._decode, photo)))
                if not queue:
                    return
                batch = [queue.popleft() for _ in range(min(size, len(queue)))]
                decoded = [future.result() for *_, future in batch]
                readings = self._read([d for d in decoded if not isinstance(d, str)], size, explain)
                for (number, photo, _), each in zip(batch, decoded, strict=True):
                    name = str(photo if isinstance(photo, str | os.PathLike | UPath) else number)
                    if isinstance(each, str):
                        yield Answer(name, "unreadable", reason=each)
                        continue
                    reading = next(readings)
                    if self.model.measures_lesions:
                        answer = answers.measure(self.model, name, reading, each, min_confidence)
                    else:
                        answer = answers.diagnose(self.model, name, reading, top, min_confidence)
                    if explain:
                        pictures = self._pictures(reading, photo, each.shape, picture_side)
                        answer = dataclasses.replace(answer, pictures=pictures)
                    yield answer

    def _decode(self, photo: Photo) -> decode.Decoded | str:
        """Or why the photo is unreadable."""
        try:
            with _opened(photo) as source:
                return decode.decode(source, self.model.image_size, self.model.measures_lesions)
        except (decode.Unreadable, OSError) as error:
            return str(error)

    def _read(self, photos: list[decode.Decoded], size: int, explain: bool) -> Iterator[Reading]:
        pixels = [decode.squared(photo.pixels) for photo in photos]
        pixels += pixels[-1:] * (size - len(pixels))
        if pixels:
            yield from self._forward(explain, self._variables, np.stack(pixels)).photos()

    def _pictures(
        self, reading: Reading, photo: Photo, shape: tuple[int, int], side: int | None
    ) -> dict[str, Image.Image]:
        most = side or (max(shape) if self.model.measures_lesions else explain.HEAT_SIDE)
        with _opened(photo) as source:
            pixels, _ = decode.decode(source, min(max(shape), most), keep_aspect=True)
        return explain.pictures(self.model, reading, pixels, None if side else shape)


def _each(photos: Any) -> Iterator[Any]:
    """Photos are read ahead, so what their owner may close or reuse meanwhile is copied."""
    is_one = isinstance(photos, str | os.PathLike | UPath | bytes | Image.Image | io.IOBase)
    for photo in [photos] if is_one or getattr(photos, "ndim", 0) in (2, 3) else photos:
        if isinstance(photo, Image.Image | np.ndarray):
            with contextlib.suppress(OSError, ValueError):  # Decoding will give the reason.
                photo = photo.copy()
        yield photo.read() if isinstance(photo, io.IOBase) else photo


def _opened(photo: Any) -> contextlib.AbstractContextManager[IO[bytes] | Image.Image]:
    if isinstance(photo, np.ndarray):
        if photo.dtype != np.uint8 or photo.ndim < 2 or photo.shape[2:] not in ((), (3,), (4,)):
            raise TypeError(
                f"An array must be uint8, as height × width × RGB, not {photo.dtype} {photo.shape}."
            )
        photo = Image.fromarray(photo)
    if isinstance(photo, Image.Image):
        return contextlib.nullcontext(photo)
    return io.BytesIO(photo) if isinstance(photo, bytes) else paths.as_path(photo).open("rb")
