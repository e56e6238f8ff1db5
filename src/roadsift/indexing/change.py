"""Tell from thumbnails whether a picture has changed in a way that the detector should see."""

import cv2
import numpy as np

from roadsift.tracks.boxes import grown

_LEVELS = 12.0
"""A cell has changed if its brightness has moved by this much."""
_CELLS = 3
_PATCH = np.ones((5, 5), np.uint8)
_HABIT_STEP = 10.0
_HABIT_HALF_LIFE = 120.0
_CUT_SHARE, _CUT_CORRELATION = 0.4, 0.5


class ChangeSensor:
    """Learns to ignore what changes with nothing in it: a burnt-in clock, leaves, a flashing sign."""

    def __init__(self) -> None:
        nothing: np.ndarray = np.zeros((1, 1), np.uint8)  # broadcasts to the size of the first thumbnail
        self._habit = self._passed = self._occupied = nothing
        self._threshold, self._learnt_at = self._habit + np.float32(_LEVELS), 0.0

    def changed(self, difference: np.ndarray) -> bool:
        return int(np.count_nonzero(difference > self._threshold)) >= _CELLS

    def outpaced(self, difference: np.ndarray) -> bool:
        """Whether, in the differences since `restart`, something has covered a patch of road and left it again."""
        self._passed = self._passed | (difference > 2 * self._threshold)
        left = self._passed & (difference < _LEVELS)
        return bool(cv2.erode(left, _PATCH, borderValue=(0,)).any())

    def restart(self) -> None:
        self._passed = np.zeros((1, 1), np.uint8)

    def learn(self, difference: np.ndarray, boxes: np.ndarray, time: float) -> None:
        """Raise the threshold, a step at a time, wherever a change had none of these boxes, or the last, in it.

        The boxes are in shares of the picture.
        """
        occupied, scale = np.zeros(difference.shape, np.uint8), np.tile(difference.shape[::-1], 2)
        for left, top, right, bottom in (grown(boxes, 0.25) * scale).clip(0).astype(int):
            occupied[top : bottom + 1, left : right + 1] = 1
        habit = self._habit * np.float32(0.5 ** ((time - self._learnt_at) / _HABIT_HALF_LIFE))
        idle = np.where(occupied | self._occupied, 0, cv2.dilate(difference, np.ones((3, 3))))
        self._habit = np.maximum(habit, np.minimum(idle, habit + _HABIT_STEP))
        self._threshold = np.maximum(_LEVELS, 1.5 * (self._habit - _HABIT_STEP))
        self._occupied, self._learnt_at = occupied, time


def difference(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Each cell's change in brightness, less the change in exposure that all cells share."""
    signed = cv2.subtract(after, before, dtype=cv2.CV_32F)
    some = signed[::6, ::6].ravel()
    return np.abs(signed - np.partition(some, len(some) // 2)[len(some) // 2])


def is_cut(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether two neighbouring frames show different scenes."""
    if likeness(before, after) >= _CUT_CORRELATION:
        return False
    # A large vehicle changes the exposure too, and leaves the rest of the picture as it was but for that.
    gain = np.median(after[::6, ::6] / before[::6, ::6].clip(1)).clip(0.5, 2)
    return int(np.count_nonzero(np.abs(after - gain * before) > _LEVELS)) >= _CUT_SHARE * before.size


def likeness(one: np.ndarray, other: np.ndarray) -> float:
    """The correlation of two grey pictures of one size."""
    a, b = (picture.ravel() - np.float32(cv2.mean(picture)[0]) for picture in (one, other))
    return float(a @ b) / max(float((a @ a) * (b @ b)) ** 0.5, 1e-6)
