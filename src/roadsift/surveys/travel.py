"""Origins, destinations and travel times, from journeys."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from roadsift.surveys.journeys import Journey


@dataclass(frozen=True)
class Flow:
    """The journeys that began at one camera and ended at another."""

    origin: str
    destination: str
    ordered: bool
    """False if times are lacking, so that either camera may have come first."""
    journeys: list[Journey] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        plain = {"origin": self.origin, "destination": self.destination, "ordered": self.ordered}
        return plain | {"count": len(self.journeys)}


@dataclass(frozen=True)
class Leg:
    """The vehicles that passed one camera and later another, whatever else they passed."""

    origin: str
    destination: str
    departures: np.ndarray = field(repr=False)
    """In seconds since 1970."""
    seconds: np.ndarray = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """Quantiles come before the mean, which one vehicle that stopped on the way can move."""
        values = [*np.quantile(self.seconds, [0.5, 0.15, 0.85]), self.seconds.mean()]
        names = ["median_seconds", "p15_seconds", "p85_seconds", "mean_seconds"]
        plain = {"origin": self.origin, "destination": self.destination, "count": len(self.seconds)}
        return plain | dict(zip(names, np.round(values, 1).tolist(), strict=True))


def flows(journeys: Iterable[Journey]) -> list[Flow]:
    """The cells of the origin-destination table that are not empty. Each journey is in one."""
    cells = defaultdict(list)
    for one in journeys:
        ordered = None not in one.times
        cameras = one.cameras if ordered else sorted(one.cameras)
        cells[cameras[0], cameras[-1], ordered].append(one)
    return [Flow(*key, cells[key]) for key in sorted(cells)]


def legs(journeys: Iterable[Journey]) -> list[Leg]:
    trips = defaultdict(list)
    for one in journeys:
        timed = [(camera, time) for camera, time in zip(one.cameras, one.times, strict=True) if time is not None]
        for (origin, left), (destination, arrived) in combinations(timed, 2):
            if origin != destination:
                trips[origin, destination].append((left, arrived - left))
    return [Leg(*key, *np.array(sorted(trips[key])).T) for key in sorted(trips)]
