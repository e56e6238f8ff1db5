"""Estimate dot products with many vectors from one bit for each of their values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_KEPT = 0.45
"""The share of a query's values that is compared. The small ones would add more noise than they tell."""
_GAIN = 1.4
"""The values of embeddings are correlated, so signs that agree say this much more than they would by themselves."""
_BLOCK = 3 * 2**15
"""Words at a time, so that they stay in the processor's cache."""


def sketched(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their signs as (words, vectors), and the mean size of each one's values."""
    return _packed(vectors > 0).T, np.abs(vectors).mean(1)


@dataclass(frozen=True, eq=False)
class Probe:
    """A query, as the signs of its largest values."""

    signs: np.ndarray
    kept: np.ndarray
    count: int
    size: float

    @classmethod
    def of(cls, query: np.ndarray) -> Self:
        sizes, place = np.abs(query), int(len(query) * (1 - _KEPT))
        is_kept = sizes >= np.partition(sizes, place)[place]
        signs, kept = _packed(np.stack([query > 0, is_kept]))[:, :, None]
        return cls(signs, kept, int(is_kept.sum()), _GAIN * float(sizes[is_kept].mean()))

    def products(self, signs: np.ndarray, sizes: np.ndarray, every: int = 1) -> np.ndarray:
        """With the vectors of a sketch; more roughly if only one word in `every` is compared."""
        signs, own, kept = signs[::every], self.signs[::every], self.kept[::every]
        # A few whole rows at a time, in one buffer, is several times as quick as blocks of columns.
        step = min(max(_BLOCK // max(len(sizes), 1), 1), len(signs))
        differing, buffer = np.zeros(len(sizes), np.uint16), np.empty((step, len(sizes)), np.uint64)
        for first in range(0, len(signs), step):
            some = slice(first, first + step)
            words = np.bitwise_xor(signs[some], own[some], out=buffer[: len(signs[some])])
            words &= kept[some]
            # Bytes are summed quickest, and hold the counts of three words.
            differing += np.add.reduce(np.bitwise_count(words), 0, np.uint8 if step <= 3 else np.uint16)
        whole, compared = self.count * self.size, max(int(np.bitwise_count(kept).sum()), 1)
        return (differing * np.float32(-2 * whole / compared) + np.float32(whole)) * sizes


def main_axes(deviations: np.ndarray, rank: int) -> np.ndarray:
    """(rank, width), orthonormal: roughly the directions in which some vectors vary most."""
    axes = np.random.default_rng(0).standard_normal((deviations.shape[1], min(rank, *deviations.shape)), np.float32)
    for _ in range(3):
        axes = np.linalg.qr(deviations.T @ (deviations @ axes))[0]
    return np.ascontiguousarray(axes.T)


def _packed(bits: np.ndarray) -> np.ndarray:
    packed = np.packbits(bits, -1)
    if short := -packed.shape[-1] % 8:
        packed = np.pad(packed, ((0, 0), (0, short)))
    return packed.view(np.uint64)
