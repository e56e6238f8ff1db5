"""Find the best of very many tracks without scoring them all exactly.

A score is a sum of terms. Each can also be estimated, and all but the first are never above 0, so a track is dropped as
soon as its sum so far is too low. The estimates give an order, in which tracks are scored exactly until that stops
finding better ones.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from roadsift.search.threads import CORES, POOL

Term = Callable[[np.ndarray, bool], np.ndarray]
"""A value for each of some slots; only estimated if the flag is set."""

EXACT_UP_TO = 2048
_FIRST_ROUND, _MOST = 224, 1088
"""How many are scored exactly, beyond twice the hits at first, and beyond four times the hits in all."""
_SETTLED = 0.15
"""A round that brings no more than this share of the hits is the last."""
_SAMPLE, _RUN = 4096, 8
"""The sample is drawn in runs of slots, which are quicker to read."""
_CHUNK = 2**17


def shortlist(terms: Sequence[Term], chosen: np.ndarray, count: int) -> np.ndarray:
    """Slots of a mask, in order, among which are the best `count` or nearly all of them."""
    if np.count_nonzero(chosen) <= EXACT_UP_TO + count:
        return np.flatnonzero(chosen)
    promising = _promising(terms, chosen, count)
    slots, scores, first, last = promising[:0], np.empty(0, np.float32), 0, _FIRST_ROUND + 2 * count
    while first < len(promising):
        exactly = partial(_reaching, terms, least=_nth_best(scores, count), is_rough=False)
        more, theirs = _joined(POOL.map(exactly, np.array_split(np.sort(promising[first:last]), min(CORES, 4))))
        slots, scores = np.append(slots, more), np.append(scores, theirs)
        least = _nth_best(scores, count)
        if first and np.count_nonzero(theirs > least) <= _SETTLED * count:
            break
        first, last = last, 2 * last
    return np.sort(slots[scores >= _nth_best(scores, count)])


def _promising(terms: Sequence[Term], chosen: np.ndarray, hits: int) -> np.ndarray:
    """The slots to score exactly, best first by their estimates. A sample tells how low those may be."""
    total, count, least = int(np.count_nonzero(chosen)), _MOST + 4 * hits, -np.inf
    if total > 8 * _SAMPLE:
        runs = np.random.default_rng(0).integers(len(chosen) // _RUN, size=_SAMPLE * len(chosen) // total // _RUN)
        drawn = (np.unique(runs)[:, None] * _RUN + np.arange(_RUN)).ravel()
        drawn = drawn[chosen[drawn]]
        least = _nth_best(_reaching(terms, drawn, least, is_rough=True)[1], _RUN + count * len(drawn) // total)
    slots, scores = _scanned(terms, chosen, least)
    if len(slots) < _FIRST_ROUND + 2 * hits:
        slots, scores = _scanned(terms, chosen, -np.inf)
    best = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    return slots[best[np.argsort(-scores[best], kind="stable")]]


def _scanned(terms: Sequence[Term], chosen: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    def of_chunk(first: int) -> tuple[np.ndarray, np.ndarray]:
        wanted = chosen[first : first + _CHUNK]
        # A run of slots is scored without picking its rows, which is quicker even if most are not wanted.
        if 4 * np.count_nonzero(wanted) > len(wanted):
            return _reaching(terms, np.arange(first, first + len(wanted)), least, True, wanted)
        return _reaching(terms, first + np.flatnonzero(wanted), least, True)

    if 8 * np.count_nonzero(chosen) < _CHUNK:
        return _reaching(terms, np.flatnonzero(chosen), least, is_rough=True)
    return _joined(POOL.map(of_chunk, range(0, len(chosen), _CHUNK)))


def _joined(pieces: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    slots, scores = zip(*pieces, strict=True)
    return np.concatenate(slots), np.concatenate(scores)


def _reaching(
    terms: Sequence[Term], slots: np.ndarray, least: float, is_rough: bool, wanted: np.ndarray | bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Those that score at least so much, and their scores."""
    scores = np.zeros(len(slots), np.float32)
    for term in terms:
        if len(slots):
            scores += term(slots, is_rough)
            kept, wanted = np.flatnonzero((scores >= least) & wanted), True
            slots, scores = slots[kept], scores[kept]
    return slots, scores


def _nth_best(scores: np.ndarray, place: int) -> float:
    return float(np.partition(scores, -place)[-place]) if place <= len(scores) else -np.inf
