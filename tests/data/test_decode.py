import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFilter

from cdnet.data.decode import Unreadable, decode
from tests.helpers import encoded, leaf

PHOTO = leaf(0, 256).filter(ImageFilter.GaussianBlur(2)).resize((256, 192))
Turn = Image.Transpose


def gap(content, wanted=PHOTO):
    pixels = decode(io.BytesIO(content), 48).pixels
    assert (pixels.shape, pixels.dtype) == ((48, 48, 3), np.uint8)
    plain = wanted.convert("RGB").resize((48, 48), Image.Resampling.BILINEAR)
    return np.abs(pixels - np.asarray(plain, float)).mean()


@pytest.mark.parametrize(
    "mode, kind, options",
    [
        ("RGB", "JPEG", {"quality": 95}),
        ("RGB", "JPEG", {"quality": 95, "progressive": True}),
        ("RGB", "MPO", {"quality": 95, "save_all": True, "append_images": [leaf(1)]}),
        ("CMYK", "JPEG", {"quality": 95}),
        ("CMYK", "TIFF", {}),
        ("RGBA", "PNG", {}),
        ("P", "PNG", {}),
        ("RGB", "WEBP", {"quality": 95}),
        ("RGB", "TIFF", {"compression": "tiff_lzw"}),
        ("RGB", "BMP", {}),
        ("RGB", "PNG", {"icc_profile": b"broken"}),
    ],
)
def test_formats_give_the_same_pixels(mode, kind, options):
    assert gap(encoded(PHOTO.convert(mode), kind, **options)) < 2


def test_heic_stored_on_its_side():
    assert gap((Path(__file__).parent / "synthetic_leaf.heic").read_bytes()) < 2


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    "orientation, stored",
    [
        (2, Turn.FLIP_LEFT_RIGHT),
        (3, Turn.ROTATE_180),
        (5, Turn.TRANSPOSE),
        (6, Turn.ROTATE_90),
        (8, Turn.ROTATE_270),
    ],
)
def test_exif_orientation(kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert gap(encoded(PHOTO.transpose(stored), kind, exif=exif)) < 3
    assert gap(encoded(PHOTO.transpose(stored), kind)) > 6


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_grey_at_8_and_16_bits(kind):
    grey = PHOTO.convert("L")
    assert gap(encoded(grey, kind), grey) == 0
    assert gap(encoded(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), kind), grey) == 0


def test_what_is_transparent_is_white():
    clear = PHOTO.copy()
    clear.putalpha(0)
    assert gap(encoded(clear), Image.new("RGB", (1, 1), "white")) == 0


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_is_green = (
        srgb.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    )
    red, green, blue = PHOTO.split()
    assert gap(encoded(Image.merge("RGB", (green, red, blue)), icc_profile=red_is_green)) < 1


@pytest.mark.parametrize(
    "content", [b"", b"<html>", encoded(PHOTO, "JPEG")[:2000], encoded(PHOTO)[:5000]], ids=len
)
def test_damaged_files_are_never_filled_in(content):
    with pytest.raises(Unreadable):
        decode(io.BytesIO(content), 48)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [14_200, 60_000])
def test_the_pixel_limit_is_read_from_the_header(side):
    content = bytearray(encoded(PHOTO))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(Unreadable, match="200 megapixels"):
        decode(io.BytesIO(content), 48)


@pytest.mark.parametrize("side", [97, 193, 385])
def test_a_jpeg_decoded_at_reduced_scale_is_not_shifted(side):
    assert gap(encoded(PHOTO.resize((side, side)), "JPEG", quality=95)) < 1.2


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_broken_tags_do_not_cost_the_photo(kind):
    assert gap(encoded(PHOTO, kind, exif=b"Exif\0\0not a TIFF block")) < 3
