"""Join the parts of a query into one score, and keep the best tracks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from roadsift.language.reading import Reading
from roadsift.store.timeline import Timeline
from roadsift.tracks.track import Track


@dataclass(frozen=True)
class Reason:
    part: str
    """Something that was asked for."""
    fit: float
    """From 0 to 1."""
    track: str | None = None
    """The id of the neighbour that was judged."""

    def __str__(self) -> str:
        return f"{self.part} {self.fit:.2f}"


@dataclass(frozen=True)
class Hit:
    track: Track
    score: float
    """Higher is better. For a photo or a track alone, a cosine; otherwise from 0 to 1."""
    weak: bool
    """It is the nearest that the library has, but probably not what was asked for."""
    why: tuple[Reason, ...] = field(default=(), compare=False)
    readings: tuple[Reading, ...] = field(default=(), repr=False, compare=False)
    """How each sentence was read."""

    def summary(self) -> dict[str, Any]:
        why = [vars(reason) | {"fit": round(reason.fit, 3)} for reason in self.why]
        told = {"score": self.score, "weak": self.weak, "why": why, "read_as": [*_spelt(self.readings)]}
        return self.track.summary() | told


@lru_cache(32)
def _spelt(readings: tuple[Reading, ...]) -> tuple[str, ...]:
    """All hits of a search share theirs."""
    return tuple(map(str, readings))


@dataclass(frozen=True, eq=False)
class Part:
    """One thing that is asked for. Each array has a value for each of the slots that were scored."""

    name: str
    fit: np.ndarray
    """From 0 to 1, for the user."""
    log: np.ndarray
    """The logarithm of the factor that it gives to the score."""
    weak: np.ndarray
    neighbours: np.ndarray | None = None
    """The slot of the neighbour that was judged, or -1."""


Scorer = Callable[[np.ndarray, bool], list[Part]]
"""The parts for some slots; only estimated if the flag is set."""


@dataclass(frozen=True, eq=False)
class Scores:
    """All the parts of a query, and the sums of their logarithms."""

    parts: Sequence[Part]
    look: np.ndarray
    rest: np.ndarray
    """Motion and neighbours."""
    weak: np.ndarray

    @property
    def log(self) -> np.ndarray:
        return self.look + self.rest


@dataclass(frozen=True, eq=False)
class Marks:
    slots: np.ndarray
    is_right: np.ndarray


def log_logistic(values: np.ndarray) -> np.ndarray:
    """Exact near 0, so that sure hits do not tie."""
    return np.minimum(values, 0) - np.log1p(np.exp(-np.abs(values)))


def best(timeline: Timeline, slots: np.ndarray, scores: np.ndarray, limit: int) -> np.ndarray:
    """Places among some slots, best first. Ties go by id, so that it does not matter how a library was filled."""
    places = np.arange(len(slots))
    if limit < len(slots):
        places = places[scores >= np.partition(scores, -limit)[-limit]]
    ids = timeline.ids.take(slots[places]).to_numpy(zero_copy_only=False).astype(str)
    return places[np.lexsort((ids, -scores[places]))[:limit]]


def reasons(timeline: Timeline, parts: Sequence[Part], place: int) -> tuple[Reason, ...]:
    def neighbour(part: Part) -> str | None:
        other = -1 if part.neighbours is None else part.neighbours[place]
        return timeline.ids[other].as_py() if other >= 0 else None

    return tuple(dict.fromkeys(Reason(part.name, float(part.fit[place]), neighbour(part)) for part in parts))
