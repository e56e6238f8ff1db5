"""Read a general detector's output as road users: one box each, riders included."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roadsift.errors import UsageError
from roadsift.inference.detector import Detector
from roadsift.tracks.boxes import areas, centres, iou, sizes

KINDS = ("bicycle", "motorbike", "car", "bus", "truck", "person", "other")
TWO_WHEELERS, VEHICLES, PERSON, OTHER = slice(0, 2), slice(0, 5), 5, 6
_SPELLINGS = {"motorcycle": "motorbike", "van": "car", "vehicle": "car", "lorry": "truck"}

_FLOOR = 0.3
_SAME_THING = 0.5


@dataclass(frozen=True)
class Detections:
    boxes: np.ndarray
    """(n, 4): left, top, right and bottom, in pixels."""
    kinds: np.ndarray
    """(n, len(KINDS)): the probability of each."""

    @property
    def vehicle(self) -> np.ndarray:
        """The probability of being a vehicle."""
        return self.kinds[:, VEHICLES].sum(1).clip(max=1)

    @property
    def strength(self) -> np.ndarray:
        """The probability of being anything at all."""
        return self.kinds.sum(1).clip(max=1)


class Spotter:
    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        names = [_SPELLINGS.get(label.lower(), label.lower()) for label in detector.labels]
        self._members = np.array([[name == kind for name in names] for kind in KINDS])
        self._members[OTHER] = ~self._members.any(0)
        if not self._members[VEHICLES].any():
            raise UsageError(f"The detector knows none of these classes: {', '.join(KINDS[VEHICLES])}.")

    def start(self, picture: np.ndarray) -> Callable[[], Detections]:
        """Begin on an RGB picture. Calling the result waits for the answer."""
        answer = self._detector.start(picture)
        return lambda: self._read(*answer())

    def _read(self, boxes: np.ndarray, scores: np.ndarray) -> Detections:
        kinds = (scores[:, None] * self._members).max(-1).astype(float)
        likely = (kinds.sum(1) > _FLOOR) & (sizes(boxes).min(1) >= 2)
        found = _with_riders(_fused(Detections(boxes[likely], kinds[likely])))
        return _fused(found)


def _fused(found: Detections) -> Detections:
    """Replace the boxes of one thing by their weighted mean. A vehicle wins over anything else in its place."""
    rank = found.vehicle + 0.5 * found.strength
    overlap = iou(found.boxes[:, None], found.boxes[None])
    groups, free = [], np.ones(len(rank), bool)
    kept = []
    for best in np.argsort(-rank):
        if free[best]:
            groups.append(free & (overlap[best] >= _SAME_THING))
            free &= ~groups[-1]
            kept.append(best)
    weights = np.reshape(groups, (len(kept), len(rank))) * rank
    return Detections(weights @ found.boxes / weights.sum(1, keepdims=True), found.kinds[kept])


def _with_riders(found: Detections) -> Detections:
    """Join each bicycle or motorbike with the people on it, who also make it more likely."""
    boxes, kinds, likeliest = found.boxes.copy(), found.kinds.copy(), found.kinds.argmax(1)
    afoot = likeliest == PERSON
    for bike in np.flatnonzero(likeliest < TWO_WHEELERS.stop):
        left, top, right, bottom = box = found.boxes[bike]
        x, y = centres(boxes).T
        seated = (left < x) & (x < right) & (y < (top + bottom) / 2) & (boxes[:, 3] > top)
        riders = afoot & seated & (areas(boxes) < 3 * areas(box))
        if riders.any():
            together = np.vstack([box, boxes[riders]])
            boxes[bike] = [*together[:, :2].min(0), *together[:, 2:].max(0)]
            sure, rider = found.vehicle[bike], kinds[riders, PERSON].max()
            kinds[bike] = 0
            kinds[bike, VEHICLES] = found.kinds[bike, VEHICLES] * (1 + (1 - sure) * rider)
            afoot &= ~riders
    kept = afoot | (likeliest != PERSON)
    return Detections(boxes[kept], kinds[kept])
