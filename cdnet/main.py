"""Parse the command line and dispatch. Nothing heavy is imported before a command runs."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from cdnet import __version__
from cdnet.runtime import (
    EXPORT_FORMATS,
    EXPORT_PRECISIONS,
    MAX_INT8_LOSS,
    MIN_CONFIDENCE,
    PRECISIONS,
)
from cdnet.runtime.errors import Stopped, UserError

OVERRIDE = "--config."
SETTINGS = "Change any setting with --config.KEY=VALUE, e.g. --config.data.path=DIR."
COMMANDS = {
    "train": "Train a model, score it and write a run folder. Run it again to resume.",
    "prepare": "Download and cache what a run needs, ahead of a cluster job.",
    "sweep": "Train and tabulate the rows of an ablation or a grid. Run it again to resume.",
    "compare": "Write a sweep's table for runs that exist already.",
    "audit": "Find copies, leaks, damaged files and wrong labels in a data set.",
    "predict": "Diagnose photos or, with a lesion model, measure their severity.",
    "eval": "Score a model on labelled data.",
    "export": "Write a model as ONNX, or as a web page that works offline.",
    "serve": "Serve a local page for trying photos.",
}


def make_parser() -> argparse.ArgumentParser:
    """Returns the parser of all commands and flags, except the `--config.KEY` overrides."""
    parser = argparse.ArgumentParser(
        prog="cdnet", description="Train crop-disease models. With no command word, cdnet trains."
    )
    parser.add_argument("--version", action="version", version=__version__)
    words = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    commands = {
        name: words.add_parser(name, help=job, description=job, allow_abbrev=False)
        for name, job in COMMANDS.items()
    }

    def add(names: str, flag: str, metavar: str | None, help: str, **options: Any) -> None:
        """Adds a flag to the commands with these names."""
        help += " The default is %(default)s." if options.get("default") else ""
        for name in names.split():
            commands[name].add_argument(flag, metavar=metavar, help=help, **options)

    for names, example in (("train prepare", "custom"), ("sweep", "ablations/modules")):
        meaning = f"A config file, or a shipped config such as {example}. {SETTINGS}"
        add(names, "--config", "CONFIG", meaning, required=True)
    add("train sweep", "--workdir", "DIR", "The folder to write to. The default is runs/CONFIG.")
    add("train", "--coordinator", "HOST:PORT", "Join a job of several hosts at this address.")
    add("train", "--processes", "N", "The number of processes in that job.", type=int)
    add("train", "--process-id", "I", "The index of this process in that job, from 0.", type=int)
    commands["train"].add_argument(
        "--distributed", action="store_true", help="Join the Slurm, TPU or Kubernetes job found."
    )
    add("sweep", "--seeds", "N", "The number of seeds for each row.", type=int, default=3)
    add("sweep", "--part", "I/N", "Train only every Nth run, from the Ith.", default="0/1")
    add("compare", "runs", "RUN", "The run folders. The first is the baseline.", nargs="+")
    add("predict eval export serve", "model", "MODEL", "A run folder, or the model/ inside one.")
    meaning = "A folder of photos, a CSV manifest or tfds:NAME, or several of them."
    add("audit eval", "data", "DATA", meaning, nargs="+")
    meaning = "A table whose columns from and to give classes other names."
    add("audit eval", "--rename", "FILE.csv", meaning, default="")
    add("audit eval", "--class-levels", "N[,N]", "The levels of the class folders.", default="")
    add("audit eval", "--label-column", "NAME", "The table's column of labels.", default="")
    meaning = "Whether a photo can have several labels. By default, the data tells."
    switch = {"nargs": "?", "const": "True", "type": str.capitalize, "choices": ("True", "False")}
    add("audit", "--multi-label", "True|False", meaning, **switch)
    commands["audit"].add_argument(
        "--labels", action="store_true", help="Also rank the labels that are probably wrong."
    )
    for name in ("audit", "compare", "eval", "export"):
        add(name, "--out", "DIR", "The folder to write to.", default=name)
    meaning = "The colours of background, leaf and lesion in the masks."
    add("eval", "--mask-colours", "COLOUR", meaning, nargs=3, default=())
    meaning = "The roles of the masks' regions, such as hoja=leaf roya=rust."
    add("eval", "--regions", "NAME=ROLE", meaning, nargs="+", default=())
    add("predict", "photos", "PHOTOS", "Photos, folders of them, or one CSV manifest.", nargs="+")
    meaning = "Also summarise each value in these columns of the manifest, such as plot."
    add("predict", "--by", "COLUMN[,COLUMN]", meaning, default="")
    commands["predict"].add_argument(
        "--per-leaf", action="store_true", help="For a lesion model, give a row for each leaf."
    )
    meaning = (
        "For a model of lesions alone, where the leaves are: all of the photo, whatever differs "
        "from a plain background, or where a lesion model that knows leaves finds them."
    )
    add("predict", "--leaf-area", "photo|plain|MODEL", meaning)
    meaning = "Measure lesions in tiles, N times enlarged. By default, the leaves' size decides."
    add("predict", "--zoom", "N", meaning, type=float)
    add("predict", "--out", "FILE.csv", "Write the table to this file, and not to the terminal.")
    add("predict", "--explain", "DIR", "Write heat maps or masks to this folder.")
    add("predict", "--top", "N", "Give the N likeliest classes.", type=int, default=1)
    meaning = "An answer with a lower confidence has the status unsure."
    add("predict", "--min-confidence", "P", meaning, type=float, default=MIN_CONFIDENCE)
    meaning = "The precision to compute in; auto suits the device and the model."
    add("predict eval serve", "--precision", None, meaning, choices=PRECISIONS, default="auto")
    meaning = "With web, the folder is also a page that diagnoses photos in the browser."
    add("export", "--format", None, meaning, choices=EXPORT_FORMATS, default="onnx")
    meaning = "With int8, the model is a quarter of the size. That needs its run's photos."
    add("export", "--precision", None, meaning, choices=EXPORT_PRECISIONS, default="float32")
    add("export", "--data", "DATA", "For int8, where the run's data has moved to.", nargs="+")
    meaning = f"The most points that int8 may lose on val. The default is {MAX_INT8_LOSS:g}."
    add("export", "--max-loss", "POINTS", meaning, type=float)
    meaning = "For web, a folder with ONNX Runtime Web's files. By default, npm fetches them."
    add("export", "--runtime", "DIR", meaning)
    add("serve", "--port", "N", "The port to listen on.", type=int, default=8000)
    add("serve", "--host", "ADDRESS", "The address to listen on.", default="127.0.0.1")
    return parser


def parse(words: Sequence[str]) -> argparse.Namespace:
    """Returns the command and its flags, with the `--config.KEY` settings as `overrides`."""
    flags, overrides, rest = [], {}, list(words)
    while rest:
        word = rest.pop(0)
        if word.startswith(OVERRIDE):
            key, equals, value = word.removeprefix(OVERRIDE).partition("=")
            if not equals:
                value = rest.pop(0) if rest and not rest[0].startswith("--") else "True"
            overrides[key] = value
        else:
            flags.append(word)
    if flags and flags[0].startswith("--") and flags[0] not in ("--help", "--version"):
        flags.insert(0, "train")
    parser = make_parser()
    arguments, unknown = parser.parse_known_args(
        flags or ["--help"] * (not overrides), argparse.Namespace(overrides=overrides)
    )
    if unknown:
        hint = f". {SETTINGS}" if "config" in arguments else ""
        parser.error(f"{arguments.command} does not take {' '.join(unknown)}{hint}")
    if overrides and "config" not in arguments:
        parser.error(f"{arguments.command} takes no {OVERRIDE}KEY settings")
    return arguments


def main(words: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code."""
    arguments = parse(sys.argv[1:] if words is None else words)
    from cdnet import commands
    from cdnet.runtime import console, job

    console.silence_libraries()
    try:
        getattr(commands, arguments.command)(arguments)
    except Stopped as stop:
        console.log.warning("%s", stop)
        return stop.exit_code
    except KeyboardInterrupt:
        return job.fail("interrupted", 130)
    except BrokenPipeError:  # The reader of the output has gone, as `head` does.
        sys.stdout = None
        return 141
    except UserError as error:
        return job.fail(str(error), error.exit_code)
    except Exception:
        if job.is_joined():  # The other hosts would wait for this one.
            job.fail(traceback.format_exc(), 1)
        raise
    return 0


if __name__ == "__main__":
    sys.exit(main())
