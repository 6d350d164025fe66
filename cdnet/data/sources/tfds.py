"""`tfds:NAME`: an image classification set from TensorFlow Datasets, read as ArrayRecord."""

import io
import threading
import zlib
from collections.abc import Sequence
from typing import IO, Any

from cdnet.data.listing import UNLABELLED, Listing, Photo
from cdnet.data.sources.vocabulary import split_named
from cdnet.runtime.errors import MissingExtra, UserError


class Records:
    """The encoded photos of a TFDS data set, as `Files` named `<split>/<index>`."""

    def __init__(self, sources: dict[str, Any], image_key: str, identity: str):
        self.sources, self.image_key, self.identity = sources, image_key, identity
        self.checksums: dict[str, str] = {}
        self.lock = threading.Lock()

    def stamps(self, names: Sequence[str]) -> dict[str, str | Exception]:
        return {name: self.checksums[name] for name in names}

    def open(self, name: str) -> IO[bytes]:
        split, _, index = name.partition("/")
        with self.lock:
            return io.BytesIO(self.sources[split][int(index)][self.image_key])


def read(name: str) -> Listing:
    """Lists the labelled photos of a TFDS data set, which is downloaded if need be."""
    builder, image_key, label_key = _open(name)
    from tensorflow_datasets import decode

    sources = builder.as_data_source(decoders={image_key: decode.SkipDecoding()})
    records = Records({str(split): s for split, s in sources.items()}, image_key, builder.data_dir)
    classes, photos, ignored = builder.info.features[label_key].names, [], []
    for split, source in records.sources.items():
        for index in range(len(source)):
            example, photo = source[index], f"{split}/{index}"
            records.checksums[photo] = str(zlib.crc32(example[image_key]))
            if not split_named(split) or example[label_key] < 0:
                ignored.append(photo)
            else:
                photos.append(Photo(photo, classes[example[label_key]], split_named(split)))
    if not photos:
        raise UserError(f"tfds:{name} holds no labelled photos in a train, val or test split.")
    return Listing(records, photos, f"tfds:{builder.name}", skipped={UNLABELLED: ignored})


def _open(name: str) -> tuple[Any, str, str]:
    """Returns the prepared builder, and the keys of its image and its label."""
    try:
        import tensorflow_datasets as tfds

        builder = tfds.builder(name, file_format="array_record")
        keys = builder.info.supervised_keys or ("image", "label")
        kinds = [type(dict(builder.info.features.items()).get(str(key))) for key in keys]
        if kinds != [tfds.features.Image, tfds.features.ClassLabel]:
            raise ValueError("it does not hold one image and one class label an example")
        builder.download_and_prepare()
    except ImportError as error:
        raise MissingExtra(
            "tfds" if error.name == "tensorflow_datasets" else "tensorflow", error
        ) from error
    except Exception as error:  # Builders run their own code, and download from anywhere.
        first, *rest = str(error).strip().splitlines() or [repr(error)]
        hints = [line for line in rest if "Did you mean" in line]
        raise UserError("\n".join([f"tfds:{name} could not be opened: {first}", *hints])) from error
    return builder, keys[0], keys[1]
