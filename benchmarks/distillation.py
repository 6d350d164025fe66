"""Train `phone` alone and with `custom` as its teacher, on all labels and on a quarter of them.

The photos that `custom` would test on are left out. All figures are on val: 30% of the others.
"""

import argparse
import csv
import tempfile
import zlib
from pathlib import Path

import cdnet
from cdnet.data import dataset
from cdnet.workflows import prepare


def train(config, rows, folder, settings):
    """Trains on these rows. With no test split, the run scores val in its place."""
    manifest = folder.with_name("photos.csv")
    with manifest.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("image", "label", "split"), *rows])
    return cdnet.train(config, manifest, folder, settings={"data.val_fraction": 0} | settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of photos with one label each")
    parser.add_argument("--keep", help="a folder in which to leave the runs")
    parser.add_argument("--teacher", default="dinov2_base", help="the teacher's backbone")
    parser.add_argument("--size", type=int, default=224, help="the students' image size")
    arguments = parser.parse_args()
    large, small = {"model.backbone": arguments.teacher}, {"data.image_size": arguments.size}
    config = cdnet.config.load("custom", {"data.path": arguments.data, "data.val_fraction": 0.3})
    data = dataset.split(prepare.load_data(config)[1], config.data)
    photos = [photo for photo in data.photos if photo.split != "test"]
    with tempfile.TemporaryDirectory(dir=arguments.keep, delete=not arguments.keep) as name:
        for every in (4, 1):
            rows = [
                (arguments.data.resolve() / p.name, p.label if is_labelled else "", p.split)
                for p in photos
                for is_labelled in [p.split == "val" or zlib.crc32(p.name.encode()) % every == 0]
            ]
            teacher = train("custom", rows, Path(name, f"teacher-{every}"), large)
            alone = train("phone", rows, Path(name, f"alone-{every}"), small)
            student = train(
                "phone", rows, Path(name, f"student-{every}"), small | {"model.teacher": teacher}
            )
            labelled = sum(bool(label) for _, label, split in rows if split == "train")
            print(
                f"\n{labelled} labelled training photos\n{cdnet.compare(alone, student, teacher)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
