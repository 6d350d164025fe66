"""Leave each class out of training in turn, and print what becomes of its photos.

It takes the photos and the split of a finished run of `custom`, whose cached features it reuses.
"""

import argparse
import csv
import json
import statistics
import tempfile
from pathlib import Path

import cdnet


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run on one folder of photos")
    parser.add_argument("--every", type=int, default=1, help="leave out only every Nth class")
    arguments = parser.parse_args()
    data = Path(json.loads((arguments.run / "config.json").read_text())["config"]["data"]["path"])
    with (arguments.run / "split.csv").open(encoding="utf-8") as file:
        photos = list(csv.DictReader(file))
    results = []
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "photos.csv")
        for name in sorted({photo["label"] for photo in photos})[:: arguments.every]:
            rows = [
                (
                    data.resolve() / p["image"],
                    p["label"],
                    "test" if p["label"] == name else p["split"],
                )
                for p in photos
            ]
            with manifest.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("image", "label", "split"), *rows])
            run = cdnet.train("custom", manifest, Path(folder, str(len(results))))
            results.append(run.metrics["test"]["unseen_classes"])
            print(name, results[-1], flush=True)
    print("Mean", {key: statistics.fmean(each[key] for each in results) for key in results[0]})


if __name__ == "__main__":
    main()
