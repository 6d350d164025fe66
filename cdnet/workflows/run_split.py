"""Give a run its split, store it as `split.csv`, and restore it when the run resumes."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict
from upath import UPath

from cdnet import config as configs
from cdnet.data import dataset
from cdnet.data.dataset import Dataset
from cdnet.runtime import outputs, paths, tables
from cdnet.runtime.console import log, some
from cdnet.runtime.devices import Devices
from cdnet.runtime.errors import UserError
from cdnet.workflows import earlier_models, predictor

SPLIT = "split.csv"
COLUMNS = ("image", "label", "split", "digest")
SPLIT_KEYS = ("split_seed", "test_fraction", "val_fraction")
INHERITED = "start_from.csv"


def skipped(config: ConfigDict, runs: Sequence[UPath]) -> dict[str, str]:
    """Returns the photos that the first of these runs on the same data could not read."""
    for stored in filter(None, map(outputs.run_description, runs)):
        before = configs.flatten(stored["config"])
        if all(before[key] == config[key] for key in ("data.name", "data.path")):
            return stored["data"]["skipped"]
    return {}


def choose(data: Dataset, config: ConfigDict, runs: Sequence[UPath], devices: Devices) -> Dataset:
    """Splits the data, or deals it into folds, as one of these runs did or else anew."""
    if restored := restore(data, config, runs):
        return restored
    data = earlier_models.inherit(data, config, devices)
    earlier = (
        _earlier_splits(data, config.data)
        if config.data.split_from
        else _teachers_splits(data, config)
    )
    if config.data.folds:
        data = dataset.into_folds(data, config.data.folds, config.data.split_seed, earlier)
    else:
        data = dataset.split(data, config.data, earlier=earlier)
    if earlier:
        _log_kept_splits(data, earlier, config.data.split_from or config.model.teacher)
    return data


def _earlier_splits(data: Dataset, config: ConfigDict) -> dict[str, str]:
    """Returns the splits that photos had in the run of `split_from`, by their present names."""
    folder = paths.as_path(config.split_from)
    stored = outputs.run_description(folder)
    if not (stored and _rows(folder)):
        raise UserError(
            f"data.split_from needs a run folder with its {SPLIT} as cdnet wrote it, and {folder} "
            "is none. Runs of version 0.1.0 have no such file."
        )
    if (folds := stored["config"]["data"].get("folds", 0)) != config.folds:
        raise UserError(f"The run of data.split_from has data.folds={folds}. Set the same here.")
    _warn_of_other_keys(stored, config, "data.split_from")
    earlier = known_splits(folder, data)
    if not earlier:
        raise UserError(
            f"data.split_from would not be used: {folder} had none of these photos. A photo is "
            "known by its bytes, so one that was resized or saved again is new."
        )
    return earlier


def _teachers_splits(data: Dataset, config: ConfigDict) -> dict[str, str]:
    """Returns the splits that photos had in the run of any teacher. Folds cannot take them."""
    if not config.model.teacher:
        return {}
    run = predictor.run_of(config.model.teacher)
    if not (run and _rows(run)) or config.data.folds:
        log.warning(
            "This run cannot take the split of model.teacher. The teacher's training photos stay "
            "out of val and test, but its val photos may not."
        )
        return {}
    _warn_of_other_keys(
        paths.read_json(run / outputs.RUN_DESCRIPTION), config.data, "model.teacher"
    )
    return known_splits(run, data)


def _warn_of_other_keys(stored: dict[str, Any], config: ConfigDict, source: str) -> None:
    if other := [f"data.{k}" for k in SPLIT_KEYS if stored["config"]["data"][k] != config[k]]:
        log.warning("With %s, a changed %s applies only to new photos", source, some(other))


def known_splits(run: UPath, data: Dataset) -> dict[str, str]:
    """Returns the splits of those of the data's photos that a run had, by their present names."""
    # Identical files may have lain in several splits. If the name does not tell, train counts.
    rows = sorted(_rows(run), key=lambda row: row["split"] == "train")
    by_file = {(row["image"], row["digest"]): row["split"] for row in rows}
    by_digest = {row["digest"]: row["split"] for row in rows}
    digests = {photo.name: data.cache.digest(photo.name) for photo in data.photos}
    return {
        name: by_file.get((name, digest), by_digest[digest])
        for name, digest in digests.items()
        if digest in by_digest
    }


