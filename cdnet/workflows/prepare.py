"""Read, check and cache the data of a run."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict
from upath import UPath

from cdnet import config as configs
from cdnet import tasks
from cdnet.data import catalog, dataset, sources, splits, unlabelled
from cdnet.data.dataset import Dataset
from cdnet.data.listing import Listing, splits_by_source
from cdnet.data.masks import legend
from cdnet.data.sources import several
from cdnet.data.sources.hints import Hints
from cdnet.keys import GENERAL_KEYS
from cdnet.models.network import Architecture
from cdnet.runtime.console import log
from cdnet.runtime.hosts import ALONE, Hosts
from cdnet.runtime.paths import PathLike
from cdnet.tasks.base import Task
from cdnet.workflows import initial_weights, run_recipe
from cdnet.workflows.entry import Data, entry_point

Loaded = tuple[type[Task], Dataset]


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Where the decoded photos and the pretrained weights are."""

    photos: UPath
    weights: Path | None

    def __str__(self) -> str:
        return f"Photos: {self.photos}" + (f"\nWeights: {self.weights}" if self.weights else "")


@entry_point()
def prepare(
    config: PathLike | ConfigDict, data: Data | None = None, *, settings: Mapping[str, Any] = {}
) -> Prepared:
    """Downloads and caches what `train` needs for the same arguments, without training."""
    resolved = configs.load(config, configs.with_data(settings, data))
    task_class, photos = load_data(resolved)
    if not resolved.model.start_from:  # That model has the weights, and need not exist yet.
        resolved = run_recipe.choose(resolved, photos)
    if count := resolved.data.folds:  # The first fold stands for all, which share the cache.
        folds = dataset.into_folds(photos, count, resolved.data.split_seed)
        photos = dataset.fold(folds, splits.fold_names(count)[0])
    photos = dataset.split(photos, resolved.data, is_fold=bool(count))
    dataset.log_summary(photos, str(task_class.create(photos, resolved)))
    return Prepared(photos.cache.packs.folder, initial_weights.pretrained_file(resolved))


def list_data(config: ConfigDict, hosts: Hosts = ALONE) -> Listing:
    """Returns the list of the photos that a config names, and fetches them if need be."""
    data = config.data
    hints = Hints(data.class_levels, data.label_column, data.rename, multi_label=data.multi_label)
    place = hosts.lead_first(lambda: catalog.locate(data.name, data.path))
    hints = tasks.choose(config).hints(hints)
    read = functools.partial(sources.read, place, hints)
    fetches = any(each.startswith("tfds:") for each in several.as_places(place))
    listing = hosts.lead_first(read) if fetches else read()
    several.check_can_be_pooled(listing, hints.needs_classes)
    return listing


def load_data(config: ConfigDict, skipped: Mapping[str, str] = {}, hosts: Hosts = ALONE) -> Loaded:
    """Returns the task, and its photos in the splits that they came in, decoded and checked.

    The photos in `skipped` count as unreadable, for the reasons given there. The `hosts` share
    the work, and all of them must make this call.
    """
    settings = config.data
    roles = legend.given_roles(settings.mask_colours, settings.regions)
    listing = listed = list_data(config, hosts)
    log.info("%s", listing.reading())
    note = catalog.note(settings.name, settings.path, len(listing.photos))
    task = tasks.choose(config, listing)
    configs.check_all_used(config, task)
    listing = dataset.with_classes(listing, settings)
    listing = task.select(listing, Architecture.from_config(config).head)
    whole, listing = listing, dataset.for_folds(listing) if settings.folds else listing
    options = settings.image_size, task.keeps_aspect, skipped, hosts
    if config.model.teacher:
        names = {photo.name for photo in listing.photos}
        data = unlabelled.survey(
            listing, [p for p in whole.photos if p.name not in names], *options
        )
    else:
        data = dataset.survey(listing, *options)
    dataset.check_readable(listing.photos, data, settings.max_unreadable)
    _log_unused_fractions(settings, set.intersection(*splits_by_source(listing.photos).values()))
    data = data.with_masks(roles, hosts).as_source(note)
    return tasks.choose(config, listed, data), data


def _log_unused_fractions(settings: ConfigDict, given: set[str]) -> None:
    unused = {"test_fraction": given & {"val", "test"}, "val_fraction": {"val", "test"} <= given}
    reason = "the data has that split already"
    if settings.folds:
        unused, reason = {"test_fraction": True}, "each fold is the test split in turn"
    for key, is_unused in unused.items():
        if is_unused and settings[key] not in (0, GENERAL_KEYS[f"data.{key}"].default):
            log.warning("data.%s does not apply: %s", key, reason)
