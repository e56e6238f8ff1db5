"""List cameras, and change their names and clocks without reading any footage."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from roadsift.errors import UsageError
from roadsift.footage.clocks import parse_time, zone_named
from roadsift.intake.placing import with_clocks
from roadsift.store.records import Source
from roadsift.store.tables import Store
from roadsift.store.timeline import Timeline

_LARGEST_SHIFT = timedelta(days=100 * 365).total_seconds()


@dataclass(frozen=True)
class CameraInfo:
    name: str
    files: int
    tracks: int
    covered: list[tuple[datetime, datetime]]
    """The stretches of time for which it has footage, in UTC and in order. A picture's has no length."""
    zone: str
    correction: float
    guessed_starts: int
    """How many of its files have a start that is a guess."""
    background: bytes | None
    sizes: list[tuple[int, int]]
    """The width and height of its videos, the commonest first."""

    @property
    def footage_seconds(self) -> float:
        return sum((end - start).total_seconds() for start, end in self.covered)

    def summary(self) -> dict[str, Any]:
        first, last = (
            moment.astimezone(ZoneInfo(self.zone)).isoformat(timespec="seconds")
            for moment in (self.covered[0][0], self.covered[-1][1])
        )
        plain = {
            name: getattr(self, name) for name in ("name", "files", "tracks", "zone", "correction", "guessed_starts")
        }
        return {**plain, "first": first, "last": last, "footage_seconds": round(self.footage_seconds, 2)}


def describe_cameras(store: Store, timeline: Timeline) -> list[CameraInfo]:
    sources_of: dict[str, list[Source]] = defaultdict(list)
    stored = store.sources()
    cameras = store.cameras()
    for source in stored.values():
        sources_of[cameras[source.camera].name].append(source)
    tracks = Counter(timeline.cameras[number] for number in timeline.camera_numbers[timeline.present].tolist())
    described = []
    for name, sources in sorted(sources_of.items()):
        stretches = [
            tuple(source.start + timedelta(seconds=cameras[source.camera].correction + end) for end in ends)
            for source in sources
            for ends in source.covered or [(0, 0)]
        ]
        main = max((cameras[source.camera] for source in sources), key=lambda camera: camera.background_seconds)
        counts, guesses = (len(sources), tracks[name]), sum(source.guess for source in sources)
        zone = max(sources, key=lambda source: source.start).zone
        sizes = Counter((source.width, source.height) for source in sources if source.kind == "video")
        pictures = main.background, [size for size, _ in sizes.most_common()]
        described.append(CameraInfo(name, *counts, joined_up(stretches), zone, main.correction, guesses, *pictures))
    return described


def rename(store: Store, names: list[str], new_name: str) -> None:
    new_name = new_name.strip()
    if not new_name or not new_name.isprintable():
        raise UsageError("A camera's name must be one line of text.")
    store.put_cameras([replace(one, name=new_name) for one in store.cameras().values() if one.name in names])


def set_clock(store: Store, name: str, shift: float | None, start: str | datetime | None, timezone: str | None) -> None:
    if shift is not None and start is not None:
        raise UsageError("Give a shift or a start, not both.")
    if shift is not None and not math.fabs(shift) <= _LARGEST_SHIFT:
        raise UsageError("A shift must be a number of seconds, within a hundred years.")
    cameras = {key: camera for key, camera in store.cameras().items() if camera.name == name}
    sources = [source for source in store.sources().values() if source.camera in cameras]
    if timezone is not None:
        sources = with_clocks(sources, cameras, zone_named(timezone))
    if start is not None:
        first = min(sources, key=lambda source: source.start)
        shift = (parse_time(start, ZoneInfo(first.zone)) - first.start).total_seconds()
    if timezone is not None:
        store.put_sources(sources)
    if shift is not None:
        store.put_cameras([replace(camera, correction=shift) for camera in cameras.values()])


def joined_up(
    stretches: Iterable[tuple[datetime, ...]], slack: timedelta = timedelta(seconds=0.1)
) -> list[tuple[datetime, datetime]]:
    merged: list[tuple[datetime, datetime]] = []
    for start, end in sorted(stretches):
        if merged and start <= merged[-1][1] + slack:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
