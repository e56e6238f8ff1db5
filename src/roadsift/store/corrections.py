"""Joins between files and users' corrections, laid over the slots of a timeline."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from roadsift.store.edits import Edits
from roadsift.store.joins import Joins
from roadsift.tracks.merging import merged
from roadsift.tracks.track import Track


class Corrections:
    """Those of tracks that the library does not hold are passed over."""

    def __init__(self, edits: Edits, joins: Joins, slots_of: Callable[[Sequence[str]], np.ndarray]) -> None:
        rejected = [verdict.tracks for verdict in edits.verdicts if not verdict.same]
        ids = [*edits.types, *edits.struck, *(one for group in (*edits.merges, *rejected) for one in group)]
        slots = {one: slot for one, slot in zip(ids, slots_of(ids).tolist(), strict=True) if slot >= 0} if ids else {}
        self.struck = {slots[one] for one in edits.struck if one in slots}
        self._joins = joins
        self._passes = passes = joins.passes(self._unbroken([[slots.get(one, -1) for one in two] for two in rejected]))
        self.chains = np.arange(joins.size)
        """The slot under which each would be shown if the user had merged nothing."""
        self.chains[passes.pieces] = passes.leaders[passes.numbers]
        self.leaders = self._led([[slots[one] for one in group if one in slots] for group in edits.merges])
        """The slot under which each is shown: its own, unless it was joined to or merged into another."""
        self.absorbed = np.flatnonzero(self.leaders != np.arange(joins.size))
        self._merged = {slots[one] for group in edits.merges for one in group if one in slots}
        self.types = {self._speaker(slots[one]): kind for one, kind in edits.types.items() if one in slots}

    @property
    def hidden(self) -> np.ndarray:
        return np.hstack([np.array([*self.struck], int), self.absorbed])

    @property
    def corrected(self) -> np.ndarray:
        """The slots under which the tracks that the user corrected are shown."""
        return np.unique(self.leaders[[*self.types, *self.struck, *self._merged]])

    def pieces(self, slot: int) -> np.ndarray:
        """The slots of the pass that one is a piece of, in order of time."""
        found = self._passes.pieces[self.chains[self._passes.pieces] == self.chains[slot]]
        return found if len(found) else np.array([slot])

    def widen(self, starts: np.ndarray, ends: np.ndarray) -> None:
        """Make each track last as long as all its parts, in place."""
        np.minimum.at(starts, self.leaders[self.absorbed], starts[self.absorbed])
        np.maximum.at(ends, self.leaders[self.absorbed], ends[self.absorbed])

    def whole_motions(self) -> tuple[np.ndarray, np.ndarray]:
        """The slots that show a pass through several files, and the values of the motion of the whole."""
        leaders, whole = self._joins.motions(self._passes)
        own = self._leads_own_pass(leaders)
        return self.leaders[leaders][own], whole[own]

    def applied(
        self, slots: np.ndarray, files: np.ndarray, as_indexed: Callable[[np.ndarray], list[Track]]
    ) -> list[Track]:
        """The tracks of some slots as users see them. `files` numbers the source of every slot."""
        parts = self.absorbed[np.isin(self.leaders[self.absorbed], slots)]
        wanted = np.hstack([slots, parts]).astype(int)
        found = dict(zip(wanted.tolist(), as_indexed(wanted), strict=True))
        slips = self._slips(wanted) if len(parts) else {}
        groups: dict[int, list[int]] = defaultdict(list)
        for part in sorted(parts.tolist(), key=lambda part: (found[part].start, found[part].id)):
            groups[int(self.leaders[part])].append(part)
        for leader, others in groups.items():
            in_file, slip_of = defaultdict(list), dict[int, float]()
            for slot in (leader, *others):
                in_file[files[slot]].append(found[slot])
                slip_of[files[slot]] = slip_of.get(files[slot]) or slips.get(slot, 0.0)
            whole = merged([*in_file.values()], [*slip_of.values()])
            by_user = tuple(found[slot].id for slot in others if slot in self._merged)
            joined = tuple(found[slot].id for slot in others if slot not in self._merged)
            found[leader] = replace(whole, merged=by_user, joined=joined)
        for slot in found.keys() & (self.types.keys() | self.struck):
            kind = self.types.get(slot, found[slot].type)
            found[slot] = replace(found[slot], type=kind, retyped=slot in self.types, struck=slot in self.struck)
        return [found[slot] for slot in slots.tolist()]

    def _unbroken(self, rejected: list[list[int]]) -> np.ndarray:
        """A join is undone by a rejected link, and by striking out one side alone."""
        ends, size = np.stack([self._joins.earlier, self._joins.later]), self._joins.size
        struck = np.isin(ends, [*self.struck])
        parted = [min(pair) * size + max(pair) for pair in rejected]
        return (struck[0] == struck[1]) & ~np.isin(ends.min(0) * size + ends.max(0), parted)

    def _led(self, merges: list[list[int]]) -> np.ndarray:
        """Merges that share a pass are one, under the first track of the latest."""
        groups: dict[int, tuple[int, set[int]]] = {}
        for members in filter(None, merges):
            own = set(self.chains[members].tolist())
            whole = own.union(*(groups[chain][1] for chain in own if chain in groups))
            groups |= dict.fromkeys(whole, (members[0], whole))
        if not groups:
            return self.chains
        leaders = np.arange(len(self.chains))
        leaders[list(groups)] = [leader for leader, _ in groups.values()]
        return leaders[self.chains]

    def _leads_own_pass(self, slots: np.ndarray) -> np.ndarray:
        return self.chains[self.leaders[slots]] == self.chains[slots]

    def _speaker(self, slot: int) -> int:
        """What is said of a piece is said of its pass, though not of a track that the pass was merged into."""
        return int(self.leaders[slot]) if self._leads_own_pass(np.array(slot)) else slot

    def _slips(self, slots: np.ndarray) -> dict[int, float]:
        passes = self._passes
        chosen = (passes.joins >= 0) & np.isin(passes.pieces, slots)
        return dict(zip(passes.pieces[chosen].tolist(), self._joins.slips[passes.joins[chosen]].tolist(), strict=True))
