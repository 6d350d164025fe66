"""Write results without ever losing a user's file.

For each file that it writes, cdnet leaves an empty receipt in a hidden folder beside it, named by a
hash of the file's name and contents. A file with a receipt is cdnet's own and unchanged, and only
such a file is replaced.
"""

import errno
import hashlib
import itertools
import json
from collections.abc import Collection, Mapping
from typing import Any

from upath import UPath

from cdnet.runtime import paths
from cdnet.runtime.console import log, some
from cdnet.runtime.errors import UserError

RECEIPTS = ".cdnet"
RUN_DESCRIPTION = "config.json"
SCORE_FILES = ("predictions.csv", "report.html", "metrics.json")
SWEEP_FILES = ("results.csv", "classes.csv", "report.html")
AUDIT_FILES = ("audit.json", "audit.html")
CLEANED = "cleaned"  # The start of the name of each manifest that an audit writes.
PROBABILITIES = "probabilities.csv"  # Only some tasks have it, so it is none of `SCORE_FILES`.
FIGURES, TABLES = "figures", "tables"
FOLDER_LIST = f"{RECEIPTS}/files.json"  # The names that `write_folder` last wrote.


def claim(out: Any, names: Collection[str]) -> UPath | None:
    """Returns the folder of `--out`, if any, and refuses one that cannot take these files."""
    if folder := paths.output_folder(out, "--out") if out else None:
        check(folder, names, "--out")
    return folder


def check(folder: UPath, names: Collection[str], flag: str) -> None:
    """Refuses to write these files over a user's files or over another command's results.

    Call it before the work starts. `flag` is the option with which the user chose the folder.
    """
    present = {file.name for file in folder.glob("*")}
    is_run = bool(run_description(folder))  # An unfinished run has yet to write some of its files.
    results = results_among(folder, present.union(names) if is_run else present, whole_runs=False)
    if results.intersection(names) and (results ^ set(names)) - {PROBABILITIES}:
        kind = "a run" if is_run else "a sweep" if results == set(SWEEP_FILES) else "an evaluation"
        raise UserError(
            f"{folder} holds {kind}, whose results would be lost. Choose another {flag}."
        )
    if written_to(folder).intersection(names):
        raise UserError(
            f"{folder} holds part of a report, whose results would be lost. Choose another {flag}."
        )
    if taken := [n for n in names if _exists(folder / n) and not _is_replaceable(folder / n)]:
        raise UserError(
            f"{folder} holds {some(taken)}, which cdnet cannot show to be its own and unchanged, "
            f"and will not replace. Choose another {flag}."
        )


def write(path: UPath, content: str | bytes) -> None:
    """Writes a file atomically. An existing file that is not cdnet's own is renamed first."""
    content = paths.encoded(content)
    new, old = _receipt(path, hashlib.sha256(content).hexdigest()), _receipt_of(path)
    if old and old != new and not _is_replaceable(path):
        _set_aside(path)
    new.parent.mkdir(parents=True, exist_ok=True)
    new.write_bytes(b"")  # The receipt comes first, so that a kill leaves no file without one.
    paths.write_atomically(path, content)
    if old and old != new:
        old.unlink(missing_ok=True)


def write_json(path: UPath, value: Any) -> None:
    write(path, paths.json_text(value))


def write_folder(folder: UPath, files: Mapping[str, str | bytes]) -> None:
    """Writes these files, and deletes those of the last call that are now stale and unchanged."""
    if folder.is_file():
        _set_aside(folder)
    for name in written_to(folder) - files.keys():
        discard(folder / name)
    paths.write_atomically(folder / FOLDER_LIST, paths.json_text(sorted(files)))
    for name, content in files.items():
        write(folder / name, content)


def written_to(folder: UPath) -> set[str]:
    """Returns the names of the files that `write_folder` last wrote to this folder."""
    listed = folder / FOLDER_LIST
    return set(paths.read_json(listed)) if paths.exists(listed) else set()


