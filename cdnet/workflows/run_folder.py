"""Claim a run folder, and refuse any use of it that would lose or mix work."""

import contextlib
import importlib.metadata
import itertools
import platform
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax
from ml_collections import ConfigDict
from upath import UPath

from cdnet import __version__, model_folder, tasks
from cdnet.config import all_keys, flatten, load
from cdnet.data import splits
from cdnet.data.dataset import Dataset
from cdnet.model_folder import FORMAT_1_OPTIONS
from cdnet.models import heads
from cdnet.models.heads.mfa import MODULE_KEYS
from cdnet.models.network import Architecture
from cdnet.models.numerics import NORM_GROUP, Numerics
from cdnet.runtime import all_hosts, outputs, paths, tables
from cdnet.runtime.bucket_lock import BucketLock, Taken
from cdnet.runtime.console import log, some
from cdnet.runtime.devices import check_hosts_agree, is_lead
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike
from cdnet.runtime.shared_folders import is_shared
from cdnet.tasks.base import Task
from cdnet.training.checkpoint_files import saved_steps
from cdnet.training.history import EVENTS, Row
from cdnet.workflows import initial_weights, run_recipe, run_split

RESULTS = ("model", *outputs.SCORE_FILES)
WRITTEN = (
    *RESULTS,
    "config.json",
    "history.csv",
    outputs.PROBABILITIES,
    "checkpoints",
    EVENTS,
    run_split.SPLIT,
    run_split.INHERITED,
)
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy", "pillow")
ELSEWHERE = "To start a new run, choose another --workdir."


def choose(workdir: PathLike | None, config: PathLike | ConfigDict) -> UPath:
    """Returns the work folder, which by default is named after the config."""
    if not workdir and isinstance(config, ConfigDict):
        raise UserError("This config has no name for a work folder to take. Give workdir.")
    return paths.output_folder(workdir or f"runs/{Path(str(config)).stem}", "--workdir")


def next_free(folder: UPath) -> UPath:
    """Returns the first of `NAME-2`, `NAME-3` and so on, beside this folder, that is empty."""
    beside = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
    return next(each for each in beside if not each.is_file() and _is_empty(each))


def numbered_beside(folder: UPath) -> list[UPath]:
    """Returns the folders that have such names, in the order of their numbers."""
    pattern = re.escape(folder.name) + r"-[1-9]\d*"
    found = [each for each in folder.parent.iterdir() if re.fullmatch(pattern, each.name)]
    return sorted(found, key=lambda each: (len(each.name), each.name))


def _is_empty(folder: UPath) -> bool:
    return all(file.name.startswith(".") for file in folder.glob("*"))


def check_shared(folder: UPath) -> None:
    """Refuses a work folder that is not one and the same on all hosts."""
    if not is_shared(folder):
        raise UserError(
            f"The hosts do not share the work folder {folder}, or not all can write to it. Give "
            "all the same --workdir, on a shared disk or in a gs:// bucket."
        )


@contextlib.contextmanager
def locked(folder: UPath) -> Iterator[Callable[[], None]]:
    """Holds the folder's lock, which is freed even if the run dies.

    A lock in a bucket can be lost, so this gives a function that raises an error if it has been.
    """
    if not (paths.is_local(folder) or folder.protocol in paths.BUCKET_PROTOCOLS):
        raise UserError(f"{folder} is neither on a disk nor on gs://. Choose another --workdir.")
    with contextlib.ExitStack() as stack:
        bucket_lock = None
        try:
            if is_lead() and paths.is_local(folder):
                stack.enter_context(filelock.FileLock((folder / ".lock").path, timeout=0))
            elif is_lead():
                bucket_lock = stack.enter_context(BucketLock(folder / ".lock"))
        except (filelock.Timeout, Taken):
            raise UserError(
                f"Another run is writing {folder}. Let it end, or choose another --workdir."
            ) from None
        all_hosts.group().wait()  # Until now, an earlier run may have been writing.
        yield bucket_lock.check if bucket_lock else lambda: None


def check_settings(folder: UPath, config: ConfigDict) -> dict[str, Any] | None:
    """Returns the description of the run to resume, if there is one, and refuses other settings."""
    if not (stored := outputs.run_description(folder)):
        if taken := [file.name for pattern in WRITTEN for file in folder.glob(pattern)]:
            raise UserError(
                f"{folder} holds {some(taken)}, and no cdnet run. Choose another --workdir."
            )
        return None
    if not any(map(_has_saved_work, [folder, *outputs.fold_folders(folder)])):
        return None
    # Format 1 had one class a photo, whatever its labels looked like.
    stored["config"]["data"].setdefault("multi_label", False)
    config = _with_split_from(run_recipe.resume(config, stored), stored)
    keys, before = all_keys(), _comparable(stored["config"])
    changes = [
        f"  {name}: {before[name]!r} there, {value!r} here"
        for name, value in _comparable(config).items()
        if not keys[name].may_change and value not in (None, before[name])
    ]
    if config.train.precision not in ("auto", began := numerics(config, stored).precision):
        changes.append(f"  train.precision: {began!r} there, {config.train.precision!r} here")
    if changes:
        raise UserError(
            "\n".join([f"{folder} holds a run with other settings:", *changes, ELSEWHERE])
        )
    return stored