def _log_kept_splits(data: Dataset, earlier: dict[str, str], run: str) -> None:
    moved = [
        photo.name for photo in data.photos if earlier.get(photo.name) not in (None, photo.split)
    ]
    kept, new = len(earlier) - len(moved), len(data.photos) - len(earlier)
    log.info(
        "Photos that keep their split from %s: %s; new photos: %s", run, f"{kept:,}", f"{new:,}"
    )
    if moved:
        log.warning(
            "Photos that change their split, as their groups, the data's own splits or the "
            "settings require: %s (%s).",
            f"{len(moved):,}",
            some(moved, 3),
        )


def restore(data: Dataset, config: ConfigDict, runs: Sequence[UPath]) -> Dataset | None:
    """Returns the data in the split of the first of these runs that had the same data, if any."""
    tried = set()
    for folder in runs:
        stored = outputs.run_description(folder)
        if not (stored and _splits_alike(stored["config"], config)):
            continue
        fingerprint = stored["data"]["fingerprint"]
        source = stored["data"].get("source_fingerprint", data.source_fingerprint)
        if source != data.source_fingerprint:
            continue
        if (restored := _read(folder, data)) and restored.fingerprint() == fingerprint:
            return restored
        if fingerprint not in tried:  # A run that began in format 1 may have no table.
            restored = dataset.split_as_in_format_1(data, config.data)
            if restored and restored.fingerprint() == fingerprint:
                return restored
        tried.add(fingerprint)
    return None


def with_same_split(data: Dataset, runs: Sequence[UPath]) -> list[UPath]:
    """Returns those of the runs that have this data, in the same splits or folds."""
    fingerprint, described = data.fingerprint(), {run: outputs.run_description(run) for run in runs}
    return [
        run
        for run, stored in described.items()
        if stored and stored["data"]["fingerprint"] == fingerprint
    ]


def write(folder: UPath, data: Dataset) -> None:
    """Stores each photo's split, and the photos that earlier models learnt from."""
    rows = (
        {"image": p.name, "label": p.label, "split": p.split, "digest": data.cache.digest(p.name)}
        for p in data.photos
    )
    # A run of format 1 may lie beside a manifest of this name.
    if str(folder / SPLIT) not in (f"{data.files.identity}/{name}" for name in data.listing.tables):
        tables.write(folder / SPLIT, COLUMNS, rows)
    if data.inherited:
        tables.write(
            folder / INHERITED, ["digest"], ({"digest": d} for d in sorted(data.inherited))
        )


def digests(folder: UPath) -> dict[str, str]:
    """Returns the digest of each photo of a run, by its name. A run of format 1 has none."""
    return {row["image"]: row["digest"] for row in _rows(folder)}


def _rows(folder: UPath) -> list[dict[str, str]]:
    """Returns the rows of a run's `split.csv`, or none if that is missing or spoilt."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, KeyError, ValueError):
        return [{name: row[name] for name in COLUMNS} for row in tables.read(folder / SPLIT)]
    return []


def _splits_alike(stored: dict[str, Any], config: ConfigDict) -> bool:
    keys = (*SPLIT_KEYS, "folds", "split_from")
    before = {"folds": 0, "split_from": ""} | stored["data"]  # Early runs lack those settings.
    same_models = all(stored["model"].get(k, "") == config.model[k] for k in earlier_models.KEYS)
    return same_models and all(before[key] == config.data[key] for key in keys)


def _read(folder: UPath, data: Dataset) -> Dataset | None:
    """Returns the data in the run's split. The caller checks it against the run's fingerprint."""
    # A table that was deleted or spoilt costs nothing as long as a new split comes out the same.
    with contextlib.suppress(FileNotFoundError, KeyError, ValueError):
        if paths.exists(folder / INHERITED):
            data = data.inheriting({row["digest"] for row in tables.read(folder / INHERITED)})
        by_name = {row["image"]: row["split"] for row in tables.read(folder / SPLIT)}
        names = [photo.name for photo in data.photos]
        # Data that has moved may have other names, in the same order.
        sides = [by_name[n] for n in names] if by_name.keys() == set(names) else by_name.values()
        pairs = zip(data.photos, sides, strict=True)
        return data.with_photos([dataclasses.replace(p, split=side) for p, side in pairs])
    return None
