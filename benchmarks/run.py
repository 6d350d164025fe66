"""Time cdnet and its PyTorch peer in turn, and print how their speeds compare."""

import argparse
import csv
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import photos

from cdnet import config
from cdnet.models import backbones

HERE = Path(__file__).parent
# These are the `families` case's backbones, unless others are given.
ONE_OF_EACH = (
    "timm/resnet18",
    "seresnet50",
    "densenet121",
    "timm/efficientnet_b0",
    "timm/mobilenetv4_conv_small",
    "timm/convnext_atto",
    "timm/vit_tiny_patch16_224",
)
SIDES = ("cdnet", "peer", "peer, float32", "ONNX Runtime")
OWN_CONFIGS = {"step-attention": "plantvillage", "step-lesions": "lesions"}
# These are cdnet's glibc settings. The peers run with them too.
ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=100000000000"
    ":glibc.malloc.mxfast=0"
}
# This switches the MFA modules off, which leaves a backbone with a linear classifier.
PLAIN = dict.fromkeys(("model.p_fsa", "model.b_fsa", "model.ssr"), False)
# This fine-tunes the plain DenseNet121 as a timm user would.
FINE_TUNE = PLAIN | {
    "model.pretrained": True,
    "augment.crop": 0.35,
    "augment.zoom": 0,
    "augment.rotation": 0,
    "train.epochs": 6,
    "train.optimizer": "adamw",
    "train.learning_rate": 7e-4,
    "train.momentum": 0.9,
    "train.weight_decay": 0.05,
    "train.schedule": "cosine",
    "train.warmup_epochs": 1.5,
    "train.label_smoothing": 0.1,
}
# This is the short timm script that `custom` has to beat.
SMALL_NETWORK = FINE_TUNE | {
    "model.head": "linear",
    "model.backbone": "timm/mobilenetv4_conv_small",
    "augment.crop": 0.7,
    "train.batch_size": 32,
    "train.epochs": 3,
    "train.learning_rate": 1e-3,
    "train.warmup_epochs": 0.75,
}


