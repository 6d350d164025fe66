"""Find the leaves in a photo whose background is one plain colour."""

import cv2
import numpy as np

from cdnet.data.masks import Region
from cdnet.data.photos.decode import Pixels

LIGHTNESS = 0.25  # Lightness counts for less than colour, since shadows change it.
MIN_DIFFERENCE = 12  # In these units of 8-bit CIELAB, a leaf differs from its background by more.
BORDER = 0.02  # The width of the border that shows the background, as a share of the longer side.
PLAIN_SHARE = 0.9  # At least this share of the border must be background.


def leaves(pixels: Pixels) -> Region:
    """Returns the pixels that differ from the border's colour, or none if that is not plain."""
    lab = cv2.cvtColor(cv2.blur(pixels, (3, 3)), cv2.COLOR_RGB2Lab)
    width = max(round(BORDER * max(lab.shape[:2])), 1)
    border = np.ones(lab.shape[:2], bool)
    border[width:-width, width:-width] = False
    offset = lab - np.median(lab[border], axis=0).astype(np.float32)
    offset[..., 0] *= LIGHTNESS
    difference = np.sqrt(np.einsum("yxc,yxc->yx", offset, offset)).clip(0, 255).astype(np.uint8)
    threshold, _ = cv2.threshold(difference, 0, 1, cv2.THRESH_OTSU)
    found = (difference > max(threshold, MIN_DIFFERENCE)).astype(np.uint8)
    if np.mean(found[border]) > 1 - PLAIN_SHARE:
        return np.zeros_like(border)
    # Glare and mildew inside a leaf can have the background's colour, so holes are filled.
    contours, _ = cv2.findContours(found, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(found, contours, -1, 1, cv2.FILLED) > 0
