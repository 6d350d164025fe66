"""Train every row of a sweep with every seed."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from ml_collections import ConfigDict
from upath import UPath

from cdnet import config as configs
from cdnet import recipes, tasks
from cdnet.data.listing import splits_by_source
from cdnet.models.heads.mfa import MODULE_KEYS
from cdnet.models.network import Architecture
from cdnet.runtime import outputs, paths, process, retries
from cdnet.runtime.console import log, some
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike
from cdnet.sweeps import Sweep
from cdnet.workflows import comparison_table, prepare, run_folder, run_recipe, train
from cdnet.workflows.comparison_table import Comparison
from cdnet.workflows.entry import Data, entry_point
from cdnet.workflows.trials import Trial


@entry_point()
@process.tuned()
def sweep(
    config: PathLike | ConfigDict,
    data: Data | None = None,
    workdir: PathLike | None = None,
    *,
    settings: Mapping[str, Any] = {},
    rows: Sweep | Mapping[str, Any] | None = None,
    seeds: int = 3,
    part: str = "0/1",
) -> Comparison:
    """Trains every row of a sweep with every seed, and returns the table. Called again, it resumes.

    The first four arguments are those of `train`. The rows come from the config file's `get_sweep`,
    unless `rows` is given. With `part="I/N"`, only every Nth run is trained, from the Ith.
    """
    match = re.fullmatch(r"(\d+)/(\d+)", part)
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"--part must be I/N, with I from 0 to N - 1, not {part}.")
    if not rows and isinstance(config, ConfigDict):
        raise UserError("This config is no file that could declare a sweep. Give rows.")
    rows = Sweep(rows) if isinstance(rows, Mapping) else rows
    meaning = "a cdnet.sweeps.Sweep, as ablations/modules does"
    rows = rows or configs.declared(config, "get_sweep", Sweep, meaning)
    folder = run_folder.choose(workdir, config)
    trials = plan(config, configs.with_data(settings, data), rows, seeds, folder)
    if not any(paths.exists(trial.folder) for trial in trials):
        outputs.check(folder, outputs.SWEEP_FILES, "--workdir")
        if rows.chooses:
            _check_val(trials)
    failures = _train_each(trials[int(match[1]) :: int(match[2])], [t.folder for t in trials])
    table = comparison_table.make(rows, trials, failures, folder)
    if failures:
        log.info("%s", table)
        raise UserError(
            f"{len(failures)} of the runs failed, for the reasons above. The same command tries "
            "them again."
        )
    return table


def plan(
    config: Any, overrides: Mapping[str, Any], sweep: Sweep, seeds: int, folder: UPath
) -> list[Trial]:
    """Returns the checked runs, seed by seed, so that a sweep cut short has every row."""
    if seeds < 1 or not sweep.rows:
        raise UserError("A sweep needs at least one row, and --seeds of 1 or more.")
    varied = {key for row in sweep.rows.values() for key in configs.flatten(row)}
    if clashes := sorted(set(overrides) & varied):
        raise UserError(f"The sweep's rows set {some(clashes)} themselves. Leave that off.")
    trials = []
    for offset in range(seeds):
        for number, (row, changes) in enumerate(sweep.rows.items(), start=1):
            settings = configs.load(config, {**overrides, **changes})
            tasks.choose(settings).check_comparable()
            settings.seed += offset
            slug = re.sub(r"[^a-z0-9.]+", "-", row.lower())[:60].strip("-.")
            trial = Trial(row, settings, folder / f"{number}-{slug}" / f"seed-{settings.seed}")
            figures = sweep.published.get(settings.data.name, ())[number - 1 : number]
            if figures and _is_same_network(
                settings, configs.load(config, {**sweep.published_for, **changes})
            ):
                trial = dataclasses.replace(trial, published=figures[0])
            trials.append(trial)
    comparison_table.shared_measures({t.row: tasks.choose(t.config).measures for t in trials})
    if sweep.chooses and len({bool(trial.config.data.folds) for trial in trials}) > 1:
        raise UserError("A grid ranks its rows alike, so all or none of them must have data.folds.")
    if "train.choose_recipe" not in {*overrides, *varied} and (
        why := _why_no_recipe(trials, varied)
    ):
        log.info("Recipe: none, since %s", why)
        return plan(config, {**overrides, **run_recipe.SWITCHED_OFF}, sweep, seeds, folder)
    return trials


def _why_no_recipe(trials: Sequence[Trial], varied: set[str]) -> str:
    """Returns why these runs would not all get the same recipe, if they leave that open."""
    if not trials[0].config.train.choose_recipe:
        return ""
    fixing = recipes.family(trials[0].config).fixing
    if decisive := sorted(varied & {*recipes.NETWORK, *recipes.DECIDING, *MODULE_KEYS, *fixing}):
        return f"rows that vary {some(decisive)} could get different ones"
    begun = filter(None, (outputs.run_description(trial.folder) for trial in trials))
    if not all(each["config"]["train"].get("choose_recipe") for each in begun):
        return "the sweep's earlier runs have none"
    return ""


def _is_same_network(*settings: ConfigDict) -> bool:
    """Returns whether the configs have the same head and, if that reads one, the same backbone."""
    networks = map(Architecture.from_config, settings)
    return (
        len({(n.head_name, n.head_options, n.backbone_name if n.strides else "") for n in networks})
        == 1
    )


def _check_val(trials: Sequence[Trial]) -> None:
    """Refuses, before any training, a grid that would have nothing to rank its rows by."""
    lacking = (t.config for t in trials if not (t.config.data.val_fraction or t.config.data.folds))
    if config := next(lacking, None):
        photos = prepare.list_data(config).photos
        if not any({"val", "test"} <= own for own in splits_by_source(photos).values()):
            raise UserError(
                "A grid chooses a row on val photos, and there would be none. Set "
                "--config.data.val_fraction=0.1; or, for an ablation, return a Sweep of the rows."
            )


def _pools_cached_maps(config: ConfigDict) -> bool:
    return config.train.freeze_backbone and Architecture.from_config(config).head_name == "linear"


def _train_each(runs: Sequence[Trial], siblings: Sequence[UPath]) -> dict[str, str]:
    """Trains these runs, in the split of the sweep's others. Returns why each failed run did."""
    failures, rows = {}, {run.row for run in runs}
    # A frozen linear row goes last, so that it can pool the maps that another row has cached.
    runs = sorted(runs, key=lambda run: (run.config.seed, _pools_cached_maps(run.config)))
    for number, run in enumerate(runs, start=1):
        log.info("Run %d of %d: %s", number, len(runs), run)
        try:
            train.train_in(run.folder, run.config, siblings)
        except Exception as error:
            is_explained = isinstance(error, UserError) or retries.is_storage_error(error)
            failures[str(run)] = retries.describe(error) if is_explained else repr(error)
            log.error("It failed: %s", failures[str(run)])
        tried_all = 1 < len(rows) == len({each.row for each in runs[:number]})
        if tried_all and len(failures) == number and len(set(failures.values())) == 1:
            raise UserError(
                f"Every row failed alike, so the sweep ends here.\n{failures[str(run)]}"
            )
        jax.clear_caches()  # Compiled programs would pile up in memory, and are on disk anyway.
    return failures
