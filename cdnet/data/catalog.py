"""The data sets that cdnet knows by name, and where each comes from."""

import dataclasses
from collections.abc import Sequence

from cdnet.data import download, synthetic, upload
from cdnet.runtime import paths
from cdnet.runtime.errors import UserError
from cdnet.runtime.hub import HubFile

SYNTHETIC = "synthetic"
_PLANTDOC = "https://github.com/pratikkayal/PlantDoc-Dataset"
_PLANTVILLAGE = ("mohanty/PlantVillage", "9e97599868962bd0079b8db4b7f1efa9185fa1e7")


@dataclasses.dataclass(frozen=True)
class CatalogEntry:
    """A public data set that `data.name` can refer to."""

    title: str
    min_photos: int  # A copy with fewer photos is a sample. Releases differ by a few photos.
    source: download.Source | str  # A string tells the user how to get it by hand.
    left_out: tuple[str, ...] = ()  # These classes are dropped unless `data.include` names them.


CATALOG = {
    "plantdoc": CatalogEntry(
        "PlantDoc",
        2_560,
        download.Source(
            f"{_PLANTDOC}/archive/5467f6012d78d1c446145d5f582da6096f852ae8.zip",
            members=r"[^/]+/((?:train|test)/.+)",
        ),
        # The MFA paper leaves out this class, which has two training photos and no test photo.
        left_out=("Tomato two spotted spider mites leaf",),
    ),
    "plantvillage": CatalogEntry(
        "PlantVillage",
        54_000,
        download.Source(
            HubFile(*_PLANTVILLAGE, "data.zip", "dataset"),
            members=r"(?:.*/)?(color/.+)",
            json_files=(HubFile(*_PLANTVILLAGE, "leaf_grouping/leaf-map.json", "dataset"),),
        ),
    ),
    "pdr2018": CatalogEntry(
        "PDR2018",
        36_000,
        "AI Challenger 2018 no longer offers it; ask a colleague, or search for a mirror of "
        "ai_challenger_pdr2018. The folder must hold, at any depth, "
        "AgriculturalDisease_train_annotations.json and "
        "AgriculturalDisease_validation_annotations.json, each beside its images/ folder.",
    ),
    "fgvc8": CatalogEntry(
        "FGVC8",
        18_600,
        "Sign in and download it from https://www.kaggle.com/c/plant-pathology-2021-fgvc8/data. "
        "The folder must hold train.csv and train_images/.",
    ),
}


def locate(name: str, path: str | Sequence[str]) -> str | Sequence[str]:
    """Returns `path` if given, or else the named data set's folder, filled on first use."""
    if name and name not in (*CATALOG, SYNTHETIC):
        raise UserError(
            f"data.name must be one of {', '.join(CATALOG)} or {SYNTHETIC}, not '{name}'."
        )
    if path:
        return path
    if not name:
        raise UserError("Say where the photos are: --config.data.path=FOLDER_OR_CSV")
    folder = paths.cache_folder() / "datasets" / name
    fill_once = download.fill_once if paths.is_local(folder) else upload.fill_once
    if name == SYNTHETIC:
        return str(fill_once(folder.with_name(f"{name}-v{synthetic.VERSION}"), synthetic.write))
    entry = CATALOG[name]
    if isinstance(entry.source, str):
        raise UserError(
            f"{entry.title} cannot be downloaded automatically. {entry.source}\n"
            "Then pass --config.data.path=FOLDER."
        )
    return str(fill_once(folder, entry.source.fetch))


def note(name: str, path: str | Sequence[str], photos: int) -> str:
    """Returns a caveat to show beside the results, if the data is synthetic or a sample."""
    if name == SYNTHETIC and not path:
        return "synthetic leaves drawn by cdnet"
    if name in CATALOG and photos < CATALOG[name].min_photos:
        return f"a sample of {photos:,} photos, not the whole of {CATALOG[name].title}"
    return ""
