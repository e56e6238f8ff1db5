"""Users' corrections, laid over the slots of a timeline."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from roadsift.store.edits import Edits
from roadsift.tracks.labels import TYPES
from roadsift.tracks.merging import merged
from roadsift.tracks.track import Track


class Corrections:
    """Those of tracks that the library does not hold are passed over."""

    def __init__(self, edits: Edits, continued: np.ndarray, slots_of: Callable[[Sequence[str]], np.ndarray]) -> None:
        size = len(continued)
        ids = [*edits.types, *edits.struck, *(one for group in edits.merges for one in group)]
        slots = {one: slot for one, slot in zip(ids, slots_of(ids).tolist(), strict=True) if slot >= 0} if ids else {}
        self.leaders = np.arange(size)
        """The slot under which each is shown: its own, unless it was merged into another."""
        for group in edits.merges:
            members = [slots[one] for one in group if one in slots]
            self.leaders[members] = members[:1]
        self.absorbed = np.flatnonzero(self.leaders != np.arange(size))
        self.types = {slots[one]: kind for one, kind in edits.types.items() if one in slots}
        self.struck = {slots[one] for one in edits.struck if one in slots}

    @property
    def hidden(self) -> list[int]:
        return [*self.struck, *self.absorbed.tolist()]

    @property
    def corrected(self) -> np.ndarray:
        """The slots under which corrected tracks are shown."""
        return np.unique(self.leaders[[*self.types, *self.hidden]])

    def widen(self, starts: np.ndarray, ends: np.ndarray) -> None:
        """Make each merged track last as long as all its parts, in place."""
        np.minimum.at(starts, self.leaders[self.absorbed], starts[self.absorbed])
        np.maximum.at(ends, self.leaders[self.absorbed], ends[self.absorbed])

    def retyped(self, probabilities: np.ndarray) -> np.ndarray:
        if self.types:
            probabilities = probabilities.copy()
            probabilities[list(self.types)] = np.eye(len(TYPES))[[TYPES.index(kind) for kind in self.types.values()]]
        return probabilities

    def applied(
        self, slots: np.ndarray, files: np.ndarray, as_indexed: Callable[[np.ndarray], list[Track]]
    ) -> list[Track]:
        """The tracks of some slots as users see them. `files` numbers the source of every slot."""
        parts = self.absorbed[np.isin(self.leaders[self.absorbed], slots)]
        wanted = np.hstack([slots, parts]).astype(int)
        found = dict(zip(wanted.tolist(), as_indexed(wanted), strict=True))
        groups: dict[int, dict[int, list[Track]]] = {}
        for part, leader in zip(parts.tolist(), self.leaders[parts].tolist(), strict=True):
            group = groups.setdefault(leader, defaultdict(list, {files[leader]: [found[leader]]}))
            group[files[part]].append(found[part])
        found |= {leader: merged(group.values()) for leader, group in groups.items()}
        for slot in found.keys() & (self.types.keys() | self.struck):
            kind = self.types.get(slot, found[slot].type)
            found[slot] = replace(found[slot], type=kind, retyped=slot in self.types, struck=slot in self.struck)
        return [found[slot] for slot in slots.tolist()]
