"""List cameras, and change their names and clocks without reading any footage."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadsift.errors import UsageError
from roadsift.footage.clocks import overlaps, parse_time, zone_named
from roadsift.intake.placing import with_clocks
from roadsift.store.arrays import positions
from roadsift.store.records import Camera, Source
from roadsift.store.rows import stretches
from roadsift.store.tables import Store
from roadsift.store.timeline import Timeline

_LONGEST_NAME = 200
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
    guessed: list[tuple[datetime, datetime]]
    """The part of `covered` whose times are guesses."""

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


_described: WeakKeyDictionary[Timeline, list[CameraInfo]] = WeakKeyDictionary()


def describe_cameras(store: Store, timeline: Timeline) -> list[CameraInfo]:
    """Worked out once for each state of the library, since it goes through every file."""
    if timeline not in _described:
        _described[timeline] = [*_infos(timeline, store.cameras())]
    return list(_described[timeline])


def _infos(timeline: Timeline, cameras: dict[str, Camera]) -> Iterator[CameraInfo]:
    needed = ("camera", "kind", "start", "zone", "guess", "width", "height", "covered")
    every = pa.table({name: timeline.source_column(name) for name in needed})
    keys, listed = positions(every["camera"], pa.array(list(cameras), pa.string())), list(cameras.values())
    named = defaultdict(list)
    for key in np.unique(keys[keys >= 0]).tolist():
        named[listed[key].name].append(key)
    counts = np.bincount(timeline.camera_numbers[timeline.present], minlength=len(timeline.cameras))
    tracks = dict(zip(timeline.cameras, counts.tolist(), strict=True))
    corrections = np.array([camera.correction for camera in listed])[keys]
    every = every.append_column("correction", pa.array(corrections, pa.float64())).combine_chunks()
    for name, own in sorted(named.items()):
        main = max((listed[key] for key in own), key=lambda camera: camera.background_seconds)
        sources = every.take(np.flatnonzero(np.isin(keys, own)))
        guessed, videos = sources.filter(sources["guess"]), sources.filter(pc.equal(sources["kind"], "video"))
        sizes = Counter(zip(*(videos[side].to_numpy().tolist() for side in ("width", "height")), strict=True))
        yield CameraInfo(
            name=name,
            files=len(sources),
            tracks=tracks.get(name, 0),
            covered=_covered(sources),
            zone=sources["zone"][sources["start"].to_numpy().argmax()].as_py(),
            correction=main.correction,
            guessed_starts=len(guessed),
            background=main.background,
            sizes=[size for size, _ in sizes.most_common()],
            guessed=_covered(guessed),
        )


def _covered(sources: pa.Table) -> list[tuple[datetime, datetime]]:
    owners, times = stretches(sources["covered"].combine_chunks())
    bare = np.setdiff1d(np.arange(len(sources)), owners)
    owners, times = np.hstack([owners, bare]), np.vstack([times, np.zeros((len(bare), 2))])
    starts, corrections = (sources[name].to_numpy()[owners, None] for name in ("start", "correction"))
    # In whole microseconds, as a datetime has them.
    firsts, lasts = ((starts * 1e6).round() + ((corrections + times) * 1e6).round()).T
    return joined_up(np.c_[firsts, lasts] / 1e6)


def rename(store: Store, names: list[str], new_name: str) -> None:
    new_name = new_name.strip()
    if not new_name or not new_name.isprintable() or len(new_name) > _LONGEST_NAME:
        raise UsageError(f"A camera's name must be one line of text, of up to {_LONGEST_NAME} characters.")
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
        store.put_sources([replace(one, guess=False) for one in _vouched_for(sources, start is not None) if one.guess])


def _vouched_for(sources: list[Source], is_start: bool) -> list[Source]:
    """The videos whose times are known once the user has set the clock.

    One correction is right for all if they got their times in one way. Videos that overlap show times of copying.
    """
    videos = sorted((one for one in sources if one.kind == "video"), key=lambda one: one.start)
    in_turn = not any(overlaps(one.start, one.duration, then.start, then.duration) for one, then in pairwise(videos))
    if in_turn and len({one.origin for one in videos}) == 1:
        return videos
    return [min(sources, key=lambda one: one.start)] if is_start else []


def joined_up(times: np.ndarray, slack: float = 0.1) -> list[tuple[datetime, datetime]]:
    """Stretches, given in seconds since 1970, in order and without the breaks of up to `slack`."""
    starts, ends = times[np.argsort(times[:, 0])].T
    ends = np.maximum.accumulate(ends)
    opens = starts > np.append(-np.inf, ends)[:-1] + slack
    merged = zip(starts[opens].tolist(), ends[np.roll(opens, -1)].tolist(), strict=True)
    return [(datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)) for start, end in merged]
