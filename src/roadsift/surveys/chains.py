"""Join links between pairs of tracks into vehicles."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np


@dataclass(eq=False)
class Chain:
    tracks: list[int]
    cameras: set[int]
    links: list[tuple[int, int, float]] = field(default_factory=list)
    """Those that joined it: one fewer than its tracks."""
    rivals: set[int] = field(default_factory=set)
    """Tracks that the user said are another vehicle."""
    confidence: float = 1.0


class Chains:
    def __init__(self, cameras: np.ndarray, rejected: Iterable[tuple[int, int]]) -> None:
        self._cameras = cameras.tolist()
        self._of: dict[int, Chain] = {}
        for one, other in rejected:
            self._chain(one).rivals.add(other)
            self._chain(other).rivals.add(one)

    def confirm(self, one: int, other: int) -> bool:
        """Join two tracks, even of one camera. False if a rejected link forbids it."""
        kept, gone = self._chain(one), self._chain(other)
        if kept is not gone and kept.rivals.isdisjoint(gone.tracks):
            self._join(kept, gone, (one, other, 1.0))
        return self._of[one] is self._of[other] and other not in kept.rivals

    def offer(self, one: int, other: int, confidence: float, least: float) -> None:
        """Join two tracks, if their vehicle then passes no camera twice and is still `least` likely."""
        kept, gone = self._chain(one), self._chain(other)
        fits = kept.cameras.isdisjoint(gone.cameras) and kept.rivals.isdisjoint(gone.tracks)
        if fits and kept.confidence * gone.confidence * confidence >= least:
            self._join(kept, gone, (one, other, confidence))

    def joined(self) -> list[Chain]:
        return [chain for track, chain in self._of.items() if chain.links and track == chain.tracks[0]]

    def _chain(self, track: int) -> Chain:
        if track not in self._of:
            self._of[track] = Chain([track], {self._cameras[track]})
        return self._of[track]

    def _join(self, kept: Chain, gone: Chain, link: tuple[int, int, float]) -> None:
        kept.tracks += gone.tracks
        kept.cameras |= gone.cameras
        kept.rivals |= gone.rivals
        kept.links += [*gone.links, link]
        kept.confidence *= gone.confidence * link[2]
        self._of |= dict.fromkeys(gone.tracks, kept)
