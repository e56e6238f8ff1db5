"""Compare a query with whole tracks of gallery images."""

import numpy as np

from roadsift.matching.vectors import query_blocks, squared_distances, unit

# The 2021 AI City winner's values, for squared distances.
_NEAR, _SOFTENING = 0.6, 0.01
# Too small to reorder float32 distances, and large enough for float64 to hold.
_TIE_BREAK = 1e-8


class Tracks:
    """The gallery's images, grouped by track. One whose track is negative is a track alone."""

    def __init__(self, labels: np.ndarray) -> None:
        labels = np.where(labels < 0, -1 - np.arange(len(labels)), labels)
        _, self.of_image, self._sizes = np.unique(labels, return_inverse=True, return_counts=True)
        self._order = np.argsort(self.of_image, kind="stable")
        self._starts = self._sizes.cumsum() - self._sizes

    def image_to_track(self, block: np.ndarray) -> np.ndarray:
        """Give each image the mean of its track's two least distances. Its own distance only breaks ties."""
        grouped = block.take(self._order, axis=1)
        least = self._least(grouped)
        is_least = grouped == self._spread(least)
        repeated = np.add.reduceat(is_least, self._starts, axis=1, dtype=np.int32) > 1
        second = np.where(repeated | (self._sizes == 1), least, self._least(np.where(is_least, np.inf, grouped)))
        return ((least + second) / 2).take(self.of_image, axis=1) + _TIE_BREAK * block.astype(np.float64)

    def weighted_features(self, query: np.ndarray, gallery: np.ndarray) -> np.ndarray:
        """A unit vector for each track, in which the images nearest to the track's likely queries count most."""
        grouped = gallery[self._order]
        weights = 1 / (self._distances_to_likely_queries(query, grouped) + _SOFTENING)
        grouped *= weights[:, None]
        return unit(np.add.reduceat(grouped, self._starts))

    def _distances_to_likely_queries(self, query: np.ndarray, grouped: np.ndarray) -> np.ndarray:
        """Each image's mean squared distance to the queries near its track, or else to the track's nearest."""
        sums, to_nearest = np.zeros(len(grouped)), np.zeros(len(grouped))
        counts, best = np.zeros(len(self._sizes)), np.full(len(self._sizes), np.inf)
        for queries in query_blocks(len(query), len(grouped)):
            block = squared_distances(query[queries], grouped)
            least = self._least(block)
            sums += (block * self._spread(least < _NEAR)).sum(0)
            counts += (least < _NEAR).sum(0)
            nearer = self._spread(least.min(0) < best)
            to_nearest[nearer] = block[self._spread(least.argmin(0))[nearer], nearer]
            best = np.minimum(best, least.min(0))
        return np.where(self._spread(counts > 0), sums / self._spread(counts.clip(1)), to_nearest)

    def _least(self, grouped: np.ndarray) -> np.ndarray:
        return np.minimum.reduceat(grouped, self._starts, axis=1)

    def _spread(self, per_track: np.ndarray) -> np.ndarray:
        return per_track.repeat(self._sizes, axis=-1)
