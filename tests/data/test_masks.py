import io
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from cdnet.data import grades, sources
from cdnet.data.augment import Augmentation
from cdnet.data.listing import Photo
from cdnet.data.masks import legend, pictures
from cdnet.inference.forward import Result
from cdnet.runtime.errors import UserError
from cdnet.tasks.answers import Options
from cdnet.tasks.classification import Classification
from tests.helpers import MASK_COLOURS, encoded, prepared, write_masked, write_photos

MASK = np.random.default_rng(0).integers(0, 3, (9, 12), np.uint8)


def with_palette(order):
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[MASK])
    image.putpalette(MASK_COLOURS[order].tobytes())
    return image


@pytest.mark.parametrize(
    "image, colours",
    [
        (Image.fromarray(MASK_COLOURS[MASK]), ()),
        (with_palette([2, 0, 1]), ()),
        (Image.fromarray(MASK), ()),
        (Image.fromarray(np.uint8([0, 128, 255])[MASK]), ()),
        (Image.fromarray(np.uint8([(9, 9, 9, 0), (0, 255, 0, 255), (255, 0, 0, 255)])[MASK]), ()),
        (Image.fromarray(np.uint8([255, 0, 7])[MASK]), ("white", "black", "#070707")),
    ],
    ids=["colour", "palette", "indices", "grey", "transparent", "own colours"],
)
def test_masks_as_people_save_them(image, colours):
    found = pictures.regions_in(io.BytesIO(encoded(image)), {})
    roles = legend.Legend(legend.of_colours([found], legend.given_roles(colours, ())))
    np.testing.assert_array_equal(pictures.read(io.BytesIO(encoded(image)), {}, roles), MASK)


def prepare(folder):
    return prepared({"data.path": str(folder), "data.image_size": 32, "model.head": "lesions"})


@pytest.mark.parametrize(
    "pixels, message",
    [
        (np.full((72, 96, 3), (1, 2, 250), np.uint8), "3.png: unknown colours '#0102fa'"),
        (np.full((72, 96), 255, np.uint8), "3.png: unknown colours '#ffffff'"),
        (np.zeros((96, 72, 3), np.uint8), "96×72 when upright, and its mask is 72×96"),
    ],
)
def test_a_bad_mask_is_named(masked, tmp_path, pixels, message):
    folder = shutil.copytree(masked, tmp_path / "data")
    Image.fromarray(pixels).save(folder / "val" / "masks" / "3.png")
    with pytest.raises(UserError, match=message):
        prepare(folder)


@pytest.mark.parametrize(
    "saved",
    [
        Image.fromarray,
        lambda lesions: Image.fromarray(lesions * np.uint8(255)),
        lambda lesions: Image.fromarray(lesions.astype(np.uint8)),
        lambda lesions: Image.fromarray(lesions[..., None] * np.uint8([128, 0, 0])).quantize(2),
    ],
    ids=["one bit", "white", "ones", "palette"],
)
def test_masks_of_lesions_alone_need_no_settings(tmp_path, saved):
    wanted = {}
    for file in write_masked(tmp_path, {"train": 8}).glob("*/masks/*"):
        wanted[file] = np.asarray(Image.open(file))[..., 0] > 0
        saved(wanted[file]).save(file)
    data = prepare(tmp_path)
    assert not data.masks.legend.has_leaf
    for photo in data.photos:
        np.testing.assert_array_equal(data.mask(photo), 2 * wanted[tmp_path / photo.mask])


@pytest.mark.parametrize(
    "colours, message",
    [([255, 255, 0], "mostly #ffffff"), ([(0, 0, 0), *[(0, 255, 0)] * 2], "pixel of lesion")],
)
def test_two_colours_that_may_not_be_lesions_on_black_are_refused(tmp_path, colours, message):
    for file in write_masked(tmp_path, {"train": 8}).glob("*/masks/*"):
        classes = (np.asarray(Image.open(file))[..., :2] > 0) @ [2, 1]
        Image.fromarray(np.uint8(colours)[classes]).save(file)
    with pytest.raises(UserError, match=message):
        prepare(tmp_path)


