"""Join the two halves of each pass that crosses from one segment of a video into the next."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from roadsift.tracks.boxes import best_pairs, iou
from roadsift.tracks.path import KeyFrames
from roadsift.tracks.track import Observation

_SAME = 0.4
_STOOD, _IN_PLACE = 1.0, 0.7
"""A vehicle stands if, for this many seconds, its box overlaps its last one by this much."""
_ALIKE, _SAME_COLOUR = 0.88, 0.1


def stitch(
    earlier: Sequence[Observation], later: Sequence[Observation], seam: float, overlap: float
) -> list[Observation]:
    """`later`, with each pass that carries on one of `earlier` joined to it under the earlier id.

    Both segments saw the `overlap` seconds from `seam`, unless the recording has a break there. Stitching
    the same segment again changes nothing.
    """
    own = {one.id for one in later}
    before = [one for one in earlier if one.id not in own]
    joined, rest = list(later), list(range(len(later)))
    for match in (lambda one, other: _agreement(one.path, other.path, seam + overlap), _standing):
        worth = np.array([[match(one, later[i]) for i in rest] for one in before])
        for row, column in best_pairs(worth.reshape(len(before), len(rest))):
            joined[rest[column]] = before[row] = _joined(before[row], later[rest[column]])
        rest = [i for i in rest if joined[i] is later[i]]
    # A pass that was joined twice, on both sides of a break, is whole under its last entry.
    return list({one.id: one for one in joined}.values())


def _joined(before: Observation, after: Observation) -> Observation:
    lead = before.path.rows[before.path.times < after.path.times[0]]
    trail = before.path.rows[before.path.times > after.path.times[-1]]
    better = max(before, after, key=lambda one: one.quality)
    return replace(better, id=before.id, path=KeyFrames(np.vstack([lead, after.path.rows, trail])))


def _standing(before: Observation, after: Observation) -> float:
    """How well a vehicle that stood at the last frame before a break fits one at the first frame after it."""
    last = before.path.rows[before.path.frames == after.path.frames[0] - 1]
    if not len(last):
        return 0.0
    until, box = last[0, 1], last[0, 2:]
    if min(after.path.times[0] - until, until - before.path.times[0]) < _STOOD:
        return 0.0
    stayed = iou(box, np.vstack([before.path.at_times(np.array([until - _STOOD])), after.path.boxes[:1]])).min()
    return float(stayed) if stayed >= _IN_PLACE and _look_alike(before, after) else 0.0


def _look_alike(one: Observation, other: Observation) -> bool:
    cosine = one.look @ other.look / (np.linalg.norm(one.look) * np.linalg.norm(other.look))
    colourless = not (one.colours.any() and other.colours.any())
    return bool(cosine >= _ALIKE and (colourless or one.colours @ other.colours >= _SAME_COLOUR))


def _agreement(one: KeyFrames, other: KeyFrames, until: float) -> float:
    first, last = max(one.times[0], other.times[0]), min(one.times[-1], other.times[-1], until)
    if first > last:
        return 0.0
    times = np.linspace(first, last, 8)
    overlap = float(iou(one.at_times(times), other.at_times(times)).mean())
    return overlap if overlap >= _SAME else 0.0
