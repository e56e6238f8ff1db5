"""Judge what a thing is from all its detections and its look together, never from one frame's class."""

from dataclasses import dataclass

import numpy as np

from roadsift.inference.detections import KINDS, PERSON, TWO_WHEELERS, VEHICLES
from roadsift.tracks.boxes import centres, sizes
from roadsift.tracks.labels import TYPES
from roadsift.tracks.path import KeyFrames

_SURE, _SURE_AT_ONCE = 0.88, 0.98
_TRAVEL = 1.5
# The detector's classes under which each type turns up.
_SEEN_AS = {
    "bicycle": {"bicycle", "motorbike", "person"},
    "motorbike": {"bicycle", "motorbike", "person"},
    "car": {"car"},
    "van": {"car", "truck", "bus"},
    "pickup": {"car", "truck"},
    "bus": {"bus"},
    "truck": {"truck"},
    "semi-trailer": {"truck"},
}
_FITS = np.array([[kind in _SEEN_AS[name] for kind in KINDS] for name in TYPES])
# The detector is often wrong, so a clear look must be able to overrule it.
_DISSENT = 0.15


@dataclass(frozen=True)
class Evidence:
    kinds: np.ndarray | None = None
    """The detector's mean probability for each of KINDS; None for a ready-made crop."""
    needs: float = 0.0
    """The thing is kept if its look is that of a vehicle with at least this probability."""

    def types(self, by_look: np.ndarray) -> np.ndarray | None:
        """The probability of each of TYPES, or None if this is no vehicle."""
        if by_look.sum() < self.needs:
            return None
        if self.kinds is None:
            return by_look
        joined = by_look * (_DISSENT + _FITS @ self.kinds)
        return joined / joined.sum() * by_look.sum()


def weigh(kinds: np.ndarray, path: KeyFrames, is_whole: bool) -> Evidence | None:
    """The evidence from a pass's detections, (n, len(KINDS)); None if it is not worth a look."""
    vehicle, mean = np.sort(kinds[:, VEHICLES].sum(1))[::-1], kinds.mean(0)
    if len(vehicle) == 1:
        return Evidence(mean, 0.5) if is_whole and vehicle[0] >= _SURE_AT_ONCE else None
    # The best quarter, because a vehicle is small or half hidden for much of its pass.
    if vehicle[: max(2, len(vehicle) // 4)].mean() >= _SURE:
        # Walking legs are often taken for a bicycle.
        return Evidence(mean, 0.5 if KINDS[mean.argmax()] in ("bicycle", "person") else 0.0)
    # From above, a detector takes a car for a phone or a toaster. Those do not cross a road.
    travel = np.linalg.norm(np.ptp(centres(path.boxes), axis=0)) / sizes(path.boxes).mean()
    afoot = mean[PERSON] > 2 * mean[TWO_WHEELERS].sum() and mean.argmax() == PERSON
    if not afoot and travel >= _TRAVEL and (kinds.sum(1) >= _SURE).sum() >= 2:
        return Evidence(mean, 0.9)
    return None
