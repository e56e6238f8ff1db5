"""Pick the few pictures in which a vehicle is seen best."""

from dataclasses import dataclass

import numpy as np

from roadsift.indexing.infrared import sample_of
from roadsift.tracks.boxes import areas, covered, cut_out, edges_touched

_MOST_VIEWS = 3
_SECONDS_APART = 0.75
_LEAST_SHARE_OF_BEST = 0.5


@dataclass(frozen=True)
class Candidate:
    quality: float
    time: float
    box: np.ndarray
    pixels: np.ndarray
    scene: np.ndarray
    """A sample of the whole picture."""


def candidate(quality: float, time: float, box: np.ndarray, picture: np.ndarray) -> Candidate:
    return Candidate(quality, time, box, cut_out(picture, box), sample_of(picture))


class BestViews:
    """The best views offered so far, no two of them from the same moment."""

    def __init__(self) -> None:
        self._kept: list[Candidate] = []

    def offer(self, quality: float, time: float, box: np.ndarray, picture: np.ndarray) -> None:
        rivals = [view for view in self._kept if abs(view.time - time) < _SECONDS_APART]
        if not rivals and len(self._kept) == _MOST_VIEWS:
            rivals = self._kept[-1:]
        if all(quality > rival.quality for rival in rivals):
            others = [view for view in self._kept if all(view is not rival for rival in rivals)]
            others.append(candidate(quality, time, box, picture))
            self._kept = sorted(others, key=lambda view: -view.quality)

    def best(self) -> list[Candidate]:
        return [view for view in self._kept if view.quality >= _LEAST_SHARE_OF_BEST * self._kept[0].quality]


def qualities(boxes: np.ndarray, scores: np.ndarray, width: int, height: int) -> np.ndarray:
    """How good a view each box of one picture gives: large, sure, whole and not behind another."""
    in_front = (boxes[None, :, 3] > boxes[:, None, 3]) & (scores[None] > 0.7)
    hidden = (covered(boxes[:, None], boxes[None]) * in_front).sum(1).clip(max=0.9)
    return np.sqrt(areas(boxes)) * scores * (1 - hidden) * 0.5 ** edges_touched(boxes, width, height)