def discard(path: UPath) -> None:
    """Deletes a file of cdnet's own, and leaves any other where it is."""
    if _is_own(path):
        remove(path)


def remove(path: UPath) -> None:
    """Deletes a file of cdnet's own, and renames any other."""
    if receipt := _receipt_of(path):
        if paths.exists(receipt):
            path.unlink(missing_ok=True)
            receipt.unlink(missing_ok=True)
        else:
            _set_aside(path)


def run_description(folder: UPath) -> dict[str, Any] | None:
    """Returns what a run wrote to this folder's `config.json`, or None if it holds no run."""
    try:
        stored = json.loads((folder / RUN_DESCRIPTION).read_bytes())
        return stored if "cdnet" in stored["versions"] else None
    except (
        FileNotFoundError,
        IsADirectoryError,
        NotADirectoryError,
        ValueError,
        KeyError,
        TypeError,
    ):
        return None


def fold_folders(folder: UPath) -> list[UPath]:
    """Returns the run folder of each fold, if this folder holds a cross-validation."""
    return [folder / name for name in (run_description(folder) or {}).get("folds", ())]


def check_has_one_model(folder: UPath) -> None:
    """Refuses the folder of a cross-validation, where a model is expected."""
    if folds := fold_folders(folder):
        raise UserError(
            f"{folder} holds a cross-validation, which has a model for each fold. Give one of "
            f"them, such as {folds[0]}; or, for a model to use, train without data.folds."
        )


def results_among(folder: UPath, names: Collection[str], whole_runs: bool) -> set[str]:
    """Returns which of the names in this folder belong to a run, an evaluation or a sweep.

    With `whole_runs`, everything counts as part of a run that was begun in an empty folder.
    """
    written = set(SCORE_FILES)
    if RUN_DESCRIPTION in names and (run := run_description(folder)):
        if whole_runs and run.get("has_own_folder"):
            return set(names)
        written |= {RUN_DESCRIPTION, "history.csv", "split.csv", "start_from.csv", PROBABILITIES}
        written |= set(run.get("folds", ()))
        return (written | {"model", "checkpoints", "profile"}).intersection(names)
    for each in (written | {PROBABILITIES}, written, set(SWEEP_FILES)):
        if each.issubset(names):
            return each
    return set()


def audit_among(folder: UPath, names: Collection[str]) -> set[str]:
    """Returns which of the names in this folder are an audit's files, as it wrote them."""
    if RECEIPTS not in names:
        return set()
    written = [name for name in names if name in AUDIT_FILES or name.startswith(CLEANED)]
    return {name for name in written if _is_own(folder / name)}


def _exists(file: UPath) -> bool:
    """Returns whether a file exists. One whose name is too long for the disk does not."""
    try:
        return paths.exists(file)
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        return False


def _is_own(file: UPath) -> bool:
    """Returns whether cdnet wrote this file, and it is unchanged."""
    receipt = file.is_file() and _receipt_of(file)
    return bool(receipt and paths.exists(receipt))


def _is_replaceable(file: UPath) -> bool:
    return _is_own(file) or (file.is_file() and file.stat().st_size == 0)


def _set_aside(path: UPath) -> None:
    """Renames a file to `kept-N-<name>`, and warns the user."""
    names = (path.with_name(f"kept-{number}-{path.name}") for number in itertools.count(1))
    kept = next(name for name in names if not paths.exists(name))
    path.fs.mv(path.path, kept.path)
    log.warning("cdnet cannot show that %s is its own and unchanged, so it is now %s.", path, kept)


def _receipt_of(path: UPath) -> UPath | None:
    """Returns the receipt that the file would have as it is now, or None if there is no file."""
    try:
        with path.open("rb") as file:
            return _receipt(path, paths.sha256(file))
    except FileNotFoundError:
        return None


def _receipt(path: UPath, digest: str) -> UPath:
    name = hashlib.sha256(paths.encoded(f"{digest} {path.name}")).hexdigest()[:32]
    return path.parent / RECEIPTS / name
