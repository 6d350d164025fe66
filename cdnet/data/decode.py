"""The one function from a file to pixels."""

import contextlib
import functools
import io
import struct
from typing import IO

import numpy as np
import pi_heif
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageCms, ImageOps

# Part of the cache's key: raise it whenever `decode` gives other pixels.
VERSION = 1
DESCRIPTION = "upright by EXIF, sRGB, over white, stretched to a square with Pillow's bilinear"
MAX_PIXELS = 200_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF", "GIF", "AVIF", "PPM", "JPEG2000")
ORIENTATION = ExifTags.Base.Orientation

Pixels = UInt8[np.ndarray, "height width 3"]

pi_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit would refuse some phones' photos.


class Unreadable(Exception):
    """A file that gives no photo. The message is the reason."""


def is_photo(file: IO[bytes]) -> bool:
    """Whether the file starts as a photo does."""
    try:
        Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:
        pass
    except Exception:
        return False
    return True


def decode(file: IO[bytes], size: int) -> Pixels:
    try:
        image: Image.Image = Image.open(file, formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        # A JPEG decodes at 1/2, 1/4 or 1/8 scale when it can; the box leaves out its padding.
        _, box = image.draft(None, (size, size)) or (None, None)
        image.load()
        profile = image.info.get("icc_profile")
        small = _eight_bit(image).resize((size, size), Image.Resampling.BILINEAR, box)
        image = _upright(small, image)
        if profile and (transform := _to_srgb(profile, image.mode)):
            image = transform.apply(image)
        return np.asarray(image.convert("RGB"))
    except Image.DecompressionBombError:
        raise Unreadable(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except Image.UnidentifiedImageError:
        raise Unreadable("empty, or not a photo in a known format") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise Unreadable(str(error) or type(error).__name__) from error


def _upright(small: Image.Image, original: Image.Image) -> Image.Image:
    small.info = {}
    with contextlib.suppress(SyntaxError, ValueError, struct.error):  # Broken tags, sound pixels.
        small.getexif()[ORIENTATION] = original.getexif().get(ORIENTATION, 1)
    return ImageOps.exif_transpose(small)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Opaque grey, RGB or CMYK."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow's conversion would clip 16 bits, not scale them.
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None  # A broken profile: viewers ignore it too.
