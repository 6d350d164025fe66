"""Train again on changed data: beside the earlier run, on its split, and with a comparison."""

import contextlib
import dataclasses
from collections.abc import Iterator

from ml_collections import ConfigDict
from upath import UPath

from cdnet import config as configs
from cdnet import recipes, tasks
from cdnet.data.dataset import Dataset
from cdnet.evaluation import comparison
from cdnet.runtime import all_hosts, outputs, paths
from cdnet.runtime.console import log
from cdnet.runtime.errors import UserError
from cdnet.workflows import prepare, run_folder, run_split, trials
from cdnet.workflows.run import Run
from cdnet.workflows.trials import Outcome, Trial


def choose(first: UPath, config: ConfigDict) -> tuple[UPath, ConfigDict, prepare.Loaded | None]:
    """Returns where to train for a default work folder, the config, and the data if it was read.

    Once the run in `first` has finished, other data goes to a numbered folder beside it.
    """
    hosts = all_hosts.group()
    if not hosts.from_lead(lambda: bool(outputs.run_description(first)) and _has_results(first)):
        return first, config, None
    # These two may have to be given with changed data. Any other difference is refused.
    stored = paths.read_json(first / outputs.RUN_DESCRIPTION)["config"]["data"]
    as_before = {"data.split_from": "", "data.multi_label": stored.get("multi_label", False)}
    reads_labels = "data.multi_label" in tasks.choose(config).keys
    as_before |= {} if reads_labels else {"data.multi_label": None}
    run_folder.check_settings(first, configs.load(config, as_before))
    if config.data.multi_label is None:
        config = configs.load(config, {"data.multi_label": as_before["data.multi_label"]})
    _, data = loaded = prepare.load_data(config, hosts=hosts)
    name, earlier = hosts.from_lead(lambda: _place(first, config, data))
    if earlier:
        config = configs.load(config, {"data.split_from": earlier})
    return first.with_name(name), config, loaded


def _place(first: UPath, config: ConfigDict, data: Dataset) -> tuple[str, str]:
    """Returns the name of the folder for this data, and the run to take its split from, if any."""
    runs = {first: True} | _with_same_settings(run_folder.numbered_beside(first), config)
    folder = next((run for run in runs if _has_data(run, data)), None)
    if not folder and runs[last := list(runs)[-1]] and not _has_results(last):
        folder = last  # It resumes without the photos that it skipped, or says what has changed.
    if folder and runs[folder]:
        return folder.name, ""
    folder = folder or run_folder.next_free(first)
    log.info("The data is not that of %s, so this is a new run, in %s", first, folder)
    if config.data.split_from:
        return folder.name, ""
    digests = {data.cache.digest(photo.name) for photo in data.photos}
    finished = filter(_has_results, reversed(runs))
    known = {run: len(digests.intersection(run_split.digests(run).values())) for run in finished}
    for run, count in known.items():  # The newest is taken, unless another knew far more photos.
        if 2 * count > max(known.values()):
            return folder.name, str(run)
    log.warning(
        "No earlier run has a record of these photos, so the split is drawn anew, and the scores "
        "cannot be compared."
    )
    return folder.name, ""


def _with_same_settings(folders: list[UPath], config: ConfigDict) -> dict[UPath, bool]:
    """Returns the runs that this config could go on with, and whether each has saved any work."""
    runs = {}
    for folder in filter(outputs.run_description, folders):
        with contextlib.suppress(UserError):
            runs[folder] = bool(run_folder.check_settings(folder, config))
    return runs


def _has_data(run: UPath, data: Dataset) -> bool:
    described = paths.read_json(run / outputs.RUN_DESCRIPTION)
    if source := described["data"].get("source_fingerprint"):
        return source == data.source_fingerprint
    # A run of format 1 knows its data only together with the split.
    return bool(run_split.restore(data, configs.of_run(run), [run]))


def _has_results(folder: UPath) -> bool:
    return all(paths.exists(folder / name) for name in outputs.SCORE_FILES)


def with_comparison(run: Run) -> Run:
    """Returns the run with lines that compare it with the run of its `data.split_from`, if any."""
    stored = paths.read_json(run.folder / outputs.RUN_DESCRIPTION)["config"]["data"]
    source = stored.get("split_from")
    if not (source and run.task.measures and _has_results(folder := paths.as_path(source))):
        return run
    now, before = (Outcome.read(Trial.stored(str(each), each)) for each in (run.folder, folder))
    if not (now and before and now.task.measures == before.task.measures):
        return run
    return dataclasses.replace(run, lines=[*run.lines, *_difference(now, before)])


def _difference(now: Outcome, before: Outcome) -> Iterator[str]:
    if not (pairing := trials.pair([now], [before])):
        return
    if count := pairing.ours.shape[1]:
        estimate = comparison.difference(pairing.ours, pairing.theirs, pairing.effective_count)
        gain, low, high = (f"{100 * share:+.1f}" for share in estimate)
        yield (
            f"{now.task.measures[0].title} against {before.trial.folder}, on the same {count:,} "
            f"test photos: {gain} points (95% interval {low} to {high})"
        )
    else:
        yield f"No test photo can be paired with {before.trial.folder}, so there is no difference"
    if changed := [k for k in recipes.NETWORK if now.trial.config[k] != before.trial.config[k]]:
        yield f"The two runs also differ in {', '.join(changed)}"
    if pairing.relabelled:
        yield (
            f"Test photos whose label or mask was changed: {pairing.relabelled:,}. They are not "
            "paired, and the two runs' own test figures cannot be compared"
        )