def _has_saved_work(folder: UPath) -> bool:
    has_results = any(paths.exists(folder / name) for name in RESULTS)
    return has_results or bool(saved_steps(folder / "checkpoints"))


def with_stored_settings(config: ConfigDict, stored: dict[str, Any] | None) -> ConfigDict:
    """Returns the config with the stored run's values for the settings that it leaves open."""
    if not stored:
        return config
    config = _with_split_from(run_recipe.resume(config, stored), stored)
    before, keys = flatten(stored["config"]), tasks.choose(config).keys
    settled = {name: before.get(name) for name in keys if config[name] is None}
    return load(config, settled) if any(v is not None for v in settled.values()) else config


def _with_split_from(config: ConfigDict, stored: dict[str, Any]) -> ConfigDict:
    """Returns the config with the stored run's `data.split_from`, unless it has its own."""
    earlier = not config.data.split_from and stored["config"]["data"].get("split_from")
    return load(config, {"data.split_from": earlier}) if earlier else config


def _comparable(config: Any) -> dict[str, Any]:
    """Returns a value for every key, with one spelling for the linear head."""
    settings = {name: key.default for name, key in all_keys().items()} | flatten(config)
    if heads.named_in(config["model"])[0] == "linear":
        settings |= {"model.head": "linear"} | dict.fromkeys(MODULE_KEYS, False)
    return settings


def begin(
    folder: UPath,
    config: ConfigDict,
    data: Dataset,
    steps_per_epoch: Mapping[UPath, int],
    stored: dict[str, Any] | None,
) -> bool:
    """Writes `config.json` and the split, or returns False if the run is finished already.

    `steps_per_epoch` is given for each folder that a model is trained in: this one, or its folds'.
    """
    policy = numerics(config, stored)
    description: dict[str, Any] = _describe(config, data) | {
        "head_options": head_options(config, stored),
        "precision": policy.precision,
        "norm_group": policy.norm_group,
        "weights": stored.get("weights") if stored else initial_weights.describe(config),
        "has_own_folder": _has_own_folder(folder),
    }
    if config.data.folds:
        description["folds"] = splits.fold_names(config.data.folds)
    check_hosts_agree("the data", description["data"]["fingerprint"])
    check_hosts_agree("the precision that train.precision gives", policy.precision)
    check_hosts_agree("the pretrained weights", (description["weights"] or {}).get("sha256"))
    finished = False
    if stored:
        _check_data(folder, stored["data"], description["data"])
        finished = is_finished(folder, config)
        if not finished:
            for each, steps in steps_per_epoch.items():
                if _has_saved_work(each) and not is_finished(each, config):
                    _check_can_go_on(each, config.train, steps)
            _warn_of_new_parts(stored["config"]["train"]["accumulate"], config.train.accumulate)
    check_hosts_agree("whether the run is finished", finished)
    if is_lead() and not finished:
        if config.data.folds:  # The pooled figures are about to be out of date.
            outputs.remove(folder / "metrics.json")
        outputs.write_json(folder / "config.json", description)
        run_split.write(folder, data)
    return not finished


def head_options(config: ConfigDict, stored: dict[str, Any] | None) -> dict[str, Any]:
    """Returns the head's fields with which a resumed run keeps computing what it began with."""
    if not stored:
        return {}
    return stored.get("head_options", FORMAT_1_OPTIONS.get(heads.named_in(config.model)[0], {}))


def numerics(config: ConfigDict, stored: dict[str, Any] | None) -> Numerics:
    """Returns the run's policy. A resumed run keeps its precision and its batch-norm groups."""
    architecture = Architecture.from_config(config)
    if not stored:
        return architecture.numerics(config.train.precision, NORM_GROUP)
    # Format 1 normalised over the whole batch. On a CPU, only DINOv2's features were bfloat16.
    has_features = config.train.freeze_backbone and config.model.backbone.startswith("dinov2")
    on_a_cpu = "auto" if has_features else "float32"
    before = on_a_cpu if stored["devices"]["kind"] == "cpu" else "bfloat16"
    return architecture.numerics(stored.get("precision", before), stored.get("norm_group", 0))


def _has_own_folder(folder: UPath) -> bool:
    """Returns whether the folder was empty when a run first used it."""
    if earlier := outputs.run_description(folder):
        return earlier.get("has_own_folder", False)
    return _is_empty(folder)


