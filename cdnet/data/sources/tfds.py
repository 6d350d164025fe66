"""`tfds:NAME`: an image classification set from TensorFlow Datasets, read as ArrayRecord."""

import io
import threading
import zlib
from typing import IO, Any

from cdnet.data.listing import SPLIT_NAMES, Listing, Photo
from cdnet.errors import UserError


class Records:
    """Encoded photos, named `<split>/<index>`."""

    def __init__(self, sources: dict[str, Any], image_key: str, identity: str):
        self.sources, self.image_key, self.identity = sources, image_key, identity
        self.stamps: dict[str, str] = {}
        self.lock = threading.Lock()

    def stamp(self, name: str) -> str:
        return self.stamps[name]

    def open(self, name: str) -> IO[bytes]:
        split, _, index = name.partition("/")
        with self.lock:
            return io.BytesIO(self.sources[split][int(index)][self.image_key])


def read(name: str) -> Listing:
    sources = _open(name)
    info = next(iter(sources.values())).dataset_info
    image_key, label_key = info.supervised_keys or ("image", "label")
    if not (
        isinstance(image_key, str)
        and {image_key, label_key} <= set(info.features)
        and hasattr(info.features[image_key], "encoding_format")
        and hasattr(info.features[label_key], "names")
    ):
        raise UserError(f"tfds:{name} does not hold one image and one class label an example.")
    records, classes = Records(sources, image_key, info.data_dir), info.features[label_key].names
    photos, ignored = [], []
    for split, source in sources.items():
        for index in range(len(source)):
            example, photo = source[index], f"{split}/{index}"
            if split not in SPLIT_NAMES or example[label_key] < 0:
                ignored.append(photo)
            else:
                records.stamps[photo] = str(zlib.crc32(example[image_key]))
                photos.append(Photo(photo, classes[example[label_key]], SPLIT_NAMES[split]))
    return Listing(records, photos, ignored)


def _open(name: str) -> dict[str, Any]:
    try:
        import tensorflow_datasets as tfds

        raw = tfds.decode.DeserializeMethod.DESERIALIZE_NO_DECODE
        return {str(k): v for k, v in tfds.data_source(name, deserialize_method=raw).items()}
    except ImportError as error:
        extra = "tfds" if error.name == "tensorflow_datasets" else "tensorflow"
        raise UserError(
            f"tfds:{name} needs a package that is not installed ({error}). "
            f'In cdnet\'s folder, run: pip install ".[{extra}]"'
        ) from error
    except Exception as error:  # Builders run their own code, and download from anywhere.
        lines = str(error).strip().splitlines()
        hints = [line for line in lines[1:] if "Did you mean" in line]
        raise UserError(
            "\n".join([f"tfds:{name} could not be opened:", *lines[:1], *hints])
        ) from error
