"""Score tracks by how much they look like one vehicle.

Whitening is linear up to each track's length, so it is applied to the query, and the tracks stay raw in memory.
"""

from dataclasses import dataclass

import numpy as np

from roadsift.matching.vectors import unit
from roadsift.matching.whitening import joined
from roadsift.search.ranking import Marks
from roadsift.search.space import IdentitySpace
from roadsift.store.timeline import Timeline

SHORTLIST = 200
# Nine times in ten, no other vehicle scores higher than this. Small libraries are less well whitened.
_STRONG_TRACK, _STRONG_PHOTO, _STRONG_IN_ONE = 0.13, 0.21, 0.2
_RIDGE = 0.3


@dataclass(frozen=True, eq=False)
class Likeness:
    cosines: np.ndarray
    """For each slot."""
    strong: float
    """The least cosine of a hit that is not weak."""
    queries: np.ndarray
    """The whitened vehicle as it is compared with each camera."""


class Identities:
    def __init__(self, timeline: Timeline, space: IdentitySpace) -> None:
        self._timeline, self._space, self._cameras = timeline, space, timeline.camera_numbers
        self._looks, self._textures = timeline.vectors("look"), timeline.vectors("texture")

    def whitened(self, slots: np.ndarray) -> np.ndarray:
        return self._space.whitening(self._features(slots), self._cameras[slots])

    def like_track(self, slot: int, marks: Marks) -> Likeness:
        query = self.whitened(np.array([slot]))
        return self._likeness(query.repeat(len(self._timeline.cameras), 0), None, marks, _STRONG_TRACK)

    def like_photo(self, look: np.ndarray, texture: np.ndarray, marks: Marks) -> Likeness:
        """A photo's camera is unknown, so against each camera it is centred as that camera's tracks are."""
        photo = self._space.whitening.damp(joined(look, texture))
        return self._likeness(unit(photo - self._space.damped_means[0]), photo, marks, _STRONG_PHOTO)

    def reranked(self, slots: np.ndarray, likeness: Likeness) -> np.ndarray:
        """Order a shortlist by k-reciprocal re-ranking, which pays when a vehicle was seen many times."""
        from roadsift.matching.pipeline import Side, Steps, distances

        if not len(slots):
            return slots
        gallery = Side([self.whitened(slots)], self._cameras[slots])
        query = Side([likeness.queries[self._cameras[slots]].mean(0, keepdims=True)], np.array([-1]))
        (apart,) = next(distances(query, gallery, Steps(rerank=True)))
        return slots[np.argsort(apart, kind="stable")]

    def _likeness(self, queries: np.ndarray, photo: np.ndarray | None, marks: Marks, strong: float) -> Likeness:
        space, cameras, marked = self._space, self._cameras, self.whitened(marks.slots)
        cosines = np.einsum("ij,ij->i", marked, queries[cameras[marks.slots]])
        share, more = _moved_by_marks(marked, cosines, marks.is_right)
        sought = space.whitening.damp(np.array([more + share * queries[0]] if photo is None else [more, photo]))
        # Features are the scaled look, then the texture.
        width = self._looks.width
        products = self._looks.times(joined(sought[:, :width], sought[:, :0]))[:, : len(cameras)]
        products += self._textures.times(sought[:, width:])[:, : len(cameras)]
        products -= (sought @ space.whitening.means.T)[:, cameras]
        lengths, leanings = self._timeline.derived("whitened", space.keys[cameras], self._measured).T
        if photo is not None:
            distances = np.linalg.norm(photo - space.damped_means[0], axis=1).clip(1e-12)
            products[0] += share * (products[1] - leanings) / distances[cameras]
        return Likeness(
            (products[0] / lengths).clip(-1, 1), strong + _STRONG_IN_ONE / space.size, share * queries + more
        )

    def _measured(self, slots: np.ndarray) -> np.ndarray:
        """Each track's length once whitened, and its dot product there with the mean of its camera."""
        whitening, cameras = self._space.whitening, self._cameras[slots]
        centred = self._features(slots)
        centred -= whitening.means[cameras]
        taken = np.square(centred @ whitening.directions.T) @ (whitening.damping * (2 - whitening.damping))
        lengths = np.sqrt((np.einsum("ij,ij->i", centred, centred) - taken).clip(1e-12))
        return np.column_stack([lengths, np.einsum("ij,ij->i", centred, self._space.damped_means[1][cameras])])

    def _features(self, slots: np.ndarray) -> np.ndarray:
        return joined(self._looks[slots], self._textures[slots])


def _moved_by_marks(marks: np.ndarray, cosines: np.ndarray, is_right: np.ndarray) -> tuple[float, np.ndarray]:
    """The unit vector that best scores the query and the right marks 1, and the wrong ones 0 (ridge regression).

    It is given as a share of the query and a vector to add. `cosines` are those of the marks with the query.
    """
    gram = np.block([[np.ones((1, 1)), cosines[None]], [cosines[:, None], marks @ marks.T]])
    weights = np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), np.append(1.0, is_right))
    weights /= np.sqrt(np.abs(weights @ gram @ weights))
    return float(weights[0]), (weights[1:] @ marks).astype(np.float32)
