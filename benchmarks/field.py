"""Measure how a model of laboratory photos does on field photos, with and without a few of those.

It uses five apple and corn classes that PlantVillage and PlantDoc share. All field photos come from
PlantDoc's train folder: each draw labels six of each class, and the rest are the test photos.
"""

import argparse
import collections
import csv
import random
import statistics
import tempfile
from pathlib import Path

import cdnet

CLASSES = {  # Each of PlantVillage's classes, with PlantDoc's name for it.
    "Apple___Apple_scab": "Apple Scab Leaf",
    "Apple___Cedar_apple_rust": "Apple rust leaf",
    "Apple___healthy": "Apple leaf",
    "Corn_(maize)___Cercospora_leaf_spot Gray_leaf_spot": "Corn Gray leaf spot",
    "Corn_(maize)___Common_rust_": "Corn rust leaf",
}
LABORATORY_PHOTOS, FIELD_PHOTOS = 60, 6  # Of each class.
BACKGROUNDS = {"augment.background": 1.0, "train.views": 2}


def accuracy(folder, train, test, settings):
    """Trains `custom` in this folder, and returns its accuracy on photos with no training copy."""
    manifest = folder.with_name("photos.csv")
    with manifest.open("w", encoding="utf-8", newline="") as file:
        rows = [(*each, "train") for each in train] + [(*each, "test") for each in test]
        csv.writer(file).writerows([("image", "label", "split"), *rows])
    run = cdnet.train("custom", manifest, folder, settings={"data.val_fraction": 0} | settings)
    return run.metrics["test"].get("without_training_copies", run.metrics["test"])["accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plantvillage", type=Path, help="its class folders")
    parser.add_argument("plantdoc", type=Path, help="the folder that holds train/")
    parser.add_argument("--draws", type=int, default=3, help="of the labelled field photos")
    arguments = parser.parse_args()
    laboratory, field = [], []
    for name, other in CLASSES.items():
        files = sorted((arguments.plantvillage / name).resolve().iterdir())
        laboratory += [(file, name) for file in files[:LABORATORY_PHOTOS]]
        files = sorted((arguments.plantdoc / "train" / other).resolve().iterdir())
        field.append([(file, name) for file in files])
    everything, results = [p for each in field for p in each], collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        first = Path(name, "laboratory")
        results["laboratory"].append(accuracy(first, laboratory, everything, {}))
        varied = Path(name, "backgrounds")
        results["backgrounds"].append(accuracy(varied, laboratory, everything, BACKGROUNDS))
        for draw in range(arguments.draws):
            few = [p for each in field for p in random.Random(draw).sample(each, FIELD_PHOTOS)]
            test = [photo for photo in everything if photo not in few]
            for way, train, settings in (
                ("field", few, {}),
                ("pooled", laboratory + few, {}),
                ("start_from", few, {"model.start_from": first}),
                ("backgrounds, start_from", few, {"model.start_from": varied}),
            ):
                results[way].append(accuracy(Path(name, f"{way}-{draw}"), train, test, settings))
    for way, scores in results.items():
        print(f"{way:24} {statistics.fmean(scores):.1%}", *(f"{each:.1%}" for each in scores))


if __name__ == "__main__":
    main()
