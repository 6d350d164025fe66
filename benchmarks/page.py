"""Run an exported page in Chromium on one core, and compare its answers with `cdnet predict`'s.

A third of the photos are stored sideways with an EXIF tag, and a tenth enlarged to 12 megapixels.
It needs playwright and chromium.
"""

import argparse
import csv
import functools
import http.server
import os
import random
import shutil
import statistics
import tempfile
import threading
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from playwright.sync_api import sync_playwright

import cdnet

LARGE = (4000, 3000)
FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
# This times a photo from its file to its answer and pictures, as the page does it.
TIME_EACH = """async (input) => {
    const { diagnose } = await import("./static/device/diagnosis.js");
    const model = JSON.parse(document.querySelector("#model").textContent);
    const times = [];
    for (const file of input.files) {
        const start = performance.now();
        await diagnose(file, model);
        times.push(performance.now() - start);
    }
    return times;
}"""


def varied(files, folder):
    """Yields a copy of each photo. The large ones get a camera's noise."""
    noise = np.random.default_rng(0).integers(-4, 5, (*LARGE[::-1], 3), np.int16)
    for number, file in enumerate(files):
        photo, target = Image.open(file).convert("RGB"), folder / f"{number}.jpg"
        exif = Image.Exif()
        if number % 10 == 0:
            photo = Image.fromarray((photo.resize(LARGE) + noise).clip(0, 255).astype(np.uint8))
        if number % 3 == 0:
            photo, exif[ExifTags.Base.Orientation] = photo.rotate(90, expand=True), 6
        if number % 10 and number % 3:
            shutil.copy(file, target)
        else:
            photo.save(target, quality=90, exif=exif)
        yield target


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def on_the_page(export, files):
    """Returns the rows of the page's table, and the milliseconds of the first photos."""
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=export)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # The browser inherits this.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 390, "height": 664})
        page.set_default_timeout(3_600_000)
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.get_by_text("Ready").wait_for()
        page.evaluate(
            "document.body.insertAdjacentHTML('beforeend', '<input type=file multiple id=timed>')"
        )
        page.set_input_files("#timed", files[:50])
        times = page.eval_on_selector("#timed", TIME_EACH)
        page.set_input_files("#files", files)
        page.locator("article").nth(len(files) - 1).wait_for()
        page.wait_for_selector("#progress", state="hidden")
        with page.expect_download() as download:
            page.click("#table")
        return list(
            csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
        ), times


def agreement(row, answer):
    """Returns whether the finding is the same, and whether the status is."""
    finding = row.get("prediction", row.get("grade"))
    return finding == (answer.prediction or answer.grade or ""), row["status"] == answer.status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run on one folder of JPEGs, with val photos")
    parser.add_argument("exports", nargs="+", help="its folders from export --format=web")
    parser.add_argument("--photos", type=int, default=300)
    arguments = parser.parse_args()
    data = Path(cdnet.config.of_run(cdnet.open_run(arguments.run).folder).data.path)
    with (arguments.run / "split.csv").open(encoding="utf-8") as file:
        held_out = [data / row["image"] for row in csv.DictReader(file) if row["split"] != "train"]
    with tempfile.TemporaryDirectory() as folder:
        chosen = random.Random(0).sample(held_out, min(arguments.photos, len(held_out)))
        files = list(varied(chosen, Path(folder)))
        wanted = cdnet.load(arguments.run).predict(files)
        for export in arguments.exports:
            rows, times = on_the_page(export, files)
            same = np.array(list(map(agreement, rows, wanted)))
            print(
                f"{export}: of {len(files)} photos, {same.all(1).mean():.1%} have the same answer "
                f"and status ({same[:, 0].mean():.1%} the answer; {same[::10].all(1).mean():.1%} "
                f"of the large ones). A photo takes {statistics.median(times):.0f} ms, and a large "
                f"one {statistics.median(times[::10]):.0f} ms."
            )


if __name__ == "__main__":
    main()
