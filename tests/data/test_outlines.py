"""Annotations as the tools themselves saved them. See `record_annotations.py`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cdnet import config
from cdnet.data import sources
from cdnet.data.masks import VOID, legend
from cdnet.runtime.errors import UserError
from cdnet.workflows import prepare
from tests.helpers import MASK_COLOURS, accounted, write_masked, write_tree


@pytest.fixture
def exports(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("annotations.tar.xz"), tmp_path)
    return tmp_path


def load(place, **settings):
    path = list(map(str, place)) if isinstance(place, list) else str(place)
    settings = {f"data.{key}": value for key, value in settings.items()}
    settings |= {"data.path": path, "data.image_size": 32, "model.head": "lesions"}
    return prepare.load_data(config.resolve(settings))[1]


def masks_of(data):
    return {Path(photo.name).stem: data.mask(photo) for photo in data.photos}


def edit(file, change):
    change(content := json.loads(file.read_text()))
    file.write_text(json.dumps(content))


# COCO's polygons run through the centres of the outermost pixels, of which it counts about half.
@pytest.mark.parametrize(
    "place, layout, splits, wrong",
    [
        ("labelme", "LabelMe", "", 0),
        ("cvat_rle", "COCO", "train val", 0),
        ("cvat_polygons", "COCO", "train val", 0.015),
        ("roboflow_coco", "COCO", "train val", 0.025),
        ("roboflow_yolo", "YOLO", "train val", 0),
        ("roboflow_yolo/data.yaml", "YOLO", "train val", 0),
        ("cvat_voc", "VOC", "train val", 0),
    ],
)
def test_an_export_gives_the_masks_that_were_drawn(exports, place, layout, splits, wrong, capfd):
    data, truth = load(exports / place), np.load(exports / "truth.npz")
    assert layout in data.listing.layout and data.masks.legend.kinds == ["miner", "rust"]
    assert sorted(masks_of(data)) == list("abcd")
    assert sorted({photo.split for photo in data.photos} - {""}) == splits.split()
    for name, mask in masks_of(data).items():
        assert (mask != truth[name]).mean() <= wrong
        assert np.unique(mask).tolist() == np.unique(truth[name]).tolist()
    assert "leaf is 'leaf', lesion (miner) is 'miner'" in str(data.masks.legend)


def test_other_shapes_cover_what_labelme_says(exports):
    wanted = np.load(exports / "truth.npz")["shapes"]
    np.testing.assert_array_equal(masks_of(load(exports / "shapes"))["a"], wanted)


@pytest.mark.parametrize(
    "place",
    ["cvat_rle/annotations/instances_train.json", "roboflow_coco/train/_annotations.coco.json"],
)
def test_one_coco_file_can_be_given(exports, place):
    assert sorted(masks_of(load(exports / place))) == list("abc")


def test_sets_and_manifests_can_mix_formats(exports):
    truth = np.load(exports / "truth.npz")
    (exports / "m.csv").write_text(
        "image,mask,group\nlabelme/a.png,labelme/a.json,x\n"
        "cvat_rle/images/train/b.png,cvat_rle/annotations/instances_train.json,x\n"
        "roboflow_yolo/train/images/c.png,roboflow_yolo/train/labels/c.txt,y\n"
        "cvat_voc/JPEGImages/d.png,cvat_voc/SegmentationClass/d.png,y\n"
    )
    for place in (exports / "m.csv", [exports / "roboflow_yolo", exports / "cvat_voc"]):
        data = load(place)
        assert len(data.photos) >= 4
        for photo in data.photos:
            np.testing.assert_array_equal(data.mask(photo), truth[Path(photo.name).stem])


@pytest.mark.parametrize(
    "name, role",
    [
        ("_background_", "background"),
        ("__ignore__", "void"),
        ("leaf-2", "leaf"),
        ("coffee leaf", "leaf"),
        ("healthy tissue", "leaf"),
        ("leaf miner", "leaf miner"),
        ("rust_3", "rust"),
        ("symptom", "symptom"),
        *((name, None) for name in ("diseased leaf", "rust leaf", "no disease", "coffee", "1", "")),
    ],
)
def test_a_name_tells_a_role_or_is_refused(name, role):
    if role:
        assert legend.of_names([name], {}) == {name: role}
    else:
        with pytest.raises(UserError, match=r"data\.regions"):
            legend.of_names([name], {})


def test_regions_can_be_given_their_roles(exports):
    (exports / "roboflow_yolo/data.yaml").write_text("names: {0: Hoja, 1: no, 2: roya}")
    with pytest.raises(UserError, match=r"'hoja', 'no', 'roya'.*data\.regions"):
        load(exports / "roboflow_yolo")
    data = load(exports / "roboflow_yolo", regions=["HOJA=leaf", "no=lesion", "roya=lesion"])
    np.testing.assert_array_equal(
        masks_of(data)["a"], np.load(exports / "truth.npz")["a"].clip(0, 2)
    )
    with pytest.raises(UserError, match="No region is called 'rots'"):
        load(exports / "labelme", regions=["rots=lesion"])


def test_a_photo_whose_leaf_is_not_outlined_is_skipped_and_many_are_refused(exports):
    def drop_leaf(content):
        content["shapes"] = [each for each in content["shapes"] if each["label"] != "leaf"]

    edit(exports / "labelme/a.json", drop_leaf)
    (exports / "labelme/b.json").unlink()
    data = load(exports / "labelme")
    assert sorted(masks_of(data)) == ["c", "d"]
    assert {"a.png", "b.png"} <= set(accounted(data.listing))
    edit(exports / "labelme/c.json", drop_leaf)
    with pytest.raises(UserError, match=r"2 of 3 photos have no outline of a leaf"):
        load(exports / "labelme")
    assert not load(exports / "labelme", regions=["leaf=background"]).masks.legend.has_leaf


def test_a_changed_outline_changes_only_its_own_photo(exports):
    before = load(exports / "roboflow_coco")
    file = exports / "roboflow_coco/train/_annotations.coco.json"
    edit(file, lambda content: content["annotations"].pop(0))
    after = load(exports / "roboflow_coco")
    changed = [
        p.name for p in after.photos if before.masks.digest(p.name) != after.masks.digest(p.name)
    ]
    assert changed == ["train/a.png"] and before.fingerprint() != after.fingerprint()
    assert not after.masks.cache.read(changed)[..., 2].any()


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda c: c["annotations"][0].update(segmentation=[]), "'miner' is a box"),
        (lambda c: c["annotations"][0].update(segmentation=[[0, 0, 1e9, 0, 5, 5]]), "far outside"),
        (
            lambda c: c["annotations"][0].update(
                segmentation={"size": [120, 160], "counts": [5, 9]}
            ),
            "a.png",
        ),
        (
            lambda c: c["annotations"][0].update(
                segmentation={"size": [120, 160], "counts": [5, 10**6]}
            ),
            "a.png",
        ),
        (lambda c: c["annotations"][0].update(category_id=77), "lacks 77"),
        (lambda c: c["images"][0].update(height=160, width=120), "160×120 when upright"),
        (lambda c: c["images"][0].update(height=10**6, width=10**6), "a size of"),
        (lambda c: c["images"].append(c["images"][0]), "twice"),
    ],
)
def test_a_bad_coco_file_is_refused_with_the_cause(exports, change, message):
    edit(exports / "roboflow_coco/train/_annotations.coco.json", change)
    with pytest.raises(UserError, match=message):
        load(exports / "roboflow_coco")


def test_boxes_and_rival_exports_are_refused(exports):
    shutil.copytree(exports / "cvat_rle", exports / "labelme/again")
    with pytest.raises(UserError, match="LabelMe and COCO"):
        load(exports / "labelme")
    shape = {"label": "rust", "shape_type": "rectangle", "points": [[0, 0], [5, 5]]}
    write_tree(exports / "boxes", {"a.png": None, "a.json": json.dumps({"shapes": [shape]})})
    with pytest.raises(UserError, match="boxes for an object detector"):
        load(exports / "boxes")


def test_outlines_are_no_classes(exports):
    assert sources.read(str(exports / "roboflow_yolo")).reading().count("no classes") == 1


def test_a_void_index_has_no_share_in_any_class(tmp_path):
    indices = np.zeros((40, 40), np.uint8)
    indices[5:, :30], indices[20:, :10], indices[:, :3] = 2, 1, 255
    write_tree(
        tmp_path, {"JPEGImages/a.jpg": None, "class_names.txt": "_background_\nlesion\nleaf\n"}
    )
    (tmp_path / "SegmentationClass").mkdir()
    (picture := Image.fromarray(indices)).putpalette([0] * 768)  # Only the indices tell.
    picture.save(tmp_path / "SegmentationClass/a.png")
    data = load(tmp_path)
    wanted = np.select([indices == 1, indices == 2, indices == 255], [2, 1, VOID])
    np.testing.assert_array_equal(masks_of(data)["a"], wanted)
    shares = data.masks.cache.read(["JPEGImages/a.jpg"])[0].sum(-1)
    assert not shares[:, :2].any() and (shares[:, 4:] >= 254).all()


def test_masks_of_lesions_alone_are_refused_beside_outlined_leaves(exports):
    folder = write_masked(exports / "alone", {"": 4})
    for file in folder.glob("masks/*"):
        Image.open(file).getchannel("R").save(file)
    with pytest.raises(UserError, match="3 masks mark lesions and no leaf"):
        load([exports / "labelme", folder])


@pytest.mark.parametrize(
    "file, names, saved, kinds, has_leaf",
    [
        ("classes.txt", "unlabeled rust miner", [0, 1, 2], ["miner", "rust"], False),
        ("labels.txt", "__ignore__ _background_ leaf rust", [0, 1, 2], ["rust"], True),
        ("class_names.txt", "blight mildew", [0, 1, 2], ["lesion"], True),
        ("class_names.txt", "background lesion", [0, 0, 255], ["lesion"], False),
        ("class_names.txt", "background leaf rust", MASK_COLOURS, ["lesion"], True),
    ],
)
def test_a_list_of_names_counts_if_it_numbers_the_masks(
    tmp_path, file, names, saved, kinds, has_leaf
):
    (write_masked(tmp_path, {"": 4}) / file).write_text("\n".join(names.split()))
    for mask in tmp_path.glob("masks/*"):
        classes = (np.asarray(Image.open(mask))[..., :2] > 0) @ [2, 1]
        Image.fromarray(np.uint8(saved)[classes]).save(mask)
    found = load(tmp_path).masks.legend
    assert (found.kinds, found.has_leaf) == (kinds, has_leaf)


def test_yolos_settings_give_the_splits(exports):
    folder = exports / "roboflow_yolo"
    (folder / "train").rename(folder / "A")
    (folder / "valid").rename(folder / "B")
    (folder / "data.yaml").write_text(
        "names: [leaf, miner, rust]\ntrain: ../A/images\nval: /x/B/images"
    )
    assert [photo.split for photo in load(folder).photos] == ["train"] * 3 + ["val"]


def test_outlines_without_their_photo_go_to_no_other(exports):
    (exports / "labelme/other").mkdir()
    (exports / "labelme/a.json").rename(exports / "labelme/other/a.json")
    assert sorted(masks_of(load(exports / "labelme"))) == list("bcd")


def test_a_role_may_be_spelt_as_a_name_is():
    roles = legend.given_roles((), ["a=Leaves", "b=bg", "c=ignore", "d=lesions", "e=roya"])
    assert list(roles.values()) == ["leaf", "background", "void", "lesion", "roya"]
