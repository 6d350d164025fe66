"""The commands. Each passes its flags to one function of the Python API, and prints the result."""

import sys
from argparse import Namespace
from typing import Any

from tqdm.contrib import DummyTqdmFile

import cdnet
from cdnet.runtime import job, process


def train(flags: Namespace) -> None:
    from cdnet.runtime import accelerator  # These import JAX, which `audit` does without.
    from cdnet.runtime.devices import is_lead

    address = (flags.coordinator, flags.processes, flags.process_id)
    if flags.distributed or any(part is not None for part in address):
        job.join(*address)
    accelerator.require()
    run = cdnet.train(flags.config, workdir=flags.workdir, settings=flags.overrides)
    if is_lead():
        print(run)


def prepare(flags: Namespace) -> None:
    print(cdnet.prepare(flags.config, settings=flags.overrides))


def sweep(flags: Namespace) -> None:
    options = _flags(flags, "workdir", "seeds", "part")
    print(cdnet.sweep(flags.config, settings=flags.overrides, **options))


def compare(flags: Namespace) -> None:
    print(cdnet.compare(*flags.runs, out=flags.out))


def audit(flags: Namespace) -> None:
    options = _flags(flags, "out", "labels", "class_levels", "label_column", "rename")
    multi_label = {"True": True, "False": False}.get(flags.multi_label)
    print(cdnet.audit(flags.data, multi_label=multi_label, **options))


def predict(flags: Namespace) -> None:
    out = flags.out
    if not out:
        sys.stdout.reconfigure(errors="backslashreplace", newline="")  # type: ignore[union-attr]
        out = DummyTqdmFile(sys.stdout) if sys.stdout.isatty() else sys.stdout  # Above the bar.
    options = _flags(flags, "explain", "top", "min_confidence", "precision")
    options |= _flags(flags, "by", "per_leaf", "leaf_area", "zoom")
    with process.stopping_at_sigterm():
        cdnet.predict(flags.model, flags.photos, out, **options)


def eval(flags: Namespace) -> None:
    options = _flags(flags, "class_levels", "label_column", "rename", "precision")
    options |= _flags(flags, "mask_colours", "regions")
    print(cdnet.evaluate(flags.model, flags.data, flags.out, **options))


def export(flags: Namespace) -> None:
    options = _flags(flags, "format", "precision", "data", "max_loss", "runtime")
    print(cdnet.export(flags.model, flags.out, **options))


def serve(flags: Namespace) -> None:
    cdnet.serve(flags.model, flags.host, flags.port, precision=flags.precision)


def _flags(flags: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(flags, name) for name in names}
