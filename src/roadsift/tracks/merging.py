"""Make one track of the parts of a pass."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from roadsift.tracks.path import KeyFrames
from roadsift.tracks.track import Track


def merged(files: Sequence[Sequence[Track]], slips: Sequence[float]) -> Track:
    """From the tracks in each file. The very first gives its id, colour, type and motion. See `run_on` for `slips`."""
    pieces = [_within_file(tracks) for tracks in files]
    if len(pieces) == 1:
        return pieces[0]
    order = sorted(range(len(pieces)), key=lambda at: pieces[at].file_start)
    in_time = tuple(pieces[at] for at in order)
    starts = [piece.file_start.timestamp() for piece in in_time]
    path = run_on([piece.path for piece in in_time], starts, [slips[at] for at in order])
    return replace(_spanning(pieces[0], in_time, path), pieces=in_time)


def run_on(paths: Sequence[KeyFrames], starts: Sequence[float], slips: Sequence[float]) -> KeyFrames:
    """One path through consecutive files, in the time of the first. Where two ran at once, it is the earlier's.

    `starts` are those of the files by their clocks, and each of `slips` adds to the step from the file before.
    """
    leads = np.subtract(starts, starts[0]) + np.cumsum([0, *slips[1:]])
    parts = [paths[0].rows]
    for path, lead in zip(paths[1:], leads[1:], strict=True):
        frame, time = parts[-1][-1, :2]
        if len(more := path.rows[path.times + lead > time]):
            parts.append(more + np.array([frame + 1 - more[0, 0], lead, 0, 0, 0, 0]))
    return KeyFrames(np.vstack(parts))


def _within_file(tracks: Sequence[Track]) -> Track:
    if len(tracks) == 1:
        return tracks[0]
    in_time = sorted(tracks, key=lambda track: track.start)
    rows = in_time[0].path.rows
    for track in in_time[1:]:
        rows = np.vstack([rows, track.path.rows[track.path.times > rows[-1, 1]]])
    return _spanning(tracks[0], in_time, KeyFrames(rows))


def _spanning(leader: Track, in_time: Sequence[Track], path: KeyFrames) -> Track:
    first, end = in_time[0], max(track.end for track in in_time)
    return replace(leader, source=first.source, offset=first.offset, start=first.start, end=end, path=path)