class Bench:
    """The model, the sides to compare and the temporary folder of one benchmark case."""

    def __init__(self, arguments, folder, case):
        self.arguments, self.folder = arguments, Path(folder)
        backbone = arguments.backbone
        self.config, self.base = "pdr2018", {"model.backbone": backbone}
        # The peer's MFA head cannot read tokens, which backbones with a single stride give.
        is_plain = arguments.plain or len(backbones.named(backbone).strides) == 1
        self.base |= PLAIN if is_plain else {}
        self.title = backbone + ("" if is_plain else " with the head")
        if case in OWN_CONFIGS:
            self.config, self.base, self.title = OWN_CONFIGS[case], {}, OWN_CONFIGS[case]
        self.base |= {"train.precision": arguments.precision}
        self.limit = self.measure("cdnet", "limit")
        self.accelerator = self.limit["accelerator"]
        with_onnx = case.startswith("predict") and not self.accelerator
        self.sides = arguments.sides or ["cdnet", "peer", *["ONNX Runtime"] * with_onnx]
        rate = self.limit["operations_per_second"] / 1e9
        print(f"{self.limit['device']}, {os.cpu_count()} cores, matrix rate {rate:,.0f} GFLOP/s")

    def measure(self, side, case, settings=None, cache="cache"):
        """Runs one case for one side in a new process, and returns its measurements."""
        base = self.base | {"model.pretrained": False, "data.name": ""}
        recipe = config.flatten(config.load(self.config, base | (settings or {})))
        recipe |= {"folder": str(self.folder)} if case in ("save", "export", "predict") else {}
        recipe = {key: value for key, value in recipe.items() if value != ()}
        python, script, environment = sys.executable, "ours.py", dict(os.environ)
        environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # `warm_up` shares the GPU.
        if side != "cdnet":
            python = self.arguments.torch_python if "peer" in side else python
            script = "peer.py" if "peer" in side else "onnx_peer.py"
            recipe |= for_timm(recipe["model.backbone"]) if "peer" in side else {}
            is_short = side == "peer" and self.limit["has_bfloat16"]
            environment |= ALLOCATOR | {"PEER_PRECISION": "bfloat16" if is_short else "float32"}
        environment["CDNET_CACHE"] = str(self.folder / cache / "cdnet")
        environment["TORCHINDUCTOR_CACHE_DIR"] = str(self.folder / cache / "inductor")
        started = time.time()
        command = [python, HERE / script, case, json.dumps(recipe)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{side} failed on {case}:\n{done.stderr[-2000:]}")
        result = json.loads(done.stdout.splitlines()[-1])
        result["wall"] = time.time() - started
        result["first_step"] = result.get("first_step_at", started) - started
        return result

    def in_turn(self, case, settings=None, cache="cache"):
        """Runs the sides alternately and returns their medians. Each round has its own caches."""
        rounds = [
            {side: self.measure(side, case, settings, f"{cache}{number}") for side in self.sides}
            for number in range(self.arguments.rounds)
        ]
        return {
            side: {key: statistics.median(each[side][key] for each in rounds) for key in first}
            for side, first in rounds[0].items()
        }

    def warm_up(self, cases):
        """Fills the compilation caches for these pairs of a case and settings, all at once."""
        caches = [f"cache{number}" for number in range(self.arguments.rounds)]
        jobs = [(side, *each, cache) for each in cases for side in self.sides for cache in caches]
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(lambda job: self.measure(*job), jobs))

    def photo_folder(self, large):
        """Writes synthetic photos and returns the setting that points to them."""
        count = self.arguments.photos or (2048 if self.accelerator else 128)
        count = min(count, 512) if large else count
        size = photos.LARGE if large else photos.SMALL
        folder = photos.write(self.folder / "photos", count, size, tests=count // 4)
        print(f"{count} + {count // 4} synthetic JPEGs of", *size)
        return {"data.path": str(folder)}


def for_timm(backbone):
    """Returns the settings that tell the peer which of timm's models to build."""
    spec = backbones.named(backbone)
    name = spec.weights.repository if spec.weights else ""
    if backbone.startswith("dinov2_"):
        name = f"timm/vit_{backbone.removeprefix('dinov2_')}_patch14_dinov2.lvd142m"
    if not name.startswith("timm/"):
        sys.exit(f"timm has no {backbone}. Time it alone, with --sides cdnet.")
    return {"timm.name": name.removeprefix("timm/"), "timm.mean": spec.mean, "timm.std": spec.std}


def show(title, results, key, unit):
    """Prints each side's result and peak memory, and how many times faster cdnet is."""
    print(f"\n{title}")
    for side, result in results.items():
        line = f"  {side:21} {result[key]:9.1f} {unit:9} peak {result['peak_bytes'] / 1e9:5.1f} GB"
        if side != "cdnet" and "cdnet" in results:
            ratio = results["cdnet"][key] / result[key]
            line += f"   cdnet is {1 / ratio if unit == 's' else ratio:.2f}× as fast"
        print(line, flush=True)


def fixed_batch(bench, case, passes):
    """Compares photos per second on a batch that is already on the device.

    `passes` is the case's cost in forward passes. If given, the arithmetic limit is printed too.
    """
    best = {}
    for batch in bench.arguments.batches:
        results = bench.in_turn(case, {"train.batch_size": batch})
        for side, result in results.items():
            result |= {"rate": batch / result["step_seconds"], "batch": batch}
            best[side] = max(result, best.get(side, result), key=lambda each: each["rate"])
        show(
            f"{case}, {bench.title}, batch {batch}",
            results,
            "rate",
            "photos/s",
        )
    if len(bench.arguments.batches) > 1:
        chosen = ", ".join(str(result["batch"]) for result in best.values())
        show(f"At each side's best batch ({chosen})", best, "rate", "photos/s")
    if passes:
        limit = bench.limit["operations_per_second"] / (passes * bench.limit["forward_operations"])
        print(f"  {'arithmetic limit':21} {limit:9.1f} photos/s")


def families(bench):
    """Compares the training steps of several backbones, each with a linear classifier."""
    batch = bench.arguments.batches[0]
    for backbone in bench.arguments.backbones:
        settings = PLAIN | {"model.backbone": backbone, "train.batch_size": batch}
        results = bench.in_turn("step", settings)
        for result in results.values():
            result["rate"] = batch / result["step_seconds"]
        show(f"step, {backbone}, batch {batch}", results, "rate", "photos/s")


def job(bench, large):
    """Compares whole training jobs, with cold caches and then with warm ones."""
    settings = bench.photo_folder(large) | {
        "train.epochs": 2,
        "train.batch_size": bench.arguments.batches[0],
    }
    for state in ("cold", "warm"):
        results = bench.in_turn("job", settings)
        show(f"Whole job of 2 epochs, {state} caches", results, "wall", "s")
        show(f"To the end of the first step, {state} caches", results, "first_step", "s")
    show("Last epoch, from files", results, "steady_rate", "photos/s")
    if "cdnet" in results and not large:
        fixed = (
            settings["train.batch_size"]
            / bench.measure("cdnet", "step", settings, "cache0")["step_seconds"]
        )
        print(f"  cdnet's: {results['cdnet']['steady_rate'] / fixed:.0%} of its fixed-batch rate")


def gpu(bench):
    """Compares steps, and a job from files, in one go. The sides compile at the same time."""
    batches = bench.arguments.batches
    settings = bench.photo_folder(large=False) | {"train.epochs": 4, "train.batch_size": batches[0]}
    steps = [("step", {"train.batch_size": batch}) for batch in batches]
    bench.warm_up([*steps, ("job", settings)])
    fixed_batch(bench, "step", passes=3)
    results = bench.in_turn("job", settings)
    show("Whole job of 4 epochs, warm caches", results, "wall", "s")
    show("To the end of the first step, warm caches", results, "first_step", "s")
    show("Last epoch, from files", results, "steady_rate", "photos/s")


def input_alone(bench, large):
    """Compares the input pipelines without a model."""
    results = bench.in_turn("input", bench.photo_folder(large) | {"train.epochs": 5})
    show("Reading, decoding and augmenting for 5 epochs, cold", results, "seconds", "s")


def predict(bench, count, size):
    """Compares whole prediction processes, after one run that warms each side's caches."""
    folder = photos.write(bench.folder / "photos", count, size, tests=0) / "train"
    settings = {"data.path": str(folder), "train.batch_size": bench.arguments.batches[0]}
    few = photos.write(bench.folder / "few", min(count, 64), photos.SMALL, tests=0) / "train"
    for side in ("cdnet", "peer"):
        bench.measure(side, "save", settings)
    if "ONNX Runtime" in bench.sides:
        bench.measure("cdnet", "export", settings)
    for number in range(bench.arguments.rounds):
        for side in bench.sides:
            bench.measure(side, "predict", settings | {"data.path": str(few)}, f"cache{number}")
    title = f"Predict, {bench.title}, {count} synthetic JPEGs of {size[0]}×{size[1]}"
    show(title, bench.in_turn("predict", settings), "wall", "s")


def accuracy(bench):
    """Compares the time and the test accuracy of fine-tuning on the photos in `--data`."""
    if not bench.arguments.data:
        sys.exit("This case needs --data, and the ImageNet weights.")
    results = bench.in_turn(
        "job", FINE_TUNE | {"data.path": bench.arguments.data, "seed": bench.arguments.seed}
    )
    show("Fine-tuning the plain backbone for 6 epochs, cold", results, "wall", "s")
    for side, result in results.items():
        print(f"  {side:21} {result['accuracy']:9.1%} of the test photos right")


def recipe(bench, name="custom", same_time=False):
    """Compares a config on `--data`, cold, with a small timm network on the same test photos.

    With `same_time`, that network gets as many epochs as fill cdnet's whole time.
    """
    if not bench.arguments.data:
        sys.exit("This case needs --data, and the pretrained weights.")
    data, run, links = (
        Path(bench.arguments.data).resolve(),
        bench.folder / "run",
        bench.folder / "links",
    )
    settings = {"data.path": str(data), "data.multi_label": False, "seed": bench.arguments.seed}
    command = [sys.executable, "-m", "cdnet.main", "train", f"--config={name}", f"--workdir={run}"]
    command += [f"--config.{key}={value}" for key, value in settings.items()]
    started = time.time()
    subprocess.run(
        command, env=os.environ | {"CDNET_CACHE": str(bench.folder / "cold")}, check=True
    )
    wall, metrics = time.time() - started, json.loads((run / "metrics.json").read_text())
    results = {"cdnet": {"wall": wall, "accuracy": metrics["test"]["accuracy"]}}
    with (run / "split.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    labels = sorted({row["label"] for row in rows})
    for split in ("train", "test"):
        for number in range(len(labels)):
            (links / split / str(number)).mkdir(parents=True)
    for number, row in enumerate(rows):  # The peer learns from the val photos too.
        folder = links / ("test" if row["split"] == "test" else "train")
        (folder / str(labels.index(row["label"])) / f"{number}.jpg").symlink_to(data / row["image"])
    if "peer" in bench.sides:
        settings = SMALL_NETWORK | settings | {"data.path": str(links)}
        if same_time:
            steps = sum(row["split"] != "test" for row in rows) // settings["train.batch_size"]
            step_seconds = bench.measure("peer", "step", settings)["step_seconds"]
            epochs = math.ceil(wall / (steps * step_seconds))
            settings |= {"train.epochs": epochs, "train.warmup_epochs": epochs / 4}
            print(f"The peer gets {epochs} epochs")
        results["peer"] = bench.measure("peer", "job", settings)
    print(f"\nTraining on {data.name}, cold")
    for side, result in results.items():
        print(f"  {side:21} {result['wall']:9.1f} s {result['accuracy']:9.1%} right on test")


CASES = {
    "step": lambda bench: fixed_batch(bench, "step", passes=3),
    "step-attention": lambda bench: fixed_batch(bench, "step", passes=None),
    "step-lesions": lambda bench: fixed_batch(bench, "step", passes=None),
    "families": families,
    "gpu": gpu,
    "score": lambda bench: fixed_batch(bench, "score", passes=1),
    "job": lambda bench: job(bench, large=False),
    "job-large": lambda bench: job(bench, large=True),
    "input": lambda bench: input_alone(bench, large=False),
    "input-large": lambda bench: input_alone(bench, large=True),
    "predict": lambda bench: predict(bench, bench.arguments.photos or 1000, photos.SMALL),
    "predict-large": lambda bench: predict(bench, bench.arguments.photos or 200, photos.LARGE),
    "predict-one": lambda bench: predict(bench, 1, photos.LARGE),
    "accuracy": accuracy,
    "recipe": recipe,
    "phone": lambda bench: recipe(bench, "phone", same_time=True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--torch-python", default=sys.executable, help="Python with torch and timm")
    parser.add_argument("--backbone", default="densenet121", help="any model.backbone")
    parser.add_argument("--backbones", nargs="+", default=ONE_OF_EACH, help="for families")
    parser.add_argument("--plain", action="store_true", help="without the MFA head")
    parser.add_argument("--batches", type=int, nargs="+", default=[32], help="jobs use the first")
    parser.add_argument("--rounds", type=int, default=1, help="how many times to run each side")
    parser.add_argument("--photos", type=int, help="photos to train on or predict")
    parser.add_argument("--sides", nargs="+", choices=SIDES)
    parser.add_argument("--precision", default="auto", help="cdnet's train.precision")
    parser.add_argument(
        "--data", help="for accuracy, a folder with train/ and test/; for recipe and phone, any"
    )
    parser.add_argument("--seed", type=int, default=0, help="for those three: the random seed")
    parser.add_argument("--keep", help="a folder in which to leave the runs and caches")
    arguments = parser.parse_args()
    for case in arguments.cases:
        with tempfile.TemporaryDirectory(dir=arguments.keep, delete=not arguments.keep) as folder:
            CASES[case](Bench(arguments, folder, case))


if __name__ == "__main__":
    main()
