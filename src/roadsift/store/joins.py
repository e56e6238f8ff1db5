"""The stored joins between a recorder's files, by the slots of a timeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from roadsift.store import rows
from roadsift.store.arrays import positions
from roadsift.store.mirror import Mirror

_NEARLY_BEST = 0.75


@dataclass(frozen=True, eq=False)
class Passes:
    """Those that run through several files. Their pieces are listed pass by pass, each in order of time."""

    pieces: np.ndarray
    joins: np.ndarray
    """The join that leads to each piece, or -1 for the first of a pass."""
    leaders: np.ndarray
    """For each pass, the piece under which it is shown."""

    @cached_property
    def firsts(self) -> np.ndarray:
        return np.flatnonzero(self.joins < 0)

    @cached_property
    def numbers(self) -> np.ndarray:
        """The pass of each piece."""
        return (self.joins < 0).cumsum() - 1

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each pass, from a value for each piece."""
        return np.add.reduceat(values, self.firsts)


class Joins:
    """Parallel arrays, of the joins whose two tracks are both stored."""

    def __init__(self, mirror_of: Callable[[str, Sequence[str]], Mirror], stamps: np.ndarray, stored: np.ndarray):
        self._mirror_of, self._stamps, self.size = mirror_of, stamps, len(stamps)
        seams = mirror_of("joins", ["pairs"])
        listed, seam = seams.columns["pairs"], pc.list_parent_indices(seams.columns["pairs"]).to_numpy()
        pairs = dict(zip(rows.PAIR.names, (one.to_numpy() for one in listed.flatten().flatten()), strict=True))
        ends = _slots(np.c_[pairs["earlier"], pairs["later"]], seams.filled[seam], stamps, seams.lineage.kept).T
        kept = np.flatnonzero(seams.filled[seam] & np.append(stored, False)[ends].all(0))
        self.earlier, self.later = ends[:, kept]
        self.slips = pairs["slip"][kept]
        self.seams = seams.columns["stamp"].to_numpy()[seam[kept]]
        """The stamp of the seam at which each was made."""
        self._qualities = np.hstack([pairs["earlier_quality"][kept], pairs["later_quality"][kept]])

    def passes(self, kept: np.ndarray | bool = True) -> Passes:
        """Those that a mask of the joins makes."""
        count = len(self.later)
        used = np.flatnonzero(np.broadcast_to(kept, count))
        slots, places = np.unique(np.hstack([self.earlier[used], self.later[used]]), return_inverse=True)
        joins, origins, qualities = np.full(len(slots), -1), np.arange(len(slots)), np.zeros(len(slots))
        joins[places[len(used) :]], origins[places[len(used) :]] = used, places[: len(used)]
        qualities[places] = self._qualities[np.hstack([used, used + count])]
        # Each round doubles how far back a piece looks, so a car that is parked for a month takes a dozen.
        depths = (joins >= 0).astype(int)
        for _ in range(len(slots).bit_length()):
            if not (further := depths[origins]).any():
                break
            depths, origins = depths + further, origins[origins]
        order = np.argsort(origins * len(slots) + depths)
        # The first with a good view leads, so that a pass seldom changes its id as files arrive.
        best = np.zeros(len(slots))
        np.maximum.at(best, origins, qualities)
        good = order[(qualities >= _NEARLY_BEST * best[origins])[order]]
        return Passes(slots[order], joins[order], slots[good[np.diff(origins[good], prepend=-1) > 0]])

    def motions(self, passes: Passes) -> tuple[np.ndarray, np.ndarray]:
        """The leaders of those passes whose motion is stored, and its values."""
        mirror = self._mirror_of("passes", ["of", "values"])
        filled = np.flatnonzero(mirror.filled)
        at = positions(passes.totals(self._stamps[passes.pieces]), mirror.columns["of"].take(filled))
        return passes.leaders[at >= 0], rows.matrix(mirror.columns["values"])[filled[at[at >= 0]]]


def _slots(wanted: np.ndarray, sought: np.ndarray, stamps: np.ndarray, kept: dict[str, Any]) -> np.ndarray:
    """The slots of the `sought` rows' stamps, or -1. Those of the last version are mostly right, and quick to check."""
    slots, known = np.full(wanted.shape, -1), kept.get("slots", wanted[:0])[: len(wanted)]
    slots[: len(known)] = np.where(known < len(stamps), known, -1)
    if (wrong := sought[:, None] & (np.append(stamps, 0)[slots] != wanted)).any():
        slots[wrong] = positions(wanted[wrong], stamps)
    kept["slots"] = slots
    return slots
