"""k-reciprocal re-ranking (Zhong et al., CVPR 2017), exact, with sparse sets in place of N x N arrays."""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from roadsift.matching.neighbours import nearest
from roadsift.matching.vectors import squares_from

# If all items are alike, their farthest distance is only rounding, and no use as a scale.
_LEAST_SCALE = 1e-4
# The neighbour search meets every query's cosines. Up to this many are kept, and more are worked out again.
_KEPT_COSINES = 2**25


class Reranking:
    """Re-ranked distances between unit vectors. A query's result depends on the other queries."""

    def __init__(self, query: np.ndarray, gallery: np.ndarray, k1: int, k2: int, share: float) -> None:
        """`share` is lambda: the weight of the plain distance beside the Jaccard distance."""
        self._query, self._gallery, self._share = query, gallery, share
        features = np.concatenate([query, gallery])
        fits = len(query) * len(features) <= _KEPT_COSINES
        self._cosines = np.empty((len(query), len(features)), np.float32) if fits else None
        weights, self._scales = _encode(features, k1, k2, self._cosines)
        self._weights = weights[: len(query)]
        self._holders = weights[len(query) :].T.tocsr()

    def __call__(self, queries: slice) -> np.ndarray:
        """(queries, gallery)"""
        if self._cosines is None:
            block = squares_from(self._query[queries] @ self._gallery.T)
        else:
            block = squares_from(self._cosines[queries, len(self._query) :])
        block *= self._share / self._scales[queries, None]
        block += 1 - self._share
        for row, query in zip(block, range(len(self._query))[queries], strict=True):
            items, jaccard = _jaccard(self._weights, query, self._holders)
            row[items] -= (1 - self._share) * (1 - jaccard)
        return block


def _encode(
    features: np.ndarray, k1: int, k2: int, first_rows: np.ndarray | None = None
) -> tuple[csr_array, np.ndarray]:
    """The paper's V, whose rows sum to one, and what each item's squared distances are divided by."""
    ranked, farthest = nearest(features, max(k1 + 1, k2), first_rows)
    scales = farthest.clip(_LEAST_SCALE)
    weights = _expanded_sets(ranked, k1)
    for item, (first, last) in enumerate(pairwise(weights.indptr)):
        cosines = features[weights.indices[first:last]] @ features[item]
        closeness = np.exp((cosines - cosines.max()) * (2 / scales[item]))
        weights.data[first:last] = closeness / closeness.sum()
    local = ranked[:, :k2]
    return (_as_sets(local) / np.float32(local.shape[1])) @ weights, scales


def _expanded_sets(ranked: np.ndarray, k1: int) -> csr_array:
    """Each item's reciprocal neighbours, and the smaller sets of those that lie mostly among them."""
    large, small = (_as_sets(ranked[:, : k + 1]) for k in (k1, round(k1 / 2)))
    large, small = large * large.T, small * small.T
    shared = (large @ small) * large
    shared.data = (3 * shared.data > 2 * small.sum(1)[shared.indices]).astype(np.float32)
    shared.eliminate_zeros()
    return large + shared @ small


def _as_sets(members: np.ndarray) -> csr_array:
    items, size = members.shape
    starts = np.arange(items + 1, dtype=np.int32) * size
    return csr_array((np.ones(members.size, np.float32), members.astype(np.int32).ravel(), starts), (items, items))


def _jaccard(weights: csr_array, row: int, holders: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The items that share a neighbour with a row of V, and their distances. `holders` is the items' V, transposed."""
    own = slice(*weights.indptr[row : row + 2])
    ends = holders.indptr[weights.indices[own] + 1]
    sizes = ends - holders.indptr[weights.indices[own]]
    theirs = np.arange(sizes.sum()) + (ends - sizes.cumsum()).repeat(sizes)
    common = np.bincount(holders.indices[theirs], np.minimum(holders.data[theirs], weights.data[own].repeat(sizes)))
    items = np.flatnonzero(common > 0)
    return items, (1 - common[items] / (2 - common[items])).clip(0)
