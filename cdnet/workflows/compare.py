"""Compare runs that exist already."""

import os

from cdnet.runtime import outputs
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError
from cdnet.runtime.paths import PathLike
from cdnet.sweeps import Sweep
from cdnet.workflows import comparison_table, run_folder
from cdnet.workflows.comparison_table import Comparison
from cdnet.workflows.entry import entry_point
from cdnet.workflows.run import open_run
from cdnet.workflows.trials import Trial


@entry_point()
def compare(*runs: PathLike, out: PathLike | None = None) -> Comparison:
    """Returns a sweep's table for finished runs, with each one's difference from the first.

    A difference is paired on the test photos that both runs have. The table is also written into
    the folder `out`, if that is given.
    """
    opened = {run.folder: run for run in map(open_run, runs)}
    if len(opened) < 2:
        raise UserError("A comparison needs two different runs or more.")
    folder = outputs.claim(out, outputs.SWEEP_FILES)
    common = os.path.commonpath([run.folder.parent.path for run in opened.values()])
    trials = []
    for run in opened.values():
        run.task.check_comparable()
        trials.append(Trial.stored(os.path.relpath(run.folder.path, common), run.folder))
    if unfinished := [t.row for t in trials if not run_folder.is_finished(t.folder, t.config)]:
        raise UserError(f"{some(unfinished)} began more epochs and has not finished. Resume it.")
    return comparison_table.make(Sweep({trial.row: {} for trial in trials}), trials, {}, folder)
