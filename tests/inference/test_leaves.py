"""Separate leaves and lesions, tiles, and the scale at which a photo is measured."""

import cv2
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from cdnet.data.masks import plain
from cdnet.inference import tiles
from cdnet.inference.batching import BatchedForward
from cdnet.inference.forward import Result
from cdnet.runtime.devices import Devices
from cdnet.tasks.lesions import leaves
from cdnet.tasks.lesions.scale import Scale


def drawn(*ellipses):
    canvas = np.zeros((200, 400), np.uint8)
    for x, y, long, short in ellipses:
        cv2.ellipse(canvas, (x, y), (long, short), 0, 0, 360, 1, cv2.FILLED)
    return canvas > 0


def test_leaves_are_in_reading_order_and_those_that_touch_or_are_cut_are_marked():
    mask = drawn(
        (380, 45, 60, 25), (80, 55, 60, 25), (100, 150, 60, 25), (215, 145, 60, 30), (9, 9, 3, 3)
    )
    mask[45:65, 70:90] = False  # A hole makes no neck.
    pieces = leaves.separate(mask)
    assert [(piece.touches_another, piece.is_cut) for piece in pieces] == [
        (False, False),
        (False, True),
        (True, False),
        (True, False),
    ]
    areas = [piece.pixels.sum() for piece in pieces[2:]]
    assert areas == pytest.approx([np.pi * 60 * 25, np.pi * 60 * 30], rel=0.05)
    assert leaves.separate(np.zeros((5, 5), bool)) == []
    assert len(leaves.separate(np.ones((1, 1), bool))) == 1


def test_no_real_leaf_is_parted_and_a_plain_background_gives_its_area(real_data):
    ratios = []
    for file in sorted((real_data / "coffee_masks/train/images").iterdir())[::4]:
        mask = Image.open(file.parents[1] / f"masks/{file.stem}_mask.png").convert("RGB")
        leaf = np.asarray(mask).any(-1)
        assert len(leaves.separate(leaf)) == 1, file
        ratios.append(plain.leaves(np.asarray(Image.open(file).convert("RGB"))).sum() / leaf.sum())
    assert np.mean(np.abs(np.subtract(ratios, 1)) < 0.1) > 0.9


def test_lesions_are_those_that_scipy_finds():
    mask = np.random.default_rng(0).random((60, 80)) < 0.25
    sizes = np.bincount(ndimage.label(mask, np.ones((3, 3)))[0].ravel())[1:]
    assert sorted(leaves.lesion_areas(mask)) == sorted(sizes[sizes >= 4])


@pytest.mark.parametrize("size", [32, 64, 80])
@pytest.mark.parametrize("shape", [(20, 81), (129, 64), (203, 330)])
def test_tiles_give_what_a_local_network_gives_on_the_whole_photo(shape, size):
    def network(_, x, explain=False):  # It sees three pixels to each side.
        padded = jnp.pad(x.astype(jnp.float32), ((0, 0), (3, 3), (3, 3), (0, 0)))
        logits = padded[:, 6:, 6:] - padded[:, :-6, :-6]
        return Result(logits, {}, jnp.ones((len(x), 4)) / 2, {}, {})

    pixels = np.random.default_rng(0).integers(0, 255, (*shape, 3), np.uint8)
    result = tiles.run(BatchedForward(network, Devices(local=True), 4), {}, pixels, size)
    np.testing.assert_array_equal(result.logits, network({}, pixels[None]).logits[0])
    np.testing.assert_allclose(result.embedding, 0.5, rtol=1e-5)


@pytest.mark.parametrize(
    "leaf_size, reduction, zoom",
    [
        (200, 1 / 8, 1),  # One leaf, from a better camera.
        (60, 1 / 3, 3),  # A sheet, from the same camera.
        (50, 1 / 8, 4),  # A sheet, from a better camera.
        (50, 1 / 2, 2),  # A sheet with no more detail than this.
        (0, 1 / 8, 1),
    ],
)
def test_the_zoom_brings_leaves_to_their_size_in_training(leaf_size, reduction, zoom):
    assert Scale(150, 200, 1).zoom(leaf_size, reduction) == pytest.approx(zoom)
