"""Tell vehicles apart without labels, by taking out what all pictures from a camera have in common."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_RANK = 256
# A camera's mean is pulled towards the overall mean, and that towards zero, as if by this many more tracks.
_PULL = 2
# Directions with less than this share of the variance are left alone. With few tracks, more are.
_SHRINKAGE, _SHRINKAGE_OF_ONE = 8e-4, 0.3


@dataclass(frozen=True)
class Whitening:
    means: np.ndarray
    """(cameras, width)"""
    directions: np.ndarray
    """(rank, width), orthonormal: where features vary most."""
    damping: np.ndarray
    """(rank,): the share of each direction that is taken out."""

    @classmethod
    def fit(cls, sums: np.ndarray, counts: np.ndarray, sample: np.ndarray, cameras: np.ndarray) -> Self:
        """From each camera's sum and count of features, and a sample of them with the camera of each."""
        overall = sums.sum(0) / (counts.sum() + _PULL)
        means = ((sums + _PULL * overall) / (counts[:, None] + _PULL)).astype(np.float32)
        centred = sample - means[cameras]
        # There are fewer samples than dimensions, so the small Gram matrix gives the same directions sooner.
        squares, mixes = (part[..., ::-1][..., :_RANK] for part in np.linalg.eigh(centred @ centred.T))
        total = np.square(centred).sum()
        real = squares > 1e-6 * total
        directions = (mixes[:, real] / np.sqrt(squares[real])).T @ centred
        floor = total * (_SHRINKAGE + _SHRINKAGE_OF_ONE / len(sample))
        return cls(means, directions, (1 - np.sqrt(floor / (squares[real] + floor))).astype(np.float32))

    def __call__(self, features: np.ndarray, cameras: np.ndarray) -> np.ndarray:
        """Unit vectors, whose dot product is the likeness of two vehicles."""
        centred = features - self.means[cameras]
        white = centred - (centred @ self.directions.T * self.damping) @ self.directions
        return white / np.linalg.norm(white, axis=-1, keepdims=True).clip(1e-12)
