"""The nearest neighbours of every vector among all the others, without holding all their distances."""

from itertools import combinations

import numpy as np

_TILE = 2048
# Float32 products of unit vectors that are closer than this may be in the wrong order.
_ROUNDING = 2e-6
# Candidates kept past the last place, in case they tie with it.
_SPARE = 8
_PAIRS_AT_ONCE = 128
# A key holds 2 - cosine, as the bits of a positive float, above an index: keys sort by distance, then by index.
_SHIFT = 32
_NO_KEY = int(np.float32(np.inf).view(np.int32)) << _SHIFT


def nearest(features: np.ndarray, count: int, first_rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """For unit vectors: the `count` nearest to each, and its squared distance to the farthest.

    Each comes first in its own list, and equal distances are in the order of their indices.
    `first_rows`, (some, all), is filled on the way with the first vectors' cosines, above the diagonal.
    """
    keys = np.full((len(features), min(count + _SPARE, len(features))), _NO_KEY)
    least = np.ones(len(features), np.float32)
    tiles = [slice(first, first + _TILE) for first in range(0, len(features), _TILE)]
    saved = np.empty((0, len(features))) if first_rows is None else first_rows
    buffer = np.empty((min(_TILE, len(features)),) * 2, np.float32).ravel()

    def product(rows: slice, columns: slice) -> np.ndarray:
        left, right = features[rows], features[columns]
        cosines = np.matmul(left, right.T, out=buffer[: len(left) * len(right)].reshape(len(left), len(right)))
        saved[rows, columns] = cosines[: len(saved[rows])]
        return cosines

    # Each tile against itself first: that sets a bar which few in the other tiles will pass.
    for tile in tiles:
        cosines = product(tile, tile)
        least[tile] = cosines.min(1)
        np.fill_diagonal(cosines, 2)
        place = max(0, len(cosines) - keys.shape[1])
        rows, columns = _where(cosines >= np.partition(cosines, place)[:, place, None])
        _merge(keys[tile], rows, columns + tile.start, cosines[rows, columns])

    # Distances are symmetric, so one product serves both tiles.
    for upper, lower in combinations(tiles, 2):
        cosines = product(upper, lower)
        least[upper] = np.minimum(least[upper], cosines.min(1))
        least[lower] = np.minimum(least[lower], cosines.min(0))
        rows, columns = _where(cosines >= _cosines(keys[upper, -1:]) - _ROUNDING)
        _merge(keys[upper], rows, columns + lower.start, cosines[rows, columns])
        rows, columns = _where(cosines >= _cosines(keys[lower, -1]) - _ROUNDING)
        _merge(keys[lower], columns, rows + upper.start, cosines[rows, columns])

    return _settle_close_calls(features, keys)[:, :count], 2 - 2 * least


def _where(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As np.nonzero, which is many times slower in two dimensions."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def _cosines(keys: np.ndarray) -> np.ndarray:
    return 2 - (keys >> _SHIFT).astype(np.int32).view(np.float32)


def _merge(keys: np.ndarray, rows: np.ndarray, indices: np.ndarray, cosines: np.ndarray) -> None:
    """Put candidates into their rows of `keys`, which keep the best."""
    kept = keys.shape[1]
    order = np.argsort(rows.astype(np.uint16), kind="stable")  # 16 bits get a radix sort.
    counts = np.bincount(rows, minlength=len(keys))
    places = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    pool = np.full((len(keys), kept + counts.max()), _NO_KEY)
    pool[:, :kept] = keys
    pool[rows[order], kept + places] = ((2 - cosines).view(np.int32).astype(np.int64) << _SHIFT | indices)[order]
    pool.sort()
    keys[:] = pool[:, :kept]


def _settle_close_calls(features: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The indices in their true order. One swap would change a reciprocal set, so rounding must not decide."""
    indices, cosines = keys & (2**_SHIFT - 1), _cosines(keys).astype(np.float64)
    close = np.pad(cosines[:, :-1] - cosines[:, 1:] < _ROUNDING, ((0, 0), (1, 1)))
    rows, places = _where(close[:, :-1] | close[:, 1:])
    for first in range(0, len(rows), _PAIRS_AT_ONCE):
        pairs = rows[first : first + _PAIRS_AT_ONCE], places[first : first + _PAIRS_AT_ONCE]
        cosines[pairs] = np.einsum("ij,ij->i", features[pairs[0]], features[indices[pairs]], dtype=np.float64)
    return np.take_along_axis(indices, np.lexsort((indices, -cosines)), 1)
