"""Pair the passes at the end of one of a recorder's files with those at the beginning of the next.

The clocks say only roughly how the two files lie to each other, so that is found from the vehicles themselves.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from roadsift.tracks.boxes import best_pairs, centres, iou, sizes
from roadsift.tracks.path import KeyFrames

LONGEST_OVERLAP, LONGEST_GAP = 10.0, 3.0
"""Seconds by which consecutive files may overlap or lie apart, by their clocks."""
_SLIPS = np.arange(-22, 13) / 10
"""Seconds by which a file may truly start later. Names give whole seconds, and a recorder starts at a key frame."""
_UNSEEN = 1.5
"""Seconds for which a moving vehicle may be in neither track."""
_PACE_OVER = 0.5
_AROUND = 0.1
"""Paths are compared for this much longer on either side, so that their paces count too."""
_SAME, _IN_PLACE = 0.3, 0.6
_STANDS = 0.15
"""Sizes a second."""
_UNLIKE, _ALIKE = 0.6, 0.88
"""Cosines. A piece may show its vehicle only small or half out of the picture, so looks say little."""
_SAME_COLOUR = 0.1
_LEAST_SHARE, _PROOF = 0.3, 0.5
"""Of the tracks at a seam, the share that must be joined; and of the moving ones, if a clock is a guess."""


@dataclass(frozen=True, eq=False)
class Piece:
    """The part of a pass that one file shows."""

    path: KeyFrames
    look: np.ndarray
    colours: np.ndarray


@dataclass(frozen=True)
class Seam:
    end: float
    """With `begin`, where it lies in the earlier and in the later file, in seconds."""
    begin: float
    gap: float
    """The seconds between those by the clocks; negative for an overlap."""
    sure: bool
    """Whether the clocks are known. If not, the traffic must prove that the files follow each other."""


@dataclass(frozen=True)
class Join:
    earlier: int
    later: int
    slip: float
    """Seconds by which the later file truly starts after its clock's time. A vehicle that stands does not tell: 0."""


def reach(gap: np.ndarray) -> np.ndarray:
    """How many seconds from the seam a track may end or begin, and yet be joined."""
    return np.maximum(-gap - _SLIPS[0], 0) + _UNSEEN


def join(earlier: Sequence[Piece], later: Sequence[Piece], seam: Seam) -> list[Join]:
    """The passes that run on over a seam."""
    leads = seam.end + seam.gap + _SLIPS - seam.begin
    stood, stand = _standing(earlier, -1), _standing(later, 0)
    stands = stood[:, None] & stand
    overlap, unseen = _overlaps(earlier, later, leads)
    likeness = _likeness(earlier, later)
    fits = np.where(stands, (overlap >= _IN_PLACE) & (unseen <= _UNSEEN + LONGEST_GAP), unseen <= _UNSEEN)
    worth = overlap * likeness * fits
    worth *= worth >= _SAME

    # Each track votes once, and a slip is the less likely the larger it is.
    votes = (worth * ~stands).max(1).sum(1) + (worth * ~stands).max(2).sum(1)
    best = int((votes - 0.1 * np.abs(_SLIPS) - 0.5 * (np.abs(_SLIPS) - 1).clip(0)).argmax())
    pairs = best_pairs(worth[best])
    # Some track will meet another by chance, so the traffic as a whole must run on.
    since, until = sorted([seam.end, seam.begin + leads[best]])
    there = [one.path.times[-1] >= since - _AROUND for one in earlier]
    there += [one.path.times[0] + leads[best] <= until + _AROUND for one in later]
    moves = ~np.hstack([stood, stand])
    if seam.sure:
        runs_on = 2 * len(pairs) >= _LEAST_SHARE * sum(there)
    else:
        runs_on = 2 * sum(worth[best][pair] for pair in pairs if not stands[pair]) > _PROOF * max(sum(moves & there), 2)
    pairs = [pair for pair in pairs if runs_on or (seam.sure and stands[pair])]
    return [Join(*pair, 0.0 if stands[pair] else float(_SLIPS[best])) for pair in pairs]


def _overlaps(earlier: Sequence[Piece], later: Sequence[Piece], leads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(leads, earlier, later): how well two boxes agree where the paths meet, and the seconds in which neither runs."""
    own = np.array([one.path.times[[0, -1]] for one in earlier])[:, None]
    next_ = np.array([one.path.times[[0, -1]] for one in later]) + leads[:, None, None, None]
    first, last = np.maximum(own[..., 0], next_[..., 0]), np.minimum(own[..., 1], next_[..., 1])
    times = np.linspace(np.minimum(first, last) - _AROUND, np.maximum(first, last) + _AROUND, 5, axis=-1)
    before = np.stack([_carried_on(one.path, times[:, row]) for row, one in enumerate(earlier)], 1)
    times -= leads[:, None, None, None]
    after = np.stack([_carried_on(one.path, times[:, :, column]) for column, one in enumerate(later)], 2)
    return iou(before, after).mean(-1), first - last


def _carried_on(path: KeyFrames, times: np.ndarray) -> np.ndarray:
    """Its boxes, which keep their pace beyond either end."""
    early, late = (times - path.times[0]).clip(max=0), (times - path.times[-1]).clip(0)
    return path.at_times(times) + early[..., None] * _pace(path, 0) + late[..., None] * _pace(path, -1)


def _pace(path: KeyFrames, end: int) -> np.ndarray:
    """Of each side of the box at the first or the last row, in pixels a second."""
    span = np.clip(np.ptp(path.times), 1e-3, _PACE_OVER)
    times = path.times[end] + span * (np.array([0, 1]) + end)
    return np.diff(path.at_times(times), axis=0)[0] / span


def _standing(pieces: Sequence[Piece], end: int) -> np.ndarray:
    boxes, paces = np.array([(one.path.boxes[end], _pace(one.path, end)) for one in pieces]).swapaxes(0, 1)
    return np.abs(centres(paces)).max(1) < _STANDS * sizes(boxes).mean(1)


def _likeness(earlier: Sequence[Piece], later: Sequence[Piece]) -> np.ndarray:
    looks = [np.array([one.look / np.linalg.norm(one.look) for one in side]) for side in (earlier, later)]
    before, after = (np.array([one.colours for one in side]) for side in (earlier, later))
    clash = (before @ after.T < _SAME_COLOUR) & np.outer(before.any(1), after.any(1))
    return ((looks[0] @ looks[1].T - _UNLIKE) / (_ALIKE - _UNLIKE)).clip(0, 1) * np.where(clash, 0.5, 1)
