"""Hold the whitened vectors of a whole library in little memory, and make their likenesses comparable."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from roadsift.matching.balancing import Balance
from roadsift.matching.vectors import query_blocks, unit
from roadsift.matching.whitening import damped

Reader = Callable[[Collection[str] | None], Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]]
"""Gives batches of (ids, camera numbers, joined features): of the tracks named or, for None, of all."""

_NUMBERS, _LEAST_WIDTH = 50_000_000, 512
_SAMPLE = 2048
_CROWD, _CROWD_SHARE = 8, 0.03
_ODDNESS = 0.3
"""Two of a rare kind, such as ambulances, look alike for that alone. Vectors shrink by this power of their oddness."""


def comparable(ids: Sequence[str], read: Reader, whitening: Balance, sightings: int) -> np.ndarray:
    """A vector for each id, in order, such that a given dot product says as much of one vehicle as of another.

    In a large library, only the main directions are kept.

    Args:
        sightings: How many of the tracks may show one vehicle.
    """
    places = {one: place for place, one in enumerate(ids)}
    directions = _directions(ids, read, whitening)
    kept = np.zeros((len(ids), whitening.means.shape[1] if directions is None else len(directions)), np.float32)
    oddness = np.ones(len(ids), np.float32)
    for names, cameras, features in read(None):
        rows = np.array([places.get(name, -1) for name in names], int)
        rows, cameras, features = rows[rows >= 0], cameras[rows >= 0], features[rows >= 0]
        vectors = whitening(features, cameras)
        kept[rows] = vectors if directions is None else unit(vectors @ directions.T)
        oddness[rows] = np.linalg.norm(features - whitening.means[cameras], axis=1).clip(1e-6)
    kept *= (_rarities(kept, sightings) * (np.median(oddness) / oddness) ** _ODDNESS).clip(0.5, 1.5)[:, None]
    return kept


def _directions(ids: Sequence[str], read: Reader, whitening: Balance) -> np.ndarray | None:
    width = max(_LEAST_WIDTH, _NUMBERS // len(ids))
    if width >= whitening.means.shape[1]:
        return None
    # Ids are hashes, so the highest are a fair sample. The whitening has been fitted to the lowest.
    sample = [whitening(features, cameras) for _, cameras, features in read(sorted(ids)[-_SAMPLE:])]
    return damped(np.vstack(sample), width, 1)[0]


def _rarities(vectors: np.ndarray, sightings: int) -> np.ndarray:
    """A factor for each unit vector, below 1 if many other vehicles look like it and above if few do."""
    cohort = vectors[spread_over(len(vectors), _SAMPLE)]
    # A track itself and its partners are no sign of a crowd.
    partners = int(np.ceil((sightings - 1) * len(cohort) / len(vectors)))
    crowd = max(_CROWD, int(_CROWD_SHARE * len(cohort)))
    if len(cohort) < 3 * (partners + crowd):
        return np.ones(len(vectors), np.float32)
    levels, last = [], 1 + partners + crowd
    for rows in query_blocks(len(vectors), len(cohort)):
        nearest = np.sort(np.partition(vectors[rows] @ cohort.T, -last)[:, -last:])
        levels.append(nearest[:, :crowd].mean(1).clip(1e-6))
    level = np.hstack(levels)
    return np.sqrt(np.median(level) / level)


def spread_over(count: int, most: int) -> np.ndarray:
    """At most `most` of the numbers below `count`, evenly apart."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
