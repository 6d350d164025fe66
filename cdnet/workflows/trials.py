"""The runs of a sweep or a comparison, and what each has left in its folder."""

import collections
import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict
from upath import UPath

from cdnet import config as configs
from cdnet.evaluation import comparison
from cdnet.runtime import paths, tables
from cdnet.runtime.errors import UserError
from cdnet.tasks.base import PhotoScore, Task
from cdnet.training.history import Row
from cdnet.workflows import initial_weights, run_folder, run_split


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run, and the row of the table that it belongs to."""

    row: str
    config: ConfigDict
    folder: UPath
    published: tuple[float | None, float | None] = (None, None)  # The paper's accuracy and F1.

    @classmethod
    def stored(cls, row: str, folder: UPath) -> "Trial":
        """Returns the trial of a run that exists, with the settings that it has stored."""
        return cls(row, configs.of_run(folder), folder)

    def __str__(self) -> str:
        return f"{self.row}, seed {self.config.seed}"

    @property
    def is_pretrained(self) -> bool:
        """Whether it starts from a backbone's trained weights, or from an earlier model's."""
        return bool(self.config.model.start_from) or initial_weights.is_pretrained(self.config)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The results of a finished trial."""

    trial: Trial
    task: Task
    metrics: dict[str, Any]
    scores: dict[str, PhotoScore]  # By the names of the test photos, which are sorted.
    digests: dict[str, str]  # By the photos' names. Runs of format 1 have none.
    histories: list[list[Row]]  # There is one for each fold, or else only one.
    fingerprint: str
    parameters: int

    @classmethod
    def read(cls, trial: Trial) -> "Outcome | None":
        """Returns None unless the folder holds the finished run of exactly this config."""
        folder = trial.folder
        try:
            stored = run_folder.check_settings(folder, trial.config)
        except UserError:
            return None
        trial = dataclasses.replace(
            trial, config=run_folder.with_stored_settings(trial.config, stored)
        )
        if not (stored and run_folder.is_finished(folder, trial.config)):
            return None
        task, trained = run_folder.load_task(folder), run_folder.trained_in(folder)
        predictions = sorted(tables.read(folder / "predictions.csv"), key=lambda row: row["image"])
        return cls(
            trial,
            task,
            paths.read_json(folder / "metrics.json"),
            {row["image"]: score for row in predictions if (score := task.photo_score(row))},
            run_split.digests(folder),
            [run_folder.read_history(each) for each in trained],
            stored["data"]["fingerprint"],
            paths.read_json(trained[0] / "model" / "model.json")["parameters"],
        )

    @property
    def seconds(self) -> float:
        """The time that its training steps took."""
        total = 0.0
        for history in self.histories:
            steps = np.diff([0, *(row["step"] for row in history)])
            photos = steps * self.trial.config.train.batch_size
            total += float((photos / [row["photos_per_second"] for row in history]).sum())
        return total

    @property
    def val_loss(self) -> float:
        """The loss on val of the weights that were kept. Folds are not ranked by it."""
        if "val" not in self.metrics:
            return 0
        step = self.metrics["val"]["step"]
        return next(row["val_loss"] for row in self.histories[0] if row["step"] == step)

    def effective_count(self, split: str) -> float:
        """Returns the number of independent photos on which the task's main measure rests."""
        return self.task.effective_count(self.metrics[split])


class Pairing(NamedTuple):
    """The scores of two rows' runs on the test photos that both have."""

    ours: comparison.Outcomes
    theirs: comparison.Outcomes
    effective_count: float
    relabelled: int  # The number of photos left out because the rows differ on their truth.


def mean_score(runs: Sequence[Outcome], split: str) -> tuple[float, float, float] | None:
    """Returns the mean over seeds of the task's main measure and its interval, if it is defined."""
    means = [run.metrics[split][run.task.measures[0].key] for run in runs]
    if None in means:
        return None
    count = runs[0].effective_count(split)
    # Only test photos' scores are stored. So val gets a dispersion of 1, which is the largest.
    if split == "test" and runs[0].scores:
        count /= statistics.fmean(
            comparison.dispersion(np.array([[each.score for each in run.scores.values()]]))
            for run in runs
        )
    return comparison.mean_score(means, count)


def pair(ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> Pairing | None:
    """Matches test photos by their files' bytes, or returns None if a run has no record of them.

    Runs with the same fingerprint need no record, since they have the same photos in one order.
    """
    runs = [*ours, *theirs]
    if all(run.scores.keys() <= run.digests.keys() for run in runs):
        keyed = [_keyed(run, [run.digests[name] for name in run.scores]) for run in runs]
    elif len({run.fingerprint for run in runs}) == 1:
        keyed = [_keyed(run, list(map(str, range(len(run.scores))))) for run in runs]
    else:
        return None
    common = [key for key in keyed[0] if all(key in each for each in keyed)]
    shared = set.intersection(*({key[0] for key in each} for each in keyed))
    scores = np.array([[each[key] for key in common] for each in keyed])
    share = min(run.effective_count("test") / max(len(run.scores), 1) for run in runs)
    relabelled = len(shared - {key[0] for key in common})
    return Pairing(scores[: len(ours)], scores[len(ours) :], share * len(common), relabelled)


def _keyed(run: Outcome, identities: Sequence[str]) -> dict[tuple[str, str, int], float]:
    """Returns a run's scores by each photo's identity, truth and number among identical files."""
    seen, keyed = collections.Counter[tuple[str, str]](), {}
    for identity, (truth, score) in zip(identities, run.scores.values(), strict=True):
        seen[identity, truth] += 1
        keyed[identity, truth, seen[identity, truth]] = score
    return keyed
