"""Whitening for journeys: look and texture each on its own, so that what is alike in both counts twice.

It tells more pairs apart than the joint whitening of searches, but cannot be applied to a query alone.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from roadsift.matching.vectors import unit
from roadsift.matching.whitening import Whitening, damped

_LOOK_SHARE = 0.2
_RANK = 256
_SHRINKAGE, _SHRINKAGE_OF_ONE = 5e-4, 1.2
_EVENING, _EVENING_PULL = 0.25, 10
"""Each feature is divided by this power of its variance, pulled towards the mean one as if by so many more tracks."""


@dataclass(frozen=True)
class _Part:
    columns: slice
    share: float
    scales: np.ndarray
    whitening: Whitening

    @classmethod
    def fit(cls, deviations: np.ndarray, columns: slice, share: float) -> Self:
        count, variances = len(deviations), np.square(deviations[:, columns]).mean(0) + 1e-12
        scales = (count * variances / variances.mean() + _EVENING_PULL) ** -_EVENING
        shrinkage = _SHRINKAGE + _SHRINKAGE_OF_ONE / count**1.5
        directions, damping = damped(deviations[:, columns] * scales, _RANK, shrinkage)
        if len(damping) == _RANK:
            damping = 1 - (1 - damping) / (1 - damping[-1])  # no step between the last direction and those beyond it
        return cls(columns, share, scales, Whitening(np.empty(0), directions, damping))

    def __call__(self, deviations: np.ndarray) -> np.ndarray:
        return self.share**0.5 * unit(self.whitening.damp(deviations[:, self.columns] * self.scales))


@dataclass(frozen=True)
class Balance:
    means: np.ndarray
    """(cameras, width)"""
    parts: list[_Part]

    @classmethod
    def fit(cls, means: np.ndarray, sample: np.ndarray, cameras: np.ndarray, look_width: int) -> Self:
        """From a sample of joined features, with the camera of each."""
        deviations, parts = sample - means[cameras], (slice(look_width), slice(look_width, None))
        shares = zip(parts, (_LOOK_SHARE, 1 - _LOOK_SHARE), strict=True)
        return cls(means, [_Part.fit(deviations, columns, share) for columns, share in shares])

    def __call__(self, features: np.ndarray, cameras: np.ndarray) -> np.ndarray:
        """Unit vectors, whose dot product is the likeness of two vehicles."""
        deviations = features - self.means[cameras]
        return np.hstack([part(deviations) for part in self.parts])
