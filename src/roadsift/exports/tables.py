"""Tracks as a spreadsheet, and as MOTChallenge files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import itemgetter
from pathlib import Path

from roadsift.exports.spreadsheets import write_rows
from roadsift.files import replacing
from roadsift.tracks.track import Track

_COLUMNS = ["id", "camera", "start", "end", "duration", "time_is_guess", "colour", "type", "source", "offset"]
_COLUMNS += ["turn", "stops", "wait", "direction", "pace", "ahead", "behind", "labels"]
_NOT_IN_NAMES = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$')


def write_csv(tracks: Iterable[Track], out: Path) -> None:
    summaries = (track.summary() | {"labels": "; ".join(track.labels)} for track in tracks)
    write_rows(chain([_COLUMNS], map(itemgetter(*_COLUMNS), summaries)), out)


def write_mot(videos: Sequence[tuple[str, Path]], tracks: Iterable[Track], out: Path) -> list[Path]:
    """Write CAMERA/STEM.txt for each (camera, video), with a row per track and frame, frames from 1."""
    by_video = defaultdict(list)
    for track in tracks:
        for piece in track.pieces or (track,):
            by_video[piece.source].append(piece)
    written: dict[str, Path] = {}
    for camera, video in videos:
        target = plain = out / _NOT_IN_NAMES.sub("_", camera) / f"{video.stem}.txt"
        # Dated folders often hold files of one name.
        repeat = 1
        while str(target).casefold() in written:
            repeat += 1
            target = plain.with_stem(f"{plain.stem}-{repeat}")
        rows = sorted(
            (frame + 1, number, left, top, right - left, bottom - top)
            for number, track in enumerate(by_video[video], 1)
            for frame, (left, top, right, bottom) in zip(*(a.tolist() for a in track.path.every_frame()), strict=True)
        )
        with replacing(target) as path, path.open("w") as file:
            file.writelines("{},{},{:.1f},{:.1f},{:.1f},{:.1f},1,-1,-1,-1\n".format(*row) for row in rows)
        written[str(target).casefold()] = target
    return list(written.values())
