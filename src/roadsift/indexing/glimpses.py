"""Thin frames out, and shrink them only when something looks at them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from roadsift.footage.frames import Frame, shrunk

_INTERVAL = 0.085
"""Frames much closer together than this many seconds add nothing to following."""
_GREY_AREA, _THUMBNAIL_AREA = 640 * 360, 160 * 90


@dataclass(frozen=True)
class Sample:
    number: int
    time: float
    grey: np.ndarray


class Glimpse:
    def __init__(self, number: int, frame: Frame, grey_size: tuple[int, int]) -> None:
        self.frame, self.time, self._number, self._grey_size = frame, frame.time, number, grey_size
        self._sample: Sample | None = None
        self._thumbnail: np.ndarray | None = None

    @property
    def sample(self) -> Sample:
        if self._sample is None:
            self._sample = Sample(self._number, self.time, self.frame.grey(*self._grey_size))
        return self._sample

    @property
    def thumbnail(self) -> np.ndarray:
        if self._thumbnail is None:
            self._thumbnail = shrunk(self.sample.grey, *_fitted(*self._grey_size, _THUMBNAIL_AREA))
        return self._thumbnail


def glimpses(frames: Iterable[tuple[int, Frame]], width: int, height: int, fps: float) -> Iterator[Glimpse]:
    """About 12 a second, and the last frame."""
    size, taken_at, skipped = _fitted(width, height, _GREY_AREA), -math.inf, None
    for number, frame in frames:
        if frame.time - taken_at >= _INTERVAL - 0.5 / fps:
            taken_at, skipped = frame.time, None
            yield Glimpse(number, frame, size)
        else:
            skipped = number, frame
    if skipped:
        yield Glimpse(*skipped, size)


def _fitted(width: int, height: int, area: int) -> tuple[int, int]:
    """The size divided by the least whole number that brings it near an area, as those scale fastest."""
    divisor = max(1, round(math.sqrt(width * height / area)))
    return max(1, width // divisor), max(1, height // divisor)
