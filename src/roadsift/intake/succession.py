"""Decide whether new content at a known path is the old recording again, or another one."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from roadsift.errors import UnreadableError
from roadsift.footage.cameras import is_recorders_name
from roadsift.footage.clocks import overlaps, read_clocks
from roadsift.footage.files import prefix_fingerprints
from roadsift.footage.stamps import stamp_in_path
from roadsift.intake.placing import hints_of, is_given, with_clocks
from roadsift.progress import Progress
from roadsift.store.records import Camera, Source
from roadsift.store.rows import path_of
from roadsift.store.tables import Store
from roadsift.tracks.anchors import SAME, Anchor
from roadsift.tracks.boxes import iou
from roadsift.tracks.path import KeyFrames

_MOVED, _COMPARED = 0.3, 20


class Succession:
    """A source replaces the same recording at its path once it is wholly indexed, and not before."""

    def __init__(self, store: Store, progress: Progress) -> None:
        self._store, self._progress = store, progress
        self._doubtful: dict[Path, Source] = {}
        """The last recording at each path of which neither bytes nor times tell whether it is the new one."""
        self._replaced: dict[Path, list[Source]] = {}

    def decide(self, waiting: Sequence[Source], known: Iterable[Source], cameras: Mapping[str, Camera]) -> list[Source]:
        """The waiting sources, each with the start that the user gave to the recording that it replaces."""
        at_path: dict[Path, list[Source]] = {new.path: [] for new in waiting}
        for source in known if waiting else ():
            at_path.get(source.path, []).append(source)
        others = {new.path: [old for old in at_path[new.path] if old.fingerprint != new.fingerprint] for new in waiting}
        earlier = {path: olds for path, olds in others.items() if olds}
        grown = self._grown([source for source in waiting if source.path in earlier], earlier)
        decided = []
        for new in waiting:
            if olds := earlier.get(new.path):
                reused = is_recorders_name(new.path) or sum(old.complete for old in olds) > 1
                ours = {old: _by_time(old, new) for old in olds if cameras[old.camera].name == cameras[new.camera].name}
                # Without times, a file was saved again, unless a recorder reuses its path.
                is_same = {old: not reused if at_once is None else at_once for old, at_once in ours.items()}
                same = [old for old in olds if old.fingerprint in grown or is_same.get(old)]
                if doubtful := [old for old in ours if ours[old] is None and old not in same]:
                    self._doubtful[new.path] = max(doubtful, key=lambda old: old.files[0].mtime_ns)
                self._replaced[new.path] = same
                given = next((old for old in same if is_given(old)), None)
                if given and not is_given(new):
                    # Unless it only grew, it may have been cut to start elsewhere.
                    guess = given.guess or given.fingerprint not in grown
                    heir = replace(new, start=given.start, zone=given.zone, origin=given.origin, guess=guess)
                    decided += with_clocks([heir], cameras, ZoneInfo(new.zone))
                    continue
            decided.append(new)
        return decided

    def conclude(self, source: Source) -> list[str]:
        """The fingerprints that a finished source replaces. The user is told what became of its path."""
        replaced = self._replaced.pop(source.path, None)
        if (old := self._doubtful.pop(source.path, None)) and self._show_one_traffic(old, source):
            replaced = [*(replaced or []), old]
        if replaced:
            self._progress.note(f"{source.path} has changed; its new tracks replace the old.")
        elif replaced is not None:
            self._progress.note(f"{source.path} now holds another recording. The tracks of the earlier one are kept.")
        return [old.fingerprint for old in replaced or []]

    def _show_one_traffic(self, old: Source, new: Source) -> bool:
        """As a file does that was read while it was filled in place, or before its header was put right."""
        moving = [path for path in self._paths(old) if iou(path.boxes[0], path.boxes[-1]) < _MOVED]
        anchors = [Anchor.of(path, old.fingerprint, old.path) for path in moving[:_COMPARED]]
        paths = self._paths(new) if anchors else []
        return 2 * sum(any(anchor.fit(path) >= SAME for path in paths) for anchor in anchors) > len(anchors)

    def _paths(self, source: Source) -> list[KeyFrames]:
        found = self._store.read("tracks", ["id", "start", "path"], f"source = '{source.fingerprint}'")
        return [path_of(row) for row in sorted(found, key=lambda row: (row["start"], row["id"]))]

    def _grown(self, sources: Sequence[Source], earlier: Mapping[Path, list[Source]]) -> set[str]:
        """The earlier contents with which their paths still begin."""
        lengths = {
            new.path: shorter
            for new in sources
            if (shorter := [old.files[0].size for old in earlier[new.path] if old.files[0].size < new.files[0].size])
        }
        beginnings: set[tuple[Path, str]] = set()
        if lengths:
            with self._progress.task("Comparing changed files", sum(map(max, lengths.values())), "bytes") as advance:
                for path, shorter in lengths.items():
                    with suppress(UnreadableError):  # reported when the file is indexed
                        beginnings.update((path, found) for found in prefix_fingerprints(path, shorter, advance))
        return {old.fingerprint for path in lengths for old in earlier[path] if (path, old.fingerprint) in beginnings}


def _by_time(old: Source, new: Source) -> bool | None:
    """Whether they were recorded at once, if both have a time."""
    if is_given(old) and is_given(new):
        return overlaps(old.start, old.duration, new.start, new.duration)
    before, now = (_own_start(source, ZoneInfo(new.zone)) for source in (old, new))
    return overlaps(before, old.duration, now, new.duration) if before and now else None


def _own_start(source: Source, zone: ZoneInfo) -> datetime | None:
    """The time in a source's name or metadata. A modification time may be that of copying, and does not count."""
    (clock,), stamp = read_clocks([hints_of(source)], zone), stamp_in_path(source.path)
    only_a_day = clock.origin == "name" and stamp and stamp.strength == "day"
    return None if clock.origin == "modified" or only_a_day else clock.start
