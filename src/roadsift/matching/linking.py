"""Decide without labels which tracks from different cameras are one vehicle."""

from collections import defaultdict
from itertools import combinations

import numpy as np

from roadsift.matching.vectors import query_blocks

_LEAST_LIKENESS = 0.08


def link_cameras(features: np.ndarray, cameras: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """A vehicle number for each track, from whitened unit features.

    Tracks that are each other's best match between two cameras are joined, surest first. A join is passed over if
    it would give one vehicle two tracks that are known to differ: a row of `apart`.
    """
    members = [np.flatnonzero(cameras == camera) for camera in np.unique(cameras)]
    links = [link for one, other in combinations(members, 2) for link in _mutual_best(features, one, other)]
    vehicle, tracks_of = np.arange(len(features)), {track: {track} for track in range(len(features))}
    rivals: dict[int, set[int]] = defaultdict(set)
    for one, other in apart.tolist():
        rivals[one].add(other)
        rivals[other].add(one)
    for _, one, other in sorted(links, reverse=True):
        kept, gone = vehicle[one], vehicle[other]
        if kept != gone and rivals[kept].isdisjoint(tracks_of[gone]):
            vehicle[list(tracks_of[gone])] = kept
            tracks_of[kept] |= tracks_of.pop(gone)
            rivals[kept] |= rivals.pop(gone, set())
    return np.unique(vehicle, return_inverse=True)[1]


def _mutual_best(features: np.ndarray, one: np.ndarray, other: np.ndarray) -> list[tuple[float, int, int]]:
    (onward, likeness), (back, _) = _best(features[one], features[other]), _best(features[other], features[one])
    sure = (back[onward] == np.arange(len(one))) & (likeness >= _LEAST_LIKENESS)
    return list(zip(likeness[sure].tolist(), one[sure].tolist(), other[onward[sure]].tolist(), strict=True))


def _best(queries: np.ndarray, gallery: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    best = np.hstack([(queries[rows] @ gallery.T).argmax(1) for rows in query_blocks(len(queries), len(gallery))])
    return best, np.einsum("ij,ij->i", queries, gallery[best])
