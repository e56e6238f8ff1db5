"""Find wrong clocks from traffic that goes both ways.

If B's clock is ahead of A's, trips from A to B seem longer by that much and trips back seem shorter. Halfway between
the two lies the difference of the clocks, provided that the quickest trips take as long each way.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from roadsift.matching.vectors import unit
from roadsift.surveys.sightings import Sightings

_FEWEST = 5
_QUICK = 0.2
"""Queues differ between the two ways far more than this quickest share of the trips does."""
_OPPOSED = -0.5
_NOTICED_SHARE, _NOTICED_SECONDS = 0.1, 3.0


@dataclass(frozen=True)
class ClockHint:
    camera: str
    shift: float
    """Seconds to add to its times, on top of any correction that it has."""
    certain: bool
    """Whether vehicles would otherwise arrive before they left. If not, one way may just be slower."""
    against: tuple[str, ...]
    """The cameras that are taken to be right."""

    def summary(self) -> dict[str, Any]:
        return vars(self) | {"shift": round(self.shift, 1), "against": list(self.against)}


@dataclass(frozen=True)
class _Road:
    cameras: tuple[int, int]
    ahead: float
    """By how many seconds the second camera's clock seems ahead."""
    travel: float
    trips: int


def clock_hints(sightings: Sightings, links: Mapping[tuple[int, int], np.ndarray]) -> list[ClockHint]:
    """From the sure links, (n, 2), of each pair of cameras."""
    from scipy.sparse.csgraph import connected_components

    roads = [road for cameras, pairs in links.items() if (road := _road(cameras, pairs, sightings))]
    if not roads:
        return []
    ends = np.zeros((len(roads), len(sightings.names)))
    for row, road in zip(ends, roads, strict=True):
        row[list(road.cameras)] = -1, 1
    ahead, travel, trips = np.array([(road.ahead, road.travel, road.trips) for road in roads]).T
    weights = np.sqrt(trips) / travel

    def solved(free: np.ndarray) -> np.ndarray:
        return np.linalg.lstsq(ends * free * weights[:, None], ahead * weights)[0]

    offsets, shortest = solved(np.ones(ends.shape[1])), np.where(ends, travel[:, None], np.inf).min(0)
    noticed = np.maximum(_NOTICED_SHARE * shortest, _NOTICED_SECONDS)
    networks = connected_components(np.abs(ends.T @ ends))[1]
    # In each network, the time that most cameras keep is taken to be right.
    agree = (networks == networks[:, None]) & (np.abs(offsets - offsets[:, None]) <= noticed)
    votes = agree.sum(1) + agree @ np.bincount(sightings.cameras) / (len(sightings.cameras) + 1)
    right = agree[[np.where(networks == one, votes, 0).argmax() for one in np.unique(networks)]].any(0)
    offsets = solved(~right)
    names = np.array(sightings.names)
    return [
        ClockHint(
            sightings.names[one],
            -float(offsets[one]),
            bool(abs(offsets[one]) > shortest[one]),
            tuple(names[right & (networks == networks[one])].tolist()),
        )
        for one in np.flatnonzero(~right & (np.abs(offsets) > noticed))
    ]


def _road(cameras: tuple[int, int], pairs: np.ndarray, sightings: Sightings) -> _Road | None:
    """None unless the links fall into two groups, which go opposite ways in the pictures and differ in lag."""
    lags = np.diff(sightings.times[pairs])[:, 0]
    headings = sightings.headings[pairs]
    usable = np.isfinite(lags) & headings.any((1, 2))
    lags, headings = lags[usable], headings[usable]
    if len(lags) < 2 * _FEWEST:
        return None
    flat = headings.reshape(-1, 4)
    onward = flat @ np.linalg.eigh(flat.T @ flat)[1][:, -1] > 0
    if min(onward.sum(), (~onward).sum()) < _FEWEST:
        return None
    if (unit(headings[onward].mean(0)) * unit(headings[~onward].mean(0))).sum(1).min() > _OPPOSED:
        return None
    early, late = sorted((lags[onward], lags[~onward]), key=np.median)
    back, forth = np.quantile(early, 1 - _QUICK), np.quantile(late, _QUICK)
    if forth - back <= np.ptp(np.quantile(late, [_QUICK, 0.5])) + np.ptp(np.quantile(early, [0.5, 1 - _QUICK])):
        return None
    return _Road(cameras, (forth + back) / 2, (forth - back) / 2, min(len(early), len(late)))
