"""Tell from thumbnails whether a picture has changed in a way that the detector should see."""

import cv2
import numpy as np

_LEVELS = 12.0
"""A cell has changed if its brightness has moved by this much."""
_CELLS = 3
_HABIT_STEP = 10.0
_HABIT_HALF_LIFE = 120.0
_CUT_SHARE, _CUT_CORRELATION = 0.4, 0.5


class ChangeSensor:
    """Learns to ignore what changes with nothing in it: a burnt-in clock, leaves, a flashing sign."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._habit = np.zeros(shape, np.float32)
        self._threshold = self._habit + _LEVELS
        self._learnt_at = 0.0

    def changed(self, difference: np.ndarray) -> bool:
        return int(np.count_nonzero(difference > self._threshold)) >= _CELLS

    def learn(self, difference: np.ndarray, occupied: np.ndarray, time: float) -> None:
        """Raise the threshold, a step at a time, wherever a change had no detected thing in it."""
        self._habit *= 0.5 ** ((time - self._learnt_at) / _HABIT_HALF_LIFE)
        idle = np.where(occupied, 0, cv2.dilate(difference, np.ones((3, 3))))
        self._habit = np.maximum(self._habit, np.minimum(idle, self._habit + _HABIT_STEP))
        self._threshold = np.maximum(_LEVELS, 1.5 * (self._habit - _HABIT_STEP))
        self._learnt_at = time


def difference(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Each cell's change in brightness, less the change in exposure that all cells share."""
    signed = cv2.subtract(after, before, dtype=cv2.CV_32F)
    return np.abs(signed - np.median(signed[::6, ::6]))


def is_cut(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether two neighbouring frames show different scenes."""
    if np.count_nonzero(cv2.absdiff(before, after) > int(_LEVELS)) < _CUT_SHARE * before.size:
        return False
    return likeness(before, after) < _CUT_CORRELATION


def likeness(one: np.ndarray, other: np.ndarray) -> float:
    """The correlation of two grey pictures of one size."""
    a, b = (picture.ravel() - np.float32(picture.mean()) for picture in (one, other))
    return float(a @ b / max(np.sqrt((a @ a) * (b @ b)), 1e-6))