def _warn_of_new_parts(before: int, now: int) -> None:
    if before != now:
        log.warning(
            "train.accumulate goes from %d to %d. Batch norm and dropout work on each part, so the "
            "result will differ a little from that of an unbroken run.",
            before,
            now,
        )


def is_finished(folder: UPath, config: ConfigDict) -> bool:
    """Returns whether the folder has all results for this config's epochs and grades."""
    if not all(paths.exists(folder / name) for name in outputs.SCORE_FILES):
        return False
    folds = outputs.fold_folders(folder)
    if not (
        all(is_finished(fold, config) for fold in folds) if folds else _has_model(folder, config)
    ):
        return False
    return paths.read_json(folder / "metrics.json")["test"]["epochs"] == config.train.epochs


def _has_model(folder: UPath, config: ConfigDict) -> bool:
    """Returns whether the folder has a model with this config's grades."""
    if not paths.exists(folder / "model" / "model.json"):
        return False
    return (task := model_folder.load_task(folder)).with_settings(config) == task


def trained_in(folder: UPath) -> list[UPath]:
    """Returns the folders in which a run's models are: those of its folds, or else its own."""
    return outputs.fold_folders(folder) or [folder]


def load_task(folder: UPath) -> Task:
    """Returns the task of a finished run. That of a cross-validation is made from its folds'."""
    first, *others = map(model_folder.load_task, trained_in(folder))
    return first.combined_with(others) if others else first


def read_history(folder: UPath) -> list[Row]:
    """Returns the rows of a run's `history.csv`, without their empty cells."""
    rows = tables.read(folder / "history.csv")
    return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]


def _check_data(folder: UPath, before: dict[str, Any], now: dict[str, Any]) -> None:
    if before["fingerprint"] == now["fingerprint"]:
        return
    if before.get("source_fingerprint") == now["source_fingerprint"]:
        raise UserError(
            f"The data is unchanged, but {folder / run_split.SPLIT} no longer holds the run's "
            f"split. Put that file back to go on. {ELSEWHERE}"
        )
    changes = [
        f"  {split}, '{label}': {there} photos there, {here} here"
        for split in sorted({*before["counts"], *now["counts"]})
        for label in sorted({*before["counts"].get(split, {}), *now["counts"].get(split, {})})
        if (there := before["counts"].get(split, {}).get(label, 0))
        != (here := now["counts"].get(split, {}).get(label, 0))
    ] or ["  the counts agree, but photos were changed, renamed, regrouped or swapped"]
    if lost := [name for name in now["skipped"] if name not in before["skipped"]]:
        changes.insert(0, f"  {some(lost, 3)} can no longer be read: put that back to go on")
    advice = ELSEWHERE
    if run_split.digests(folder):
        flags = [f"--workdir={next_free(folder)}", f"--config.data.split_from={folder}"]
        advice = "To start a new run in which its photos keep their splits, run the same command "
        advice += f"with\n  {shlex.join(flags)}"
    raise UserError("\n".join([f"{folder} holds a run on other data:", *changes[:10], advice]))


def _check_can_go_on(folder: UPath, train: ConfigDict, steps_per_epoch: int) -> None:
    epochs_before = paths.read_json(folder / outputs.RUN_DESCRIPTION)["config"]["train"]["epochs"]
    done = max(saved_steps(folder / "checkpoints"), default=0) / steps_per_epoch
    anew = (
        f"start a new run from its model: --config.model.start_from={folder} --workdir=NEW_FOLDER"
    )
    if not done:
        raise UserError(f"{folder} has results but no checkpoint to go on from. You can {anew}")
    if (
        train.epochs != epochs_before
        and train.schedule != "constant"
        and done > train.warmup_epochs
    ):
        raise UserError(
            f"The learning rate in {folder} has decayed on a plan of {epochs_before} epochs, so "
            f"train.epochs cannot change. Once it has finished, you can {anew}"
        )
    if train.epochs < done:
        raise UserError(
            f"{folder} has {done:.3g} epochs already, more than train.epochs. {ELSEWHERE}"
        )


def _describe(config: ConfigDict, data: Dataset) -> dict[str, Any]:
    return {
        "config": config.to_dict(),
        "versions": {
            "cdnet": __version__,
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in LIBRARIES},
        },
        "devices": {
            "kind": jax.devices()[0].device_kind,
            "count": jax.device_count(),
            "hosts": jax.process_count(),
        },
        "data": {
            "fingerprint": data.fingerprint(),
            "source_fingerprint": data.source_fingerprint,
            "reading": data.findings.reading,
            "note": data.note,
            "counts": data.findings.counts,
            "skipped": data.findings.unreadable,
        },
    }
