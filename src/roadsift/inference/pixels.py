"""Scale pictures for a network."""

import cv2
import numpy as np


def resized(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """Stretch to a size: by averaging when that shrinks it much, else bicubic."""
    shrinking = picture.shape[0] * picture.shape[1] > 2 * height * width
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)
