"""Decide whether new content at a known path is the old recording again, or another one."""

from collections import defaultdict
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


class Succession:
    """A source replaces the same recording at its path once it is wholly indexed, and not before."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._replaced: dict[Path, list[Source]] = {}

    def decide(self, waiting: Sequence[Source], known: Iterable[Source], cameras: Mapping[str, Camera]) -> list[Source]:
        """The waiting sources, each with the start that the user gave to the recording that it replaces."""
        at_path = defaultdict(list)
        for source in known:
            at_path[source.path].append(source)
        others = {new.path: [old for old in at_path[new.path] if old.fingerprint != new.fingerprint] for new in waiting}
        earlier = {path: olds for path, olds in others.items() if olds}
        grown = self._grown([source for source in waiting if source.path in earlier], earlier)
        decided = []
        for new in waiting:
            if olds := earlier.get(new.path):
                reused = is_recorders_name(new.path) or sum(old.complete for old in olds) > 1
                ours = [old for old in olds if cameras[old.camera].name == cameras[new.camera].name]
                same = [old for old in olds if old.fingerprint in grown or (old in ours and _is_same(old, new, reused))]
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
        if replaced:
            self._progress.note(f"{source.path} has changed; its new tracks replace the old.")
        elif replaced is not None:
            self._progress.note(f"{source.path} now holds another recording. The tracks of the earlier one are kept.")
        return [old.fingerprint for old in replaced or []]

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


def _is_same(old: Source, new: Source, path_is_reused: bool) -> bool:
    """By their times if both have one. Otherwise a file was saved again, unless a recorder reuses its path."""
    if is_given(old) and is_given(new):
        return overlaps(old.start, old.duration, new.start, new.duration)
    before, now = (_own_start(source, ZoneInfo(new.zone)) for source in (old, new))
    return overlaps(before, old.duration, now, new.duration) if before and now else not path_is_reused


def _own_start(source: Source, zone: ZoneInfo) -> datetime | None:
    """The time in a source's name or metadata. A modification time may be that of copying, and does not count."""
    (clock,), stamp = read_clocks([hints_of(source)], zone), stamp_in_path(source.path)
    only_a_day = clock.origin == "name" and stamp and stamp.strength == "day"
    return None if clock.origin == "modified" or only_a_day else clock.start
