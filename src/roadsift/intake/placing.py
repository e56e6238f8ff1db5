"""Give each source its camera and its clock."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from roadsift.footage.cameras import camera_names
from roadsift.footage.clocks import ClockHints, parse_time, read_clocks
from roadsift.store.records import Source


def camera_keys(paths: Sequence[Path], known: Mapping[Path, str], given: str | None) -> list[str]:
    """The camera of each path. Unless one is given, a new file joins the known files that it lies among."""
    if given is not None:
        return [_storable(name) for name in camera_names(paths, given)]
    if not paths:
        return []
    # Names depend on what else there is, as with two sites that each have a ch01, so the known files count.
    names = camera_names([*paths, *known])
    neighbours: dict[str, set[str]] = defaultdict(set)
    for name, key in zip(names[len(paths) :], known.values(), strict=True):
        neighbours[name].add(key)
    return [min(neighbours[name]) if len(neighbours[name]) == 1 else _storable(name) for name in names[: len(paths)]]


def with_clocks(sources: Collection[Source], zone: ZoneInfo, start: str | datetime | None = None) -> list[Source]:
    """The sources with their starts read afresh. One that the user gave stays, unless another is given."""
    hints = [
        ClockHints(s.path, s.camera, datetime.fromtimestamp(s.files[0].mtime_ns / 1e9, UTC), s.duration, s.recorded)
        for s in sources
    ]
    clocks = read_clocks(hints, zone, None if start is None else parse_time(start, zone))
    return [
        replace(source, zone=zone.key) if source.origin == "given" and start is None else replace(source, **vars(clock))
        for source, clock in zip(sources, clocks, strict=True)
    ]


def _storable(name: str) -> str:
    return name.encode(errors="replace").decode()
