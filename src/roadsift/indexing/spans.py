"""Choose the frames that the detector sees, and hand them on with the frames between."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from roadsift.footage.frames import Frame
from roadsift.indexing.change import ChangeSensor, difference, is_cut
from roadsift.indexing.glimpses import Glimpse, Sample, glimpses
from roadsift.inference.detections import Detections, Spotter

LOWEST_FPS = 2.0
"""Below this rate, a vehicle may move too far between frames to be followed."""
_PATIENCE = 0.85
"""The most seconds between calls while things move."""
_HURRIED = 0.3
"""About so many while something moves by more than its own length in that time."""
_ONSET = 0.15
"""After stillness, the first call comes this long into a change. Then each waits as long as the change has lasted."""
_STILL_AFTER = 1.0
_GLANCE = 0.2
"""While nothing changes, frames are looked at this far apart."""
_RECHECK = 30.0
"""A picture that has not changed is shown to the detector after this long, and then ever more seldom."""
_LOOK_BACK = 1.2
_GAP, _GAP_IN_FRAMES = 1.5, 3
# Calls under way, and for how many seconds of footage. Fixed, so that the sensor learns alike on every machine.
_AHEAD, _AHEAD_SECONDS = 6, 3.0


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
        self._spotter, self._size, self._fps = spotter, (width, height), fps
        self._longest_step = longest_step(fps)
        self._sensor = ChangeSensor()
        self._calls: deque[_Call] = deque()
        self._waiting: deque[Glimpse] = deque()
        self._latest: Glimpse | None = None
        self._called_at = self._changed_at = self._onset = -math.inf

    def spans(self, frames: Iterable[tuple[int, Frame]]) -> Iterator[Span]:
        """Read numbered frames. The detector works ahead while the caller deals with a span."""
        unseen: list[Glimpse] = []
        for glimpse in glimpses(frames, *self._size, self._fps):
            if self._latest and self._latest.time - self._changed_at >= _STILL_AFTER:
                if glimpse.time - self._latest.time < _GLANCE:
                    unseen.append(glimpse)
                    continue
                is_unbroken = glimpse.time - self._latest.time <= self._longest_step
                if is_unbroken and not self._sensor.changed(self._change(glimpse)):
                    self._waiting += unseen
                    unseen = []
            for one in [*unseen, glimpse]:
                self._look(one)
            unseen = []
            while len(self._calls) > _AHEAD or (self._calls and glimpse.time - self._called_at > _AHEAD_SECONDS):
                yield self._answered()
        for one in unseen:
            self._look(one)
        if self._waiting:
            self._call()
        while self._calls:
            yield self._answered()

    def _look(self, glimpse: Glimpse) -> None:
        before, self._latest, now = self._latest, glimpse, glimpse.time
        cut = before is None or is_cut(before.thumbnail, glimpse.thumbnail)
        step = now - before.time if before else 0.0
        gap = not cut and step > self._longest_step
        if (cut or gap) and self._waiting:
            self._call()
        if cut:
            self._reference, self._changed_at, self._onset = glimpse, now, -math.inf
        self._waiting.append(glimpse)
        while len(self._waiting) > 2 and now - self._waiting[0].time > _LOOK_BACK:
            self._waiting.popleft()
        if cut or gap or self._is_due(glimpse, step):
            self._call(cut, gap)

    def _is_due(self, glimpse: Glimpse, step: float) -> bool:
        """`step` is the time since the frame before, and so about that until the next."""
        now, change = glimpse.time, self._change(glimpse)
        if not self._sensor.changed(change):
            return now - self._called_at >= max(_RECHECK, self._called_at - self._changed_at)
        if now - self._changed_at > _STILL_AFTER:
            self._onset = now
        self._changed_at, waited = now, now - max(self._called_at, self._onset)
        if self._sensor.outpaced(change) and waited + step / 2 >= _HURRIED:
            return True
        # Between slow frames, a vehicle may have come and gone.
        is_sudden = step > _ONSET and now == self._onset
        return is_sudden or waited + step > _PATIENCE or waited >= max(self._called_at - self._onset, _ONSET)

    def _change(self, glimpse: Glimpse) -> np.ndarray:
        return difference(self._reference.thumbnail, glimpse.thumbnail)

    def _call(self, cut: bool = False, gap: bool = False) -> None:
        """On the last of the waiting frames."""
        glimpse, samples = self._waiting[-1], [one.sample for one in self._waiting]
        picture = glimpse.frame.rgb()
        self._calls.append(_Call(samples, picture, self._spotter.start(picture), self._change(glimpse), cut, gap))
        self._waiting.clear()
        self._sensor.restart()
        self._reference, self._called_at = glimpse, glimpse.time

    def _answered(self) -> Span:
        call = self._calls.popleft()
        found = call.answer()
        self._sensor.learn(call.change, found.boxes / np.tile(self._size, 2), call.samples[-1].time)
        return Span(call.samples, call.picture, found, call.after_cut, call.after_gap)