def test_lesions_that_the_sample_misses_still_tell_what_one_means(tmp_path):
    for file in write_masked(tmp_path, {"train": 30}).glob("*/masks/*"):
        classes = ((np.asarray(Image.open(file))[..., :2] > 0) @ [2, 1]).astype(np.uint8)
        Image.fromarray(classes if file.stem == "1" else classes.clip(0, 1)).save(file)
    assert prepare(tmp_path).masks.legend.roles["#010101"] == "leaf"


def test_grey_masks_that_may_mean_the_opposite_are_refused(tmp_path):
    for file in write_masked(tmp_path, {"train": 8}).glob("*/masks/*"):
        Image.open(file).convert("L").point(lambda v: {103: 255, 76: 128}.get(v, 0)).save(file)
    with pytest.raises(UserError, match="white may be the leaf"):
        prepare(tmp_path)


def test_a_split_outside_images_is_not_lost(tmp_path):
    write_photos(write_masked(tmp_path, {"train": 2}), ["test/rust/1.png"])
    with pytest.raises(UserError, match="test/rust/1"):
        sources.read(str(tmp_path))


@pytest.mark.parametrize(
    "table", ["image,label\nimages/0.png,rust", "image,mask\nimages/0.png,masks/0.png"]
)
def test_a_table_beside_masks(tmp_path, table):
    (write_masked(tmp_path, {"": 1}) / "table.csv").write_text(table)
    assert [photo.mask for photo in sources.read(str(tmp_path)).photos] == ["masks/0.png"]


def test_photos_and_masks_pair_by_name_within_a_split(tmp_path):
    write_masked(tmp_path, {"train": 2, "val": 1}, by_class=True)
    (tmp_path / "val/masks/blight/0.png").rename(tmp_path / "val/masks/blight/0_mask.png")
    assert [(p.split, p.label, p.mask) for p in sources.read(str(tmp_path)).photos] == [
        ("train", "blight", "train/masks/blight/0.png"),
        ("train", "mildew", "train/masks/mildew/1.png"),
        ("val", "blight", "val/masks/blight/0_mask.png"),
    ]


def test_photos_keep_their_aspect_and_masks_get_their_augmentation(tmp_path):
    write_masked(tmp_path, {"train": 12})
    for file in tmp_path.glob("*/images/*"):  # Each photo is its mask, so the two must stay alike.
        shutil.copy(file.parents[1] / "masks" / file.name, file)
    data = prepare(tmp_path)
    pixels = data.cache.read([photo.name for photo in data.photos])
    shares = data.masks.cache.read([photo.name for photo in data.photos])
    assert shares[:, :24].any(-1).all() and not shares[:, 24:].any()
    pixels, shares = Augmentation(0.7, 0.2, 180, True).windows(
        pixels, shares, 16, jax.random.key(0)
    )
    assert pixels.shape == (12, 16, 16, 3) and pixels.std() > 20
    np.testing.assert_allclose(shares @ MASK_COLOURS, pixels, atol=2)


@pytest.mark.parametrize(
    "given, order, wanted",
    [
        (["10", "2", "0"], (), ["0", "2", "10"]),
        (["Severe", "mild", "HEALTHY", "n/a"], (), ["healthy", "mild", "severe"]),
        (["1e+00", "01", "1,5", "1.50", "#DIV/0!"], (), ["1", "1.5"]),
        (["a", "b"], ("B", "A"), ["b", "a"]),
        ([str(number / 7) for number in range(30)], (), []),
    ],
)
def test_grades_are_put_in_order(given, order, wanted):
    photos = [Photo("", "rust", "train", severity=grades.plain(grade)) for grade in given]
    assert grades.find(photos, order).names == wanted


@pytest.mark.parametrize(
    "rows, of_class, outputs",
    [
        ("healthy: rust: rust:1 rust:2", {"healthy": ""}, 2),
        ("healthy: slight:1 bad:2", {"healthy": "", "slight": "1", "bad": "2"}, 0),
    ],
)
def test_a_class_with_no_grade_is_given_none(rows, of_class, outputs):
    pairs = [row.split(":") for row in rows.split()]
    found = grades.find([Photo("", label, "train", severity=grade) for label, grade in pairs], ())
    assert (found.of_class, found.outputs) == (of_class, outputs)
    result = Result(np.eye(len(of_class))[0], {"grader": np.array([0, 1])}, None, {}, {})
    task = Classification(list(of_class), grades=found)
    assert task.answer("", result, None, Options()).grade is None
