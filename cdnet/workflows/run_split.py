"""Give a run its split, store it as `split.csv`, and restore it when the run resumes."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict
from upath import UPath

from cdnet import config as configs
from cdnet import model_folder
from cdnet.data import dataset
from cdnet.data.augment import Augmentation
from cdnet.data.dataset import Dataset
from cdnet.data.quality.copies import search
from cdnet.inference import features, forward
from cdnet.inference.familiarity import MAX_PHOTOS
from cdnet.inference.runner import Runner
from cdnet.model_folder import Model
from cdnet.runtime import all_hosts, outputs, paths, tables
from cdnet.runtime.console import log, some
from cdnet.runtime.devices import Devices
from cdnet.runtime.errors import UserError
from cdnet.workflows import fit, prepare, scoring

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
    if config.model.start_from:
        outputs.check_has_one_model(folder := paths.as_path(config.model.start_from))
        learnt = _training_digests(model_folder.load(folder), data, config, devices)
        groups = ({data.cache.digest(name) for name in group} for group in data.findings.duplicates)
        data = data.inheriting(learnt.union(*(group for group in groups if group & learnt)))
    earlier = _earlier_splits(data, config.data) if config.data.split_from else {}
    if config.data.folds:
        data = dataset.into_folds(data, config.data.folds, config.data.split_seed, earlier)
    else:
        data = dataset.split(data, config.data, earlier=earlier)
    if earlier:
        _log_kept_splits(data, earlier, config.data.split_from)
    return data


def _earlier_splits(data: Dataset, config: ConfigDict) -> dict[str, str]:
    """Returns the splits that photos had in the run of `split_from`, by their present names."""
    folder = paths.as_path(config.split_from)
    stored, rows = outputs.run_description(folder), _rows(folder)
    if not (stored and rows):
        raise UserError(
            f"data.split_from needs a run folder with its {SPLIT} as cdnet wrote it, and {folder} "
            "is none. Runs of version 0.1.0 have no such file."
        )
    if (folds := stored["config"]["data"].get("folds", 0)) != config.folds:
        raise UserError(f"The run of data.split_from has data.folds={folds}. Set the same here.")
    if other := [f"data.{k}" for k in SPLIT_KEYS if stored["config"]["data"][k] != config[k]]:
        log.warning("With data.split_from, a changed %s applies only to new photos", some(other))
    # Identical files may have lain in several splits. If the name does not tell, train counts.
    rows.sort(key=lambda row: row["split"] == "train")
    by_file = {(row["image"], row["digest"]): row["split"] for row in rows}
    by_digest = {row["digest"]: row["split"] for row in rows}
    digest = data.cache.digest
    earlier = {
        photo.name: by_file.get((photo.name, digest(photo.name)), by_digest[digest(photo.name)])
        for photo in data.photos
        if digest(photo.name) in by_digest
    }
    if not earlier:
        raise UserError(
            f"data.split_from would not be used: {folder} had none of these photos. A photo is "
            "known by its bytes, so one that was resized or saved again is new."
        )
    return earlier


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
            restored = _split_as_in_format_1(data, config.data)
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
    """Stores each photo's split, and the photos that the model of `start_from` learnt from."""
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
    return stored["model"]["start_from"] == config.model.start_from and all(
        before[key] == config.data[key] for key in keys
    )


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


def _split_as_in_format_1(data: Dataset, config: ConfigDict) -> Dataset | None:
    copies = search.find_as_in_format_1(data.cache, [photo.name for photo in data.photos])
    with contextlib.suppress(UserError):
        return dataset.split(data, config, copies)
    return None


def _training_digests(
    model: Model, data: Dataset, config: ConfigDict, devices: Devices
) -> frozenset[str]:
    """Returns the digests of the model's training photos, and of files with the same pixels."""
    known = model.training_digests
    if known is None:  # Format 1 did not store them.
        as_before = data
        if data.listing.is_multi_label:  # That model had each combination of labels as a class.
            with contextlib.suppress(UserError):
                single = configs.load(config, {"data.multi_label": False})
                _, as_before = prepare.load_data(single, hosts=all_hosts.group())
        same = _split_as_in_format_1(as_before, config.data)
        if same and same.fingerprint() == model.data_fingerprint:
            return same.training_digests()
        known = frozenset()
    elif known.issubset(data.cache.digests.values()):
        return known
    log.warning(
        "The model of start_from learnt from other files than these. Its photos are recognised by "
        "their %s. If the data holds others, such as resized ones, the scores will be too high: "
        "give them the split train in a manifest.",
        f"{'bytes or ' * bool(known)}pixels (of at most {MAX_PHOTOS:,})",
    )
    photos = [photo for photo in data.photos if data.cache.digest(photo.name) not in known]
    if not (photos and (familiarity := model.familiarity)):
        return known
    results = _runner(model, data, config, devices)(photos)
    is_short = config.train.precision == "bfloat16"  # The features may then be this run's.
    precision = "bfloat16" if is_short else model.network.numerics.precision
    return known.union(
        data.cache.digest(photo.name)
        for photo, result in zip(photos, results, strict=True)
        if familiarity.is_training_photo(result.embedding, precision)
    )


def _runner(model: Model, data: Dataset, config: ConfigDict, devices: Devices) -> Runner:
    """Returns a runner of the earlier model. It shares the new run's frozen features, if any."""
    hosts, network = all_hosts.group(), fit.make_network(config, model.task)
    if not (network.cut and network.architecture == model.architecture):
        listing = dataclasses.replace(data.listing, photos=data.photos)
        size, keeps_aspect = model.architecture.image_size, model.task.keeps_aspect
        return scoring.runner(
            model, dataset.survey(listing, size, keeps_aspect, {}, hosts), devices
        )
    frozen, trainable = network.split(model.variables)
    names, augmentation = [p.name for p in data.photos], Augmentation.from_config(config.augment)
    inputs = features.build(network, frozen, data.cache, names, augmentation, hosts)
    return Runner(
        forward.batched(network, model.task, devices), devices.replicate(trainable), inputs
    )
