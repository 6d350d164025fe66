import collections
import csv
import json
import shutil

import pytest

from cdnet.data import sources, splits
from cdnet.data.sources import pdr2018
from cdnet.errors import UserError
from tests.helpers import write_photos


def listed(folder):
    return [(photo.label, photo.split) for photo in sources.read(str(folder)).photos]


@pytest.mark.parametrize(
    "names, wanted",
    [
        (["a/1.JPG", "a/deep/2.jpeg", "b/no extension"], [("a", ""), ("a", ""), ("b", "")]),
        (["test_set/a/1.png", "Training Data/a/1.png"], [("a", "train"), ("a", "test")]),
        (["zip/zip/a/1.png", "zip/zip/b/1.png"], [("a", ""), ("b", "")]),
        (
            ["TEST/b/1.png", "Train/a/1.png", "Valid/a/1.png"],
            [("b", "test"), ("a", "train"), ("a", "val")],
        ),
        (["set/train/a/1.png", "set/validation/a/1.png"], [("a", "train"), ("a", "val")]),
        (
            ["a/test/1.png", "a/train/1.png", "b/train/1.png"],
            [("a", "test"), ("a", "train"), ("b", "train")],
        ),
        (
            ["test/cafe\u0301/1.png", "train/caf\u00e9/葉 [1]?.png"],
            [("café", "test"), ("café", "train")],
        ),
        (
            ["raw/color/A___x/1.png", "raw/color/A___y/1.png", "raw/grayscale/A___x/1.png"],
            [("A___x", ""), ("A___y", "")],
        ),
    ],
)
def test_folder_layouts(tmp_path, names, wanted):
    assert listed(write_photos(tmp_path, names)) == wanted


def test_litter_is_ignored_and_loose_photos_are_counted(tmp_path):
    litter = [
        "a/._1.png",
        "a/.DS_Store",
        "a/Thumbs.db",
        "__MACOSX/a/1.png",
        ".ipynb_checkpoints/1.png",
    ]
    write_photos(tmp_path, ["a/1.png", "b/1.png", "cover.png", *litter])
    (tmp_path / "a" / "notes.txt").write_text("leaf")
    (tmp_path / "notes.csv").write_bytes("café,2".encode("cp1252"))
    listing = sources.read(str(tmp_path))
    assert [photo.name for photo in listing.photos] == ["a/1.png", "b/1.png"]
    assert listing.ignored == ["cover.png"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    write_photos(tmp_path, ["data/a/1.png", "elsewhere/1.png"])
    (tmp_path / "data" / "b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data" / "a" / "up").symlink_to(tmp_path / "data")
    assert listed(tmp_path / "data") == [("a", ""), ("b", "")]


@pytest.mark.parametrize(
    "names, message",
    [
        (["train/a/1.png", "extra/a/1.png"], "'train' beside 'extra'"),
        (["a/train/1.png", "b/train/1.png", "b/old/1.png"], "'train' beside 'old'"),
        (["x/a/1.png", "x/b/1.png", "y/a/1.png", "y/b/1.png"], "either could be the classes"),
        (["train/images/1.png", "train/masks/2.png"], "No mask in .* is named after a photo"),
        (["train/Rust/1.png", "test/rust/1.png"], "'Rust', 'rust' look like one class"),
    ],
)
def test_ambiguous_folders(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        listed(write_photos(tmp_path, names))


def test_a_manifest_inside_a_folder(tmp_path):
    (tmp_path / "labels.csv").write_text("image,label\nimages/1.png,x\n")
    assert listed(write_photos(tmp_path, ["images/1.png"])) == [("x", "")]
    with pytest.raises(UserError, match=r"more than one way.*labels\.csv"):
        listed(write_photos(tmp_path, ["more/1.png"]))


def test_plantvillage_leaf_map(tmp_path):
    names = ["A___x/u___RS 1.JPG", "A___x/v___RS 2 copy.JPG", "A___y/w___RS 2.JPG", "A___y/z.JPG"]
    leaves = {"rs 1": ["A___x:::7.0"], "rs 2": ["A___y:::1.0", "A___x:::7.0"]}
    (tmp_path / "leaf_grouping").mkdir()
    (tmp_path / "leaf_grouping" / "leaf-map.json").write_text(json.dumps(leaves))
    photos = sources.read(str(write_photos(tmp_path / "raw" / "color", names))).photos
    assert [photo.group for photo in photos] == ["A___x:::7.0", "A___x:::7.0", "A___y:::1.0", ""]


def test_full_pdr2018_annotations(real_data):
    photos = sources.read(str(real_data / "annotations" / "pdr2018")).photos
    assert collections.Counter(photo.split for photo in photos) == {"train": 31_716, "test": 4_539}
    assert len({photo.label for photo in photos}) == 59
    counts = collections.Counter(photo.label for photo in photos if photo.split == "train")
    with (real_data / "annotations" / "pdr2018" / "classes.csv").open() as file:
        for row in csv.DictReader(file):
            name, grade = pdr2018.CLASSES[int(row["id"])]
            assert name.startswith(row["species"])
            assert grade == {"healthy": "", "ungraded": ""}.get(row["severity"], row["severity"])
            assert all(
                word in row["disease"].lower() for word in name.lower().split(",")[0].split()[1:]
            )
            assert counts[name] == (0 if row["id"] in ("44", "45") else int(row["n_train"]))


def test_full_fgvc8_labels(real_data, tmp_path):
    shutil.copy(real_data / "annotations" / "fgvc8" / "train.csv", tmp_path)
    (tmp_path / "train_images").mkdir()
    photos = splits.assign(sources.read(str(tmp_path)).photos, str, [], 0.2, 0, seed=0)
    totals = collections.Counter(photo.label for photo in photos)
    held = collections.Counter(photo.label for photo in photos if photo.split == "test")
    assert (len(photos), len(totals)) == (18_632, 12)
    assert all(abs(held[label] - 0.2 * total) <= 0.5 for label, total in totals.items())
    assert photos[0].name == "train_images/800113bb65efe69e.jpg"
