"""Which vehicles are close to each other in the picture at the same moment."""

from collections.abc import Sequence

import numpy as np

from roadsift.tracks.boxes import centres
from roadsift.tracks.motion import NEAREST
from roadsift.tracks.path import KeyFrames
from roadsift.tracks.trails import at_shares, sides

_CANDIDATES = 32
"""How many of the next tracks to start each track is compared with."""
_POINTS, _MOMENTS = 16, 8
_CLOSE = 2.0
"""The distance, in vehicle sizes, at which the strength has halved."""
_TOGETHER = 0.5
"""The seconds that two must share to count fully."""
_LEAST_STRENGTH = 0.1


def nearby(paths: Sequence[KeyFrames]) -> tuple[np.ndarray, np.ndarray]:
    """For the paths of one recording: (paths, NEAREST) indices, and strengths from 0 to 1. Missing ones have 0."""
    starts, ends = np.array([path.times[[0, -1]] for path in paths]).T
    boxes = np.array([path.at_times(np.linspace(path.times[0], path.times[-1], _POINTS)) for path in paths])
    order, found = np.argsort(starts, kind="stable"), []
    for step in range(1, _CANDIDATES + 1):
        a, b = order[:-step], order[step:]
        a, b = a[starts[b] < ends[a]], b[starts[b] < ends[a]]
        moments = np.linspace(starts[b], np.minimum(ends[a], ends[b]), _MOMENTS, axis=1)
        one, other = (
            at_shares(boxes[at], (moments - starts[at, None]) / (ends - starts)[at, None].clip(1e-6)) for at in (a, b)
        )
        # Over the smaller, since a box of another size is at another distance from the camera.
        apart = np.linalg.norm(centres(one) - centres(other), axis=-1) / np.minimum(sides(one), sides(other))
        close = 1 / (1 + (apart / _CLOSE) ** 4)
        strength = (close.max(1) + close.mean(1)) / 2 * ((moments[:, -1] - moments[:, 0]) / _TOGETHER).clip(max=1)
        found += [np.array([own, near, strength])[:, strength >= _LEAST_STRENGTH] for own, near in ((a, b), (b, a))]
    pairs = np.hstack(found)
    own, near, strength = pairs[:, np.lexsort((-pairs[2], pairs[0]))]
    rank = np.arange(len(own)) - own.searchsorted(own)
    indices, strengths, kept = np.zeros((len(paths), NEAREST), int), np.zeros((len(paths), NEAREST)), rank < NEAREST
    places = own[kept].astype(int), rank[kept]
    indices[places], strengths[places] = near[kept], strength[kept]
    return indices, strengths
