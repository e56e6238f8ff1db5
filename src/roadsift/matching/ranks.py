"""Score the rankings of sentence retrieval. Tied tracks count as they would on average over all their orders."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

_RECALLS = (5, 10, 25)
_NAMES = ("MRR", *(f"recall{rank}" for rank in _RECALLS), "mAP")


def rank_figures(scores: Iterable[np.ndarray], answers: Sequence[np.ndarray]) -> dict[str, float]:
    """Means over the queries, and beside them those of chance.

    Each query has a row of scores, highest best, and the places in that row of its right tracks. MRR and recall go by
    the first right track, and MRR has no cut-off.
    """
    found, lucky, by_chance = [], [], cache(lambda count, right: _figures(np.zeros(count), np.arange(right)))
    for row, right in zip(scores, answers, strict=True):
        found.append(_figures(row, right))
        lucky.append(by_chance(len(row), len(right)))
    names = [*_NAMES, *(f"chance_{name.replace('recall', 'at')}" for name in _NAMES)]
    return dict(zip(names, np.hstack([found, lucky]).mean(0).tolist(), strict=True))


def _figures(row: np.ndarray, right: np.ndarray) -> list[float]:
    # A tie is a run of equal scores. Only those that hold a right track matter.
    levels, hits = np.unique(-row[right], return_counts=True)
    ordered = np.sort(-row)
    ahead = np.searchsorted(ordered, levels)
    sizes = np.searchsorted(ordered, levels, side="right") - ahead

    passed = np.arange(sizes[0] - hits[0] + 1)
    right_next = hits[0] / (sizes[0] - passed)
    first_here = right_next * np.r_[1, np.cumprod(1 - right_next)[:-1]]
    ranks = ahead[0] + passed + 1

    tie = np.repeat(np.arange(len(sizes)), sizes)
    within = np.arange(len(tie)) - (sizes.cumsum() - sizes)[tie]
    right_so_far = (hits.cumsum() - hits + 1)[tie] + within * ((hits - 1) / (sizes - 1).clip(1))[tie]
    precisions = (hits / sizes)[tie] * right_so_far / (ahead[tie] + within + 1)
    recalls = (first_here[ranks <= rank].sum() for rank in _RECALLS)
    return [first_here @ (1 / ranks), *recalls, precisions.sum() / len(right)]
