"""FGVC8 (Plant Pathology 2021): `train.csv` beside `train_images/`.

As in the MFA paper, each combination of labels is one class.
"""

from collections.abc import Sequence

from upath import UPath

from cdnet.data.listing import Folder, Listing
from cdnet.data.sources import manifest


def read(folder: Folder, names: Sequence[str]) -> Listing | None:
    return read_labels(folder.root / "train.csv") if "train.csv" in names else None


def read_labels(path: UPath) -> Listing | None:
    if path.name == "train.csv" and (path.parent / "train_images").is_dir():
        return manifest.read(path, label_column="labels", photo_folder="train_images")
    return None
