"""Make one track of several that the user says are one pass."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from roadsift.tracks.path import KeyFrames
from roadsift.tracks.track import Track


def merged(files: Iterable[Sequence[Track]]) -> Track:
    """From the tracks in each file. The very first gives its id, colour, type and motion."""
    files = list(files)
    pieces = [_joined(tracks) for tracks in files]
    others = tuple(track.id for tracks in files for track in tracks)[1:]
    in_time = tuple(sorted(pieces, key=lambda piece: piece.start))
    return replace(_joined(pieces, across_files=True), merged=others, pieces=in_time if len(pieces) > 1 else ())


def _joined(tracks: Sequence[Track], across_files: bool = False) -> Track:
    """Where two were seen at once, the path is that of the earlier."""
    first, *later = sorted(tracks, key=lambda track: track.start)
    rows = first.path.rows
    for track in later:
        more = track.path.rows.copy()
        if across_files:
            more[:, 0] += rows[-1, 0] + 1 - more[0, 0]
            more[:, 1] += first.offset + (track.start - first.start).total_seconds() - track.offset
        rows = np.vstack([rows, more[more[:, 1] > rows[-1, 1]]])
    start, end = first.start, max(track.end for track in tracks)
    return replace(tracks[0], source=first.source, offset=first.offset, start=start, end=end, path=KeyFrames(rows))
