import jax
import numpy as np
from scipy import ndimage

from cdnet.data.augment import Augmentation, warp
from tests.helpers import make_network

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 24, 24, 3), np.uint8)
KEY = jax.random.key(0)


def test_the_warp_matches_scipy():
    affines = np.asarray(Augmentation(0.3, 0.5, 180, True).sample(KEY, len(PIXELS)))
    for photo, affine, actual in zip(PIXELS, affines, warp(PIXELS, affines), strict=True):
        matrix, centre = affine[:, :2], np.full(2, 11.5)
        offset = centre - matrix @ centre + 12 * affine[:, 2]
        for channel in range(3):
            plane = photo[..., channel].astype(float)
            wanted = ndimage.affine_transform(plane, matrix, offset, order=1, mode="reflect")
            np.testing.assert_allclose(actual[..., channel], wanted, atol=0.01)


def test_with_only_flips_a_photo_is_itself_or_its_mirror_image():
    flipped = np.asarray(Augmentation(1, 0, 0, True)(PIXELS, KEY)).round()
    same, mirrored = ((flipped == p).all((1, 2, 3)) for p in (PIXELS, PIXELS[:, :, ::-1]))
    assert (same ^ mirrored).all() and same.any() and mirrored.any()
    np.testing.assert_allclose(Augmentation(1, 0, 0, False)(PIXELS, KEY), PIXELS, atol=0.01)


def test_each_setting_spans_its_range():
    def sampled(*settings):
        return np.asarray(Augmentation(*settings, False).sample(KEY, 4000))

    def assert_spans(values, low, high):
        np.testing.assert_allclose(
            [values.min(), values.max()], [low, high], atol=0.01 * (high - low)
        )

    crops, turns = sampled(0.4, 0, 0), sampled(1, 0, 30)
    assert_spans(np.linalg.det(crops[:, :, :2]), 0.4, 1)
    assert np.abs(crops).sum(-1).max() <= 1 + 1e-6  # The window stays inside the photo.
    assert_spans(1 / sampled(1, 0.2, 0)[:, 0, 0], 0.8, 1.2)
    assert_spans(np.degrees(np.arctan2(turns[:, 0, 1], turns[:, 0, 0])), -30, 30)


def test_normalisation_is_imagenets():
    white = np.full((1, 1, 1, 3), 255, np.uint8)
    np.testing.assert_allclose(
        make_network(2).normalise(white).ravel(), [2.2489, 2.4286, 2.64], atol=1e-4
    )


def test_a_share_of_the_grey_backgrounds_is_replaced_and_the_leaf_stays():
    photos = np.full((200, 100, 100, 3), (150, 145, 155), np.uint8)
    photos[:, 20:80, 30:70] = 60, 120, 40
    photos[:, 30:45, 40:55] = 120, 80, 30  # A brown lesion,
    photos[:, 60:63, 50:53] = 200  # and a small grey one.
    changed = np.abs(Augmentation(1, 0, 0, False, 0.25)(photos, KEY) - photos).max(-1) > 0.1
    assert not changed[:, 20:80, 30:70].any()
    chosen = changed.any((1, 2))
    assert 30 < chosen.sum() < 70
    assert changed[chosen][:, :, :25].mean() > 0.99


def test_the_text_that_seeds_cached_views_is_that_of_format_1():
    text = "Augmentation(crop=0.7, zoom=0.1, rotation=20.0, flip=True)"
    assert (
        str(Augmentation(0.7, 0.1, 20.0, True))
        == text
        != str(Augmentation(0.7, 0.1, 20.0, True, 1))
    )
