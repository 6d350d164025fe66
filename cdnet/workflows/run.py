"""A finished run, as the Python API returns it."""

import dataclasses
import functools
from typing import Any

from upath import UPath

from cdnet.report import notebook
from cdnet.runtime import outputs, paths
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike
from cdnet.tasks.base import Task
from cdnet.workflows import pooling, predictor, run_folder, scoring
from cdnet.workflows.entry import entry_point


@dataclasses.dataclass(frozen=True, repr=False)
class Run(notebook.Reported):
    """A finished run."""

    folder: UPath
    metrics: dict[str, Any]  # The contents of `metrics.json`.
    task: Task

    @functools.cached_property
    def model(self) -> predictor.Predictor:
        """The trained model, which is read from the run's folder when it is first used."""
        return predictor.load(self.folder)

    @functools.cached_property
    def folds(self) -> list["Run"]:
        """The run of each fold, if this is a cross-validation. Then they have the models."""
        return list(map(open_run, outputs.fold_folders(self.folder)))

    def __fspath__(self) -> str:
        """Lets a run stand wherever the path of a run or of a model is expected."""
        return str(self.folder)


@entry_point()
def open_run(folder: PathLike) -> Run:
    """Returns the finished run in a folder."""
    path = paths.as_path(folder)
    if not (
        outputs.run_description(path) and all(paths.exists(path / n) for n in outputs.SCORE_FILES)
    ):
        raise UserError(
            f"{path} holds no finished run. Give a run's folder; to finish a run, train it again."
        )
    metrics, task = paths.read_json(path / "metrics.json"), run_folder.load_task(path)
    page = (file := path / "report.html").read_text(paths.ENCODING, "replace")
    lines = list(scoring.summary(task, metrics["test"]))
    if "folds" in metrics:
        lines.insert(1, pooling.summary(task, metrics))
    return Run(lines, page, file, path, metrics, task)
