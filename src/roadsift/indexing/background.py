"""A camera's view with its traffic taken out."""

import cv2
import numpy as np

_PICTURES = 9
_LONGEST_SIDE = 1920


class Background:
    """Keeps a few pictures, spread evenly over all that are offered."""

    def __init__(self) -> None:
        self._pictures: list[np.ndarray] = []
        self._offered, self._stride = 0, 1

    def offer(self, picture: np.ndarray) -> None:
        if self._offered % self._stride == 0:
            shrink = _LONGEST_SIDE / max(picture.shape)
            self._pictures.append(cv2.resize(picture, None, fx=shrink, fy=shrink) if shrink < 1 else picture)
            if len(self._pictures) == 2 * _PICTURES:
                self._pictures, self._stride = self._pictures[::2], 2 * self._stride
        self._offered += 1

    def picture(self) -> np.ndarray:
        """The median of three medians of three, which is nearly the median and far quicker."""
        chosen = [self._pictures[i] for i in np.linspace(0, len(self._pictures) - 1, _PICTURES).astype(int)]
        return _median(*(_median(*chosen[first::3]) for first in range(3)))


def _median(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
