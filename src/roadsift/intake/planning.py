"""Compare files with what the library holds, and decide what must be read."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from roadsift.footage.clocks import zone_named
from roadsift.footage.files import MediaFile
from roadsift.intake.gaps import Gaps
from roadsift.intake.naming import Namer
from roadsift.intake.placing import bearing_on, with_clocks
from roadsift.intake.recognising import recognise
from roadsift.intake.report import IndexReport, Request
from roadsift.intake.succession import Succession
from roadsift.progress import Progress
from roadsift.store.records import Source
from roadsift.store.tables import Store


class Planner:
    """Brings what is stored about known files up to date, and lists the sources that are still to read."""

    def __init__(self, store: Store, request: Request, report: IndexReport, progress: Progress) -> None:
        self._store, self._request, self._report, self._progress = store, request, report, progress
        self._cameras = store.cameras()
        self.known, self.succession, self.gaps = store.sources(), Succession(store, progress), Gaps(store.edits)

    def plan(
        self, files: Sequence[MediaFile], probe: Callable[[Mapping[MediaFile, str]], list[Source]]
    ) -> list[Source]:
        """A new file's source may have no fingerprint yet: that is taken just before the file is read anyway."""
        stored, stored_cameras, failed = dict(self.known), set(self._cameras), len(self._report.failures)
        old, new = recognise(files, self.known, self._report.failures, self._progress)
        recognised = len(files) - len(new) - (len(self._report.failures) - failed)
        sources = self._clocked(self._named([self._reconsidered(source) for source in old], probe(new)))
        restore = self._request.restore
        sources = self.gaps.reopened(sources) if restore else self.gaps.admitted(sources, self._progress)
        self.known |= {source.fingerprint: source for source in sources if source.fingerprint in stored}
        waiting = [source for source in sources if not source.complete]
        waiting = self.succession.decide(waiting, self.known.values(), self._cameras)

        self._store.put_cameras([camera for key, camera in self._cameras.items() if key not in stored_cameras])
        self._store.put_sources(
            [one for key, one in self.known.items() if one is not stored[key] and one != stored[key]]
        )
        if restore:
            self.gaps.lift(sources)
        self._report.cameras = sorted({self._cameras[source.camera].name for source in sources})
        self._report.skipped += recognised - sum(source.fingerprint in stored for source in waiting)
        return waiting

    def _reconsidered(self, source: Source) -> Source:
        """A source that was read as another kind of picture, or at another frame rate, starts again."""
        if source.kind != "video" and self._request.crops is not None:
            again = replace(source, kind="crop" if self._request.crops else "photo")
        elif source.assumed_fps and self._request.fps and self._request.fps != source.assumed_fps:
            scale = source.assumed_fps / self._request.fps
            again = replace(source, assumed_fps=self._request.fps, duration=source.duration * scale)
        else:
            again = source
        return source if again is source or again == source else again.unread()

    def _named(self, old: list[Source], new: list[Source]) -> list[Source]:
        """Known files keep their camera, unless this run names another."""
        namer = Namer(self._cameras, self.known.values())
        if self._request.camera is None:
            keys = [source.camera for source in old] + namer.found([source.path for source in new])
        else:
            keys = namer.given(old + new, self._request.camera)
        return [
            one if one.camera == key else replace(one, camera=key) for one, key in zip(old + new, keys, strict=True)
        ]

    def _clocked(self, sources: list[Source]) -> list[Source]:
        """Known files keep their clock, unless this run gives a start or another zone, or settles a guess."""
        start, timezone = self._request.start, self._request.timezone
        named, held = defaultdict(list), defaultdict(list)
        for source in sources:
            named[source.camera].append(source)
        for source in sorted(self.known.values(), key=lambda source: source.start):
            held[source.camera].append(source)
        zones = {key: group[-1].zone for key, group in held.items()}
        zone_of = {name: zone_named(name) for name in {timezone or zones.get(key) for key in named}}

        placed = []
        for key, group in named.items():
            zone = zone_of[timezone or zones.get(key)]
            if start is not None:
                placed += with_clocks(group, self._cameras, zone, start)
                continue
            if due := [one for one in group if not one.zone or (timezone and one.zone != zone.key)]:
                # What lay at one of these paths before may be the same recording, and must not push it aside.
                paths, listed = {one.path for one in group}, [one for one in group if one.zone == zone.key]
                others = [one for one in held[key] if one.zone == zone.key and one.path not in paths]
                given = due + bearing_on(due, listed + others, self._cameras, zone)
                clocked = dict(zip(map(id, given), with_clocks(given, self._cameras, zone), strict=True))
                self.known |= {one.fingerprint: clocked[id(one)] for one in others if id(one) in clocked}
                group = [clocked.get(id(one), one) for one in group]
            placed += group
        return placed
