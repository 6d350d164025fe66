"""`cdnet predict`"""

import argparse
import contextlib
import sys
from typing import IO, Any

from tqdm.contrib import DummyTqdmFile

import cdnet
from cdnet import paths, process, tables
from cdnet.console import log
from cdnet.errors import UserError
from cdnet.inference import table
from cdnet.workflows import predict

OWN_HEADERS = tuple(",".join(each).encode() for each in (table.CLASS_COLUMNS, table.LESION_COLUMNS))


def run(arguments: argparse.Namespace) -> None:
    if arguments.top < 1 or not 0 <= arguments.min_confidence <= 1:
        raise UserError("--top must be 1 or more, and --min-confidence from 0 to 1.")
    process.tune()
    pictures = paths.output_folder(arguments.explain, "--explain") if arguments.explain else None
    predictor = cdnet.load(arguments.model)
    photos = predict.find(arguments.photos)
    if arguments.top > 1 and predictor.model.measures_lesions:
        raise UserError("--top is for classifiers, and this model measures lesions.")
    for caution in predictor.model.cautions():
        log.warning("%s", caution)
    answers = predict.run(predictor, photos, arguments.top, arguments.min_confidence, pictures)
    with _output(arguments.out) as file:
        tables.stream(file, table.columns(predictor.model, arguments.top), map(table.row, answers))


def _output(name: str | None) -> contextlib.AbstractContextManager[IO[str]]:
    if not name:
        sys.stdout.reconfigure(errors="backslashreplace", newline="")  # type: ignore[union-attr]
        # On a terminal, the rows go above the progress bar.
        above_the_bar: Any = DummyTqdmFile(sys.stdout)
        return contextlib.nullcontext(above_the_bar if sys.stdout.isatty() else sys.stdout)
    if (path := paths.as_path(name)).is_dir() or path.suffix.lower() not in ("", ".csv", ".txt"):
        raise UserError(f"--out must name a CSV file, such as answers.csv, and not {name}.")
    if path.is_file():
        with path.open("rb") as file:
            if (start := file.read(64)) and not start.startswith(OWN_HEADERS):
                raise UserError(f"{name} is not a table of predictions. Choose another --out.")
    if not path.exists():
        paths.output_folder(str(path.parent), "--out").mkdir(parents=True, exist_ok=True)
    return path.open("w", encoding=paths.ENCODING, errors="backslashreplace", newline="")
