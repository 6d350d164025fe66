"""Masks, which say of each pixel whether it is background, leaf or a kind of lesion."""

import numpy as np
from jaxtyping import Bool, UInt8

BACKGROUND, LEAF, LESION = range(3)  # Further kinds of lesion have the numbers after LESION.
VOID = 255  # Such a pixel is left out of the loss and of the scores.
CLASSES = ("background", "leaf", "lesion")

Mask = UInt8[np.ndarray, "height width"]  # Each pixel is one of the numbers above.
Region = Bool[np.ndarray, "height width"]
