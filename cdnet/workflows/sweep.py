"""Train every row of a sweep with every seed."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from ml_collections import ConfigDict
from upath import UPath

from cdnet import config
from cdnet.console import log, some
from cdnet.errors import Stopped, UserError
from cdnet.models.settings import checked_architecture
from cdnet.sweeps import Sweep
from cdnet.workflows import train


@dataclasses.dataclass(frozen=True)
class Run:
    row: str
    config: ConfigDict
    folder: UPath

    def __str__(self) -> str:
        return f"{self.row}, seed {self.config.seed}"


def plan(
    name: str, overrides: Mapping[str, Any], sweep: Sweep, seeds: int, folder: UPath
) -> list[Run]:
    """Seed by seed, so that a sweep cut short has whole tables. All configs are checked first."""
    if seeds < 1 or not sweep.rows:
        raise UserError("A sweep needs at least one row, and --seeds of 1 or more.")
    if clashes := sorted(set(overrides) & {key for row in sweep.rows.values() for key in row}):
        raise UserError(f"The sweep's rows set {some(clashes)} themselves. Leave that off.")
    runs = []
    for offset in range(seeds):
        for number, (row, changes) in enumerate(sweep.rows.items(), start=1):
            settings = config.load(name, {**overrides, **changes})
            if checked_architecture(settings).outline.per_pixel:
                raise UserError("A sweep compares classifiers. Train lesion models one by one.")
            settings.seed += offset
            slug = re.sub(r"[^a-z0-9.]+", "-", row.lower())[:60].strip("-.")
            runs.append(Run(row, settings, folder / f"{number}-{slug}" / f"seed-{settings.seed}"))
    return runs


def run_each(runs: Sequence[Run]) -> dict[str, str]:
    """Returns the reason for each run that failed."""
    failures, rows = {}, {run.row for run in runs}
    for number, run in enumerate(runs, start=1):
        log.info("Run %d of %d: %s", number, len(runs), run)
        try:
            train.run(run.config, run.folder)
        except Stopped:
            raise
        except Exception as error:
            failures[str(run)] = (
                str(error) if isinstance(error, UserError | OSError) else repr(error)
            )
            log.error("It failed: %s", failures[str(run)])
        tried_all = 1 < len(rows) == len({each.row for each in runs[:number]})
        if tried_all and len(failures) == number and len(set(failures.values())) == 1:
            raise UserError(
                f"Every row failed alike, so the sweep ends here.\n{failures[str(run)]}"
            )
        jax.clear_caches()  # Programs would pile up in memory; the disk has them.
    return failures
