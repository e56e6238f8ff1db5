"""The way that each vehicle took on the ground: how it bends, and how fast it was driven."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from roadsift.tracks.ground import Ground
from roadsift.tracks.trails import Trails, at_shares

_STRETCHES = 10


@dataclass(frozen=True, eq=False)
class Courses:
    """Angles are in degrees, positive to the driver's left. Speeds are in vehicle sizes a second."""

    angles: np.ndarray
    """From the heading of the first quarter to that of the last."""
    steadiness: np.ndarray
    """1 if all bends are to one side, and 0 if they cancel out."""
    bend_times: np.ndarray
    """When it is farthest from the line between its ends."""
    travels: np.ndarray
    speeds: np.ndarray
    """The median along the way, which a wait does not lower."""
    lowest_speeds: np.ndarray

    @classmethod
    def of(cls, trails: Trails, ground: Ground) -> Self:
        values = np.dstack([ground.places(trails.boxes), trails.times])
        values = at_shares(values, ground.whole_shares(trails.boxes, 4 * _STRETCHES + 1))
        places, times = values[..., :2], values[..., 2]

        stretches = np.diff(places[:, ::4], axis=1)
        speeds = np.linalg.norm(stretches, axis=-1) / np.diff(times[:, ::4]).clip(1e-3)
        bends = angles_between(stretches[:, :-1], stretches[:, 1:])
        offsets = places - places[:, :1]
        apex = np.abs(_cross(offsets, offsets[:, -1:])).argmax(1)
        return cls(
            angles=angles_between(offsets[:, _STRETCHES], offsets[:, -1] - offsets[:, -1 - _STRETCHES]),
            steadiness=np.abs(bends.sum(1)) / np.abs(bends).sum(1).clip(1e-6),
            bend_times=times[np.arange(len(times)), apex],
            travels=np.linalg.norm(offsets, axis=-1).max(1),
            speeds=np.median(speeds, 1),
            lowest_speeds=speeds.min(1),
        )


def angles_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.degrees(np.arctan2(_cross(a, b), (a * b).sum(-1)))


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
