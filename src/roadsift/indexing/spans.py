"""Choose the frames that the detector sees, and hand them on with the frames between."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from roadsift.footage.frames import Frame
from roadsift.indexing.change import ChangeSensor, difference, is_cut
from roadsift.inference.detections import Detections, Spotter
from roadsift.tracks.boxes import grown

SAMPLE_INTERVAL = 0.06
"""Frames closer together than this many seconds add nothing to following."""
DETECT_INTERVAL = 0.45
"""The detector waits this long after a call, however much changes."""
LOWEST_FPS = 2.0
"""Below this rate, a vehicle may move too far between frames to be followed."""
_LONGEST_WAIT = 30.0
_LOOK_BACK = 1.0
_GAP, _GAP_IN_FRAMES = 1.5, 3
_GREY_AREA, _THUMBNAIL_AREA = 640 * 360, 160 * 90
# Calls under way. Fixed, so that the sensor learns at the same frames on every machine.
_AHEAD = 6


@dataclass(frozen=True)
class Sample:
    number: int
    time: float
    grey: np.ndarray


@dataclass
class Span:
    """The samples since the last detector call. The last one is the frame that this call sees."""

    samples: list[Sample]
    picture: np.ndarray
    detections: Detections
    after_cut: bool
    """Nothing before this span has any bearing on it."""
    after_gap: bool
    """The scene is the same, but time has passed unrecorded."""


@dataclass
class _Call:
    samples: list[Sample]
    picture: np.ndarray
    answer: Callable[[], Detections]
    change: np.ndarray
    after_cut: bool
    after_gap: bool


def longest_step(fps: float) -> float:
    """Frames further apart than this many seconds have a break in the recording between them."""
    return max(_GAP, _GAP_IN_FRAMES / fps)


class SpanMaker:
    def __init__(self, spotter: Spotter, width: int, height: int, fps: float) -> None:
        self._spotter, self._longest_step = spotter, longest_step(fps)
        self._size = width, height
        self._grey_size = _fitted(width, height, _GREY_AREA)
        self._thumbnail_size = _fitted(*self._grey_size, _THUMBNAIL_AREA)
        self._sensor = ChangeSensor(self._thumbnail_size[::-1])
        self._calls: deque[_Call] = deque()
        self._waiting: deque[Sample] = deque()
        self._occupied_before = np.zeros(self._thumbnail_size[::-1], bool)

    def spans(self, frames: Iterable[tuple[int, Frame]]) -> Iterator[Span]:
        """Read numbered frames. The detector works ahead while the caller deals with a span."""
        latest: tuple[Frame, np.ndarray] | None = None
        called_at = 0.0
        for number, frame in _sampled(frames):
            grey = frame.grey(*self._grey_size)
            thumbnail = cv2.resize(grey, self._thumbnail_size, interpolation=cv2.INTER_AREA)
            cut = latest is None or is_cut(latest[1], thumbnail)
            gap = not cut and latest is not None and frame.time - latest[0].time > self._longest_step
            if latest and (cut or gap) and self._waiting:
                self._call(*latest)
            if cut:
                self._reference = thumbnail
            self._waiting.append(Sample(number, frame.time, grey))
            while len(self._waiting) > 2 and frame.time - self._waiting[0].time > _LOOK_BACK:
                self._waiting.popleft()
            waited = frame.time - called_at
            if cut or gap or waited >= _LONGEST_WAIT or (waited >= DETECT_INTERVAL and self._changed(thumbnail)):
                self._call(frame, thumbnail, cut, gap)
                called_at = frame.time
            latest = frame, thumbnail
            while len(self._calls) > _AHEAD or (self._calls and waited > _AHEAD * DETECT_INTERVAL):
                yield self._answered()
        if latest and self._waiting:
            self._call(*latest)
        while self._calls:
            yield self._answered()

    def _changed(self, thumbnail: np.ndarray) -> bool:
        return self._sensor.changed(difference(self._reference, thumbnail))

    def _call(self, frame: Frame, thumbnail: np.ndarray, cut: bool = False, gap: bool = False) -> None:
        picture, change = frame.rgb(), difference(self._reference, thumbnail)
        self._calls.append(_Call(list(self._waiting), picture, self._spotter.start(picture), change, cut, gap))
        self._waiting.clear()
        self._reference = thumbnail

    def _answered(self) -> Span:
        call = self._calls.popleft()
        found = call.answer()
        occupied = np.zeros_like(self._occupied_before)
        scale = np.tile(np.divide(self._thumbnail_size, self._size), 2)
        for left, top, right, bottom in (grown(found.boxes, 0.25) * scale).clip(0).astype(int):
            occupied[top : bottom + 1, left : right + 1] = True
        self._sensor.learn(call.change, occupied | self._occupied_before, call.samples[-1].time)
        self._occupied_before = occupied
        return Span(call.samples, call.picture, found, call.after_cut, call.after_gap)


def _sampled(frames: Iterable[tuple[int, Frame]]) -> Iterator[tuple[int, Frame]]:
    """Thin frames out to the sampling interval, but keep the last."""
    taken_at, skipped = -math.inf, None
    for number, frame in frames:
        if frame.time - taken_at >= SAMPLE_INTERVAL:
            taken_at, skipped = frame.time, None
            yield number, frame
        else:
            skipped = number, frame
    if skipped:
        yield skipped


def _fitted(width: int, height: int, area: int) -> tuple[int, int]:
    """The size divided by the least whole number that brings it near an area, as those scale fastest."""
    divisor = max(1, round(math.sqrt(width * height / area)))
    return max(1, width // divisor), max(1, height // divisor)
