"""Read a finished run's data again, in the run's split."""

import dataclasses

from upath import UPath

from cdnet import config as configs
from cdnet.data.dataset import Dataset
from cdnet.runtime import outputs, paths
from cdnet.runtime.console import log
from cdnet.runtime.errors import UserError
from cdnet.workflows import prepare, run_folder, run_split
from cdnet.workflows.entry import Data


def load(run: UPath | None, place: Data | None) -> Dataset:
    """Returns those of the run's photos that are still in its data, or in the data at `place`."""
    if not run:
        raise UserError(
            "int8 is calibrated and checked on the photos of a run. Give the run's folder."
        )
    stored = paths.read_json(run / outputs.RUN_DESCRIPTION)
    config = configs.load(configs.of_run(run), configs.with_data({}, place))
    config = run_folder.with_stored_settings(config, run_folder.check_settings(run, config))
    try:
        _, data = prepare.load_data(config, stored["data"]["skipped"])
    except UserError as error:
        raise UserError(f"{error}\nIf the data of {run} has moved, give it with --data.") from error
    if restored := run_split.restore(data, config, [run]):
        return restored
    splits = run_split.known_splits(run, data)
    photos = [dataclasses.replace(p, split=splits[p.name]) for p in data.photos if p.name in splits]
    if not any(photo.split == "train" for photo in photos):
        raise UserError(
            f"This data has none of the training photos of {run}. Give them with --data."
        )
    log.warning(
        "The data has changed. Only the %s photos that the run had are used.", f"{len(photos):,}"
    )
    return data.with_photos(photos)
