"""Trees of folders: which are classes, splits and wrappers, and what is never data."""

import collections
import csv
import json
import shutil

import pytest

from cdnet.data import sources, splits
from cdnet.data.listing import UNLABELLED
from cdnet.data.sources import pdr2018
from cdnet.data.sources.hints import Hints
from cdnet.runtime.errors import UserError
from tests.helpers import accounted, read_csv, write_photos, write_tree

SPLIT_AB = [("a", "train"), ("b", "train"), ("a", "test"), ("b", "test")]
CROPS = ["Apple___scab", "Apple___healthy", "Grape___Esca", "Grape___healthy"]


def unsplit(*labels):
    return [(label, "") for label in labels]


def listed(folder, **hints):
    return [
        (photo.label, photo.split) for photo in sources.read(str(folder), Hints(**hints)).photos
    ]


@pytest.mark.parametrize(
    "folders, wanted",
    [
        ("a a/deep b", unsplit("a", "a", "b")),
        ("zip/zip/a zip/zip/b zip", [*unsplit("a", "b"), None]),
        ("a/a b/images", unsplit("a", "b")),
        ("a/a_1 b/b_1", unsplit("a", "b")),
        ("a b unlabeled", [*unsplit("a", "b"), None]),
        # Splits.
        ("Training_Data/a Training_Data/b test-set/a test-set/b", SPLIT_AB),
        ("a/train b/train a/TEST b/TEST", SPLIT_AB),
        ("train/train/a train/train/b test/test/a test/test/b", SPLIT_AB),
        ("train/images/a train/images/b test/a test/b", SPLIT_AB),
        ("train/2019_pack/a train/2019_pack/b test/x/y/a test/x/y/b", SPLIT_AB),
        ("training/train/a training/train/b training/test/a training/test/b", SPLIT_AB),
        (
            "seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a seg_test/seg_test/b "
            "seg_pred/seg_pred",
            [*SPLIT_AB, None],
        ),
        ("Train/a Train/b Valid/b", [("a", "train"), ("b", "train"), ("b", "val")]),
        ("train/caf\u00e9 test/cafe\u0301", [("café", "train"), ("café", "test")]),
        # Test photos without labels.
        *(
            (f"{top}train/a {top}train/b {test}", [("a", "train"), ("b", "train"), None])
            for top in ("", "Leaves(1)/Leaves(1)/")
            for test in ("test", "test/test", "test/images", "test/unknown", "test/upload")
        ),
        ("set_1/a set_1/b set_1/test", [*unsplit("a", "b"), None]),
        # Crop and disease.
        ("Apple/scab Apple/healthy Grape/Esca Grape/healthy", unsplit(*CROPS)),
        ("scab/Apple healthy/Apple Esca/Grape healthy/Grape", unsplit(*CROPS)),
        ("Apple/scab Apple/healthy Apple Soil", [*unsplit(*CROPS[:2]), None, ("Soil", "")]),
        (
            "tomato/blight tomato/healthy potato/blight potato/healthy",
            unsplit("tomato___blight", "tomato___healthy", "potato___blight", "potato___healthy"),
        ),
        (
            "Teff/rust Teff/healthy Enset/wilt Enset/healthy",
            unsplit("Teff___rust", "Teff___healthy", "Enset___wilt", "Enset___healthy"),
        ),
        *(
            (
                " ".join(
                    order.format(*label.split("___"), split)
                    for split, labels in (("train", CROPS), ("test", CROPS[:2]))
                    for label in labels
                ),
                [*((label, "train") for label in CROPS), *((c, "test") for c in CROPS[:2])],
            )
            for order in ("{2}/{0}/{1}", "{0}/{2}/{1}", "{0}/{1}/{2}", "{2}/{0}/{1}/plot7")
        ),
        # Plots and dates.
        ("a/plot1 a/plot2 b/plot1 b/plot2", unsplit("a", "a", "b", "b")),
        ("a/2024-05-01 a/20240601 b/01.05.24 b/June/Field_B", unsplit("a", "a", "b", "b")),
        ("plot1/rust plot1/healthy plot2/rust", unsplit("rust", "healthy", "rust")),
        ("rust/plot1 rust/plot2", unsplit("rust", "rust")),
        ("rust/north rust/DCIM/100CANON healthy/east", unsplit("rust", "rust", "healthy")),
        ("Rust/Rust Rust/Healthy", unsplit("Rust", "Healthy")),
        ("Oak_tree/rust Ash_tree/wilt", unsplit("Oak_tree___rust", "Ash_tree___wilt")),
        ("train/a train/b test/mildew", [*SPLIT_AB[:2], ("mildew", "test")]),
        ("day1 day7", unsplit("day1", "day7")),
        ("raw/color/A___x raw/color/A___y raw/grayscale/A___x", [*unsplit("A___x", "A___y"), None]),
    ],
)
def test_folder_layouts(tmp_path, folders, wanted):
    """`wanted` has each folder's class and split, or None if its photo is skipped."""
    names = [f"{folder}/{number}.png" for number, folder in enumerate(folders.split())]
    listing = sources.read(str(write_photos(tmp_path, names)))
    read = {photo.name: (photo.label, photo.split) for photo in listing.photos}
    assert [read.get(name) for name in names] == wanted
    assert accounted(listing) == sorted(names)


