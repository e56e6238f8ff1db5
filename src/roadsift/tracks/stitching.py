"""Join the two halves of each pass that crosses from one segment of a video into the next."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from roadsift.tracks.boxes import best_pairs, iou
from roadsift.tracks.path import KeyFrames
from roadsift.tracks.track import Observation

_SAME = 0.4


def stitch(
    earlier: Sequence[Observation], later: Sequence[Observation], seam: float, overlap: float
) -> list[Observation]:
    """`later`, with each pass that carries on one of `earlier` joined to it under the earlier id.

    Both segments saw the `overlap` seconds from `seam`. Stitching the same segment again changes nothing.
    """
    heads = [i for i, one in enumerate(later) if one.path.times[0] <= seam + overlap]
    worth = np.array([[_agreement(a.path, later[i].path, seam + overlap) for i in heads] for a in earlier])
    joined = list(later)
    for row, column in best_pairs(worth.reshape(len(earlier), len(heads))):
        before, after = earlier[row], later[heads[column]]
        lead = before.path.rows[before.path.times < after.path.times[0]]
        trail = before.path.rows[before.path.times > after.path.times[-1]]
        path = KeyFrames(np.vstack([lead, after.path.rows, trail]))
        better = max(before, after, key=lambda one: one.quality)
        joined[heads[column]] = replace(better, id=before.id, path=path)
    return joined


def _agreement(one: KeyFrames, other: KeyFrames, until: float) -> float:
    first, last = max(one.times[0], other.times[0]), min(one.times[-1], other.times[-1], until)
    if first > last:
        return 0.0
    times = np.linspace(first, last, 8)
    overlap = float(iou(one.at_times(times), other.at_times(times)).mean())
    return overlap if overlap >= _SAME else 0.0
