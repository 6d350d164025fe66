"""Time each command as a whole process, on small and on large inputs of synthetic photos.

Models train for only one epoch. The pretrained weights are downloaded if they are not cached.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import photos
import requests
from PIL import Image

from cdnet.data import synthetic

CDNET = (sys.executable, "-c", "import sys, cdnet.main; sys.exit(cdnet.main.main())")
API = (
    "import cdnet, pathlib, sys;"
    "cdnet.load(sys.argv[1]).predict(list(pathlib.Path(sys.argv[2]).rglob('*.jpg')))"
)
BRIEF = ("--config.train.epochs=1", "--config.data.name=")


def show(title, seconds, usage=None):
    memory = f"{usage.ru_maxrss / 1e6:6.1f} GB" if usage else ""  # Linux counts in kilobytes.
    print(f"  {title:62} {seconds:7.2f} s {memory}", flush=True)


def run(title, *command):
    """Runs a command. With a title, prints its time and its peak memory."""
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    if title:
        show(title, time.perf_counter() - began, usage)


def train(title, config, data):
    run(title, *CDNET, "train", f"--config={config}", f"--config.data.path={data}", *BRIEF)
    return f"runs/{config}"


def many_photos(few):
    """Uses the quickstart's small network, so that cdnet's own work shows."""
    model = train("", "quickstart", few)
    run("", *CDNET, "predict", model, few, "--explain=warm")
    run("", *CDNET, "eval", model, few, "--out=warm-eval")
    for count in (1000, 10_000):
        folder = photos.write(Path(str(count)), count, photos.SMALL, tests=0) / "train"
        print(f"quickstart, {count:,} photos")
        run("predict", *CDNET, "predict", model, folder, f"--out={count}.csv")
        run("eval", *CDNET, "eval", model, folder, f"--out={count}-eval")
        run("cdnet.load(…).predict(…)", sys.executable, "-c", API, model, folder)
        quarter, out = folder / "rust", f"--explain={count}-pictures"
        run("predict --explain, on a quarter", *CDNET, "predict", model, quarter, out)


def with_masks(folder):
    """Returns the photos of `photos.write` in the layout for lesions, each with its mask."""
    for file in folder.glob("*/*/*.jpg"):
        split, mask = Path("masked", file.parts[-3]), f"masks/{file.stem}.png"
        for kind in ("images", "masks"):
            (split / kind).mkdir(parents=True, exist_ok=True)
        (split / "images" / file.name).hardlink_to(file)
        drawn = synthetic.draw(file.parent.name, np.random.default_rng(int(file.stem)), 256)[1]
        Image.fromarray(drawn).resize(photos.LARGE, Image.Resampling.NEAREST).save(split / mask)
    return Path("masked")


def serve(model, small, large):
    began = time.perf_counter()
    command = [*CDNET, "serve", model, "--port=0"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        address = server.stdout.readline().split()[2] + "api/predict"
        ready = time.perf_counter() - began

        def post(files, explain=False):
            parts = [("photo", file.read_bytes()) for file in files]
            requests.post(address, files=parts, params={"explain": explain}).raise_for_status()

        def timed(title, *uploads, explain=False):
            with ThreadPoolExecutor(len(uploads)) as pool:
                began = time.perf_counter()
                list(pool.map(lambda files: post(files, explain), uploads))
            show(f"serve, {title}", time.perf_counter() - began)

        post(small)  # This compiles the model for whole batches.
        timed("a small photo with its picture", small[:1], explain=True)
        timed("a large photo with its picture", large[:1], explain=True)
        timed("ten requests of a large photo at once", *([file] for file in large[:10]))
        timed("100 small photos in one request", small[:100])
    finally:
        server.terminate()
    show("serve, until it listens", ready, os.wait4(server.pid, 0)[2])


def real_recipes(few):
    """Uses the recommended models, with their compiled programs in the cache."""
    folder = photos.write(Path("large"), 40, photos.LARGE, tests=10)
    small, large = sorted(few.rglob("*.jpg")), sorted(folder.rglob("*.jpg"))
    for config, data in (("custom", folder), ("lesions", with_masks(folder))):
        print(config)
        model = train("train on 40 large photos and score 10, not yet compiled", config, data)
        predict = (*CDNET, "predict", model)
        run("", *predict, small[0], f"--explain={config}-one")
        run("", *predict, *small[:8], f"--explain={config}-warm")
        for title in ("", "predict, one small photo"):
            run(title, *predict, small[0])
        run("", *predict, *small[:8])
        run("predict, 50 large photos", *predict, folder)
        run("… with --explain", *predict, folder, f"--explain={config}-pictures")
        run("eval, 10 large photos", *CDNET, "eval", model, data / "test", f"--out={config}-eval")
        serve(model, small, large)
        run("export, not yet compiled", *CDNET, "export", model)


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["CDNET_CACHE"] = f"{folder}/cache"
        few = photos.write(Path("few"), 100, photos.SMALL, tests=0) / "train"
        many_photos(few)
        real_recipes(few)


if __name__ == "__main__":
    main()