@pytest.mark.parametrize(
    "folders, message",
    [
        ("train/a extra/a", "split folders, such as 'train/a', and outside them, in 'extra/a'"),
        ("a/train b/train b/old", "outside them, in 'b/old'"),
        ("x/a x/b y/a y/b", r"=1 gives 2: 'x', 'y'\n.*=2 gives 2: 'a', 'b'\n.*=1,2 gives 4"),
        ("a/north a/south b/east", "--config.data.class_levels=1"),
        ("Tomato/Tuta Maize/Striga", "more than one way"),
        ("healthy diseased/Tuta diseased/Striga", "'Tuta', and leaves 1 photos without a class"),
        ("data/a data/b figures", "'data/a', 'figures' do not lie side by side"),
        ("train/healthy train/rust test/Rust", "'Rust', 'rust' look like one class"),
        ("north/rust north/healthy south/rust south/healthy", "more than one way"),
        ("rust/mild rust/severe healthy", "more than one way"),
        ("Apple/1 Apple/2 Grape/1 Grape/2", "more than one way"),
        ("healthy diseased/rust diseased/scab", "more than one way"),
        ("a b archive/a archive/b", "more than one way"),
        ("fold1/train/rust fold1/train/scab fold2/train/rust fold2/train/scab", "more than one"),
        ("train/a train/b test/0 test/1", "train has none of them"),
        ("a_train a_test b_train b_test", "'a_test', 'a_train' look like one class"),
        ("train/images train/masks", "No mask in .* is named after a photo"),
        ("train/Rust test/rust", "'Rust', 'rust' look like one class"),
        ("images", "no labelled photos"),
    ],
)
def test_ambiguous_folders(tmp_path, folders, message):
    names = [f"{folder}/{number}.png" for number, folder in enumerate(folders.split())]
    with pytest.raises(UserError, match=message):
        listed(write_photos(tmp_path, names))


def test_the_class_levels_decide(tmp_path):
    write_photos(tmp_path, ["train/x/a/1.png", "train/x/b/2.png", "train/y/a/3.png"])
    for levels, labels in {"1": "x x y", "2": "a b a", "1,2": "x___a x___b y___a"}.items():
        assert [label for label, _ in listed(tmp_path, class_levels=levels)] == labels.split()
    for levels, message in {"3": "has 2 levels", "crop": "must be numbers"}.items():
        with pytest.raises(UserError, match=message):
            listed(tmp_path, class_levels=levels)
    with pytest.raises(UserError, match="label column would not be used"):
        listed(tmp_path, class_levels="1", label_column="disease")


def test_the_reading_is_one_line_with_the_first_classes(tmp_path):
    write_photos(tmp_path, ["train/Apple/scab/1.png", "train/Grape/rot/2.png", "test/Grape/rot/3"])
    assert sources.read(str(tmp_path)).reading() == (
        "The data is read as class folders at levels 1 and 2 of 2: 2 classes ('Apple___scab', "
        "'Grape___rot'); its own splits: train, test."
    )


@pytest.mark.parametrize("inner", ["photos", "a/photos", "photos/photos"])
@pytest.mark.parametrize("split", ["", "train/"])
def test_an_archive_unpacked_inside_itself_is_read_once(tmp_path, inner, split):
    names = [f"{split}{label}/{number}.png" for label in "ab" for number in range(2)]
    for folder in (tmp_path, tmp_path / inner):
        write_photos(folder, names)
    listing = sources.read(str(tmp_path))
    assert len(listing.photos) == 4 and {photo.label for photo in listing.photos} == {"a", "b"}
    assert len(accounted(listing)) == 8


def test_a_test_folder_that_repeats_train_is_kept_for_the_audit_to_find(tmp_path):
    for split in ("train", "test"):
        write_photos(tmp_path / split, ["a/1.png", "b/1.png"])
    assert sorted(listed(tmp_path)) == sorted(SPLIT_AB)


