"""Count a vehicle once where a camera's files overlap, as a recorder's exports often do."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import numpy as np

from roadsift.surveys.gates import Crossings
from roadsift.tracks.track import Track

_SLACK = 1.5
"""Seconds by which two files may disagree, since their starts are mostly known to the second."""
_NEAR = 0.5
"""As a share of the box."""
_TELLING = 0.3
"""Two files show one scene if this share of one's crossings, while both run, is also in the other."""


def without_repeats(crossed: np.ndarray, crossings: Crossings, tracks: Sequence[Track]) -> np.ndarray:
    """Of some tracks in order of crossing, leave out those that cross while an earlier file shows the same scene."""
    times, is_kept = crossings.times[crossed], np.ones(len(crossed), bool)
    pieces = [_piece_at(tracks[one], time) for one, time in zip(crossed.tolist(), times.tolist(), strict=True)]
    numbers: dict[object, int] = {}
    files = np.array([numbers.setdefault(piece.source, len(numbers)) for piece in pieces])
    if not (found := _repeats(pieces, files, times, crossings.spots[crossed])):
        return crossed
    in_file: dict[int | None, list[datetime]] = defaultdict(list)
    for piece in (piece for track in tracks for piece in track.pieces or (track,)):
        in_file[numbers.get(piece.source)] += [piece.start, piece.end]
    for (earlier, later), repeats in found.items():
        first = times.searchsorted(min(in_file[earlier]).timestamp())
        end = times.searchsorted(max(in_file[earlier]).timestamp() - _SLACK)
        # Two readings of a scene differ a little, so keeping all that is unmatched would count too many.
        meanwhile = first + np.flatnonzero(files[first:end] == later)
        is_kept[[*repeats, *(meanwhile if len(repeats) >= _TELLING * len(meanwhile) else ())]] = False
    return crossed[is_kept]


def _piece_at(track: Track, time: float) -> Track:
    """Its part in the first file that has not ended by then."""
    pieces = track.pieces or (track,)
    return next((piece for piece in pieces[:-1] if piece.end.timestamp() >= time), pieces[-1])


def _repeats(
    tracks: Sequence[Track], files: np.ndarray, times: np.ndarray, spots: np.ndarray
) -> dict[tuple[int, int], list[int]]:
    """For an earlier and a later file, the crossings of the later that the earlier has at that place and time."""
    pairs = []
    for step in range(1, len(times)):
        lags = times[step:] - times[:-step]
        if lags.min() > _SLACK:
            break
        apart = np.linalg.norm(spots[step:, :2] - spots[:-step, :2], axis=1)
        alike = (lags <= _SLACK) & (files[step:] != files[:-step]) & (apart <= _NEAR * spots[step:, 2])
        pairs += [(apart[at], lags[at], at, at + step) for at in np.flatnonzero(alike).tolist()]
    found, matched = defaultdict(list), set[tuple[int, int]]()
    for *_, one, other in sorted(pairs):
        kept, repeat = sorted((one, other), key=files.__getitem__)
        both, ends = (tracks[kept], tracks[repeat]), {(kept, files[repeat]), (repeat, files[kept])}
        # A vehicle that follows another over the cut between two files was not in view when that one crossed.
        together = all(t.start.timestamp() <= times[one] and times[other] <= t.end.timestamp() for t in both)
        if together and matched.isdisjoint(ends) and not any(track.time_is_guess for track in both):
            found[files[kept], files[repeat]].append(repeat)
            matched |= ends
    return found