def test_litter_is_ignored_and_everything_else_is_counted(tmp_path):
    litter = ["a/._1.png", "a/.DS_Store", "a/Thumbs.db", "__MACOSX/a/1.png", ".hidden/1.png"]
    others = ["cover.png", "a/1.png.heat.jpg", "why/b/no extension.panels.jpg", "a/1_mask.png"]
    write_photos(tmp_path, ["a/1.png", "b/no extension", *others, *litter])
    tables = {"notes.csv": "café,2".encode("cp1252"), "plan.xlsx": b"PK", "train.txt": b"a/1.png"}
    write_tree(tmp_path, {"a/notes.txt": "leaf", **tables})
    listing = sources.read(str(tmp_path))
    assert [photo.name for photo in listing.photos] == ["a/1.png", "b/no extension"]
    assert listing.skipped[UNLABELLED] == ["cover.png"]
    assert accounted(listing) == sorted(["a/1.png", "b/no extension", *others, *tables])


@pytest.mark.parametrize("target", ["data", "", "data/a", "data/c", "elsewhere/.."])
def test_links_are_followed_but_never_upwards_or_to_the_data_itself(tmp_path, target):
    write_photos(tmp_path, ["data/a/1.png", "data/c/1.png", "elsewhere/1.png", "holiday/1.png"])
    (tmp_path / "data" / "b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data" / "a" / "up").symlink_to(tmp_path / target)
    listing = sources.read(str(tmp_path / "data"))
    assert accounted(listing) == ["a/1.png", "a/up", "b/1.png", "c/1.png"]
    assert [photo.label for photo in listing.photos] == ["a", "b", "c"]


BOX = "0 0.5 0.5 0.8 0.8\n"


@pytest.mark.parametrize(
    "files, message",
    [
        ({"images/1.png": None, "labels/1.txt": BOX}, "boxes for an object detector, in YOLO"),
        (
            {
                f"{kind}/{split}/1.{ending}": text
                for split in ("train", "val")
                for kind, ending, text in (("images", "png", None), ("labels", "txt", BOX))
            },
            "boxes for an object detector",
        ),
        ({"part1/1.png": None, "part2/1.png": None, "part1/1.txt": BOX}, "boxes"),
        ({"images/1.png": None, "labels/2.txt": "0 .1 .1 .5 .1 .5 .5\n"}, "outlines"),
        ({"JPEGImages/1.png": None, "Annotations/1.xml": "<bndbox>"}, "boxes .* in XML"),
        ({"train/1.png": None, "train/_annotations.coco.json": '{"bbox": []}'}, "boxes"),
        ({"train/1.png": None, "train/_annotations.csv": "filename,class,xmin\n1.png,a,3"}, "box"),
        ({"1.png": None, "2.json": '{"shapes": []}'}, "LabelMe"),
        ({"rgb/1.jpg": None, "leaf_annotations/1.png": None}, "segmentation masks"),
        ({"a/images/1.png": None, "b/images/1.png": None, "a/labels/1.txt": BOX}, "boxes"),
        ({"1.png": None, "x.csv": "file,class,x,y,width,height\n1.png,a,1,2,3,4"}, "boxes"),
        ({"leaves/1.jpg": None, "ground_truth/1_gt.png": None}, "segmentation masks"),
    ],
)
def test_other_annotations_are_refused_by_name(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        listed(write_tree(tmp_path, files))


def test_boxes_in_class_folders_are_skipped(tmp_path):
    listing = sources.read(
        str(write_tree(tmp_path, {"a/1.png": None, "b/1.png": None, "a/1.txt": BOX}))
    )
    assert len(listing.photos) == 2
    assert listing.skipped == {
        "Files with boxes for an object detector, in YOLO's format": ["a/1.txt"]
    }


@pytest.mark.parametrize("stem, lacks", [("0a-4f___RS_HL 56", True), ("leaf", False)])
def test_only_plantvillages_own_files_lack_its_leaf_map(tmp_path, stem, lacks):
    names = [f"Apple___{label}/{stem}.JPG" for label in ("healthy", "scab")]
    rows = [f"{name},{name.partition('/')[0]}" for name in names]
    (write_photos(tmp_path, names) / "labels.csv").write_text("\n".join(["image,label", *rows]))
    for place in (tmp_path, tmp_path / "labels.csv"):
        assert sources.read(str(place)).lacks_leaf_map == lacks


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
    for row in read_csv(tmp_path / "train.csv"):
        (tmp_path / "train_images" / row["image"]).touch()
    photos = splits.assign(sources.read(str(tmp_path)).photos, str, [], 0.2, 0, seed=0)
    totals = collections.Counter(photo.label for photo in photos)
    held = collections.Counter(photo.label for photo in photos if photo.split == "test")
    assert (len(photos), len(totals)) == (18_632, 12)
    assert all(abs(held[label] - 0.2 * total) <= 0.5 for label, total in totals.items())
    assert photos[0].name == "train_images/800113bb65efe69e.jpg"
