"""Compare files with what the library holds, and decide what must be read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from roadsift.errors import UnreadableError
from roadsift.footage.clocks import zone_named
from roadsift.footage.files import MediaFile, fingerprint
from roadsift.footage.pictures import picture_time
from roadsift.footage.video import Video
from roadsift.intake.placing import camera_keys, with_clocks
from roadsift.intake.report import IndexReport, Request
from roadsift.progress import Progress
from roadsift.store.records import Camera, FileState, Source
from roadsift.store.tables import Store


class Planner:
    """Brings what is stored about known files up to date, and lists the sources that are still to read."""

    def __init__(self, store: Store, request: Request, report: IndexReport, progress: Progress) -> None:
        self._store, self._request, self._report, self._progress = store, request, report, progress
        self.known = store.sources()

    def plan(self, files: Sequence[MediaFile]) -> list[Source]:
        """A new file's source has no fingerprint yet: that is taken just before the file is read anyway."""
        stored = dict(self.known)
        old, new = self._recognise(files)
        sources = self._placed([self._reconsidered(source) for source in old], self._probed(new))
        self._add_cameras({source.camera for source in sources})
        self.known |= {source.fingerprint: source for source in sources if source.fingerprint}
        self._store.put_sources([one for key, one in self.known.items() if one != stored[key]])
        waiting = [source for source in sources if not source.complete]
        self._report.skipped += len(files) - len(new) - sum(bool(source.fingerprint) for source in waiting)
        return waiting

    def _recognise(self, files: Sequence[MediaFile]) -> tuple[list[Source], list[MediaFile]]:
        by_state = {state: source.fingerprint for source in self.known.values() for state in source.files}
        sizes = {state.size for state in by_state}
        old, new = {}, []
        for file in files:
            state = FileState(file.path, file.size, file.mtime_ns)
            try:
                # Only a file of a known size can be a known one that was moved, copied or touched.
                content = by_state.get(state) or (fingerprint(file.path) if file.size in sizes else "")
            except UnreadableError as error:
                self._report.failures[file.path] = str(error)
                self._report.skipped -= 1
                continue
            if content in self.known:
                old[content] = self.known[content] = found_at(self.known[content], state, self._progress)
            else:
                new.append(file)
        return list(old.values()), new

    def _reconsidered(self, source: Source) -> Source:
        """A source that was read as a photo and not a crop, or at another frame rate, starts again."""
        if source.kind != "video":
            again = replace(source, kind="crop") if self._request.crops else source
        elif source.assumed_fps and self._request.fps and self._request.fps != source.assumed_fps:
            scale = source.assumed_fps / self._request.fps
            again = replace(source, assumed_fps=self._request.fps, duration=source.duration * scale)
        else:
            again = source
        return source if again == source else replace(again, segments=0, frames=0, covered=(), complete=False)

    def _probed(self, files: Sequence[MediaFile]) -> list[Source]:
        sources = []
        with self._progress.task("Looking at new files", len(files), "steps") as advance:
            for file in files:
                try:
                    sources.append(self._probe(file))
                except UnreadableError as error:
                    self._report.failures[file.path] = str(error)
                advance(1)
        return sources

    def _probe(self, file: MediaFile) -> Source:
        state = FileState(file.path, file.size, file.mtime_ns)
        source = Source("", "video", (state,), "", datetime.fromtimestamp(0, UTC), "", "", guess=True)
        if file.kind == "picture":
            return replace(source, kind="crop" if self._request.crops else "photo", recorded=picture_time(file.path))
        with Video(file.path, self._request.fps) as video:
            for note in video.notes:
                self._progress.note(f"{file.path} {note}.")
            facts = {name: getattr(video, name) for name in ("recorded", "duration", "width", "height")}
            return replace(source, assumed_fps=None if video.timed else video.fps, **facts)

    def _placed(self, old: list[Source], new: list[Source]) -> list[Source]:
        """Known files keep their camera and clock, unless this run names others."""
        request, sources = self._request, old + new
        naming = len(old) if request.camera is None else 0
        known = {source.path: source.camera for source in self.known.values()}
        keys = camera_keys([source.path for source in sources[naming:]], known, request.camera)
        sources[naming:] = [replace(source, camera=key) for source, key in zip(sources[naming:], keys, strict=True)]

        overriding = request.start is not None or request.timezone is not None
        zones = {source.camera: source.zone for source in self.known.values()}
        by_camera = defaultdict(list)
        for source in sources:
            by_camera[source.camera].append(source)
        placed = []
        for key, group in by_camera.items():
            if overriding or not all(source.fingerprint for source in group):
                clocked = with_clocks(group, zone_named(request.timezone or zones.get(key)), request.start)
                group = [b if overriding or not a.fingerprint else a for a, b in zip(group, clocked, strict=True)]
            placed += group
        return placed

    def _add_cameras(self, keys: set[str]) -> None:
        cameras = self._store.cameras()
        # A name that an earlier camera was renamed to means that camera, clock included.
        corrections = {camera.name: camera.correction for camera in cameras.values()}
        added = {key: Camera(key, key, corrections.get(key, 0.0)) for key in keys - cameras.keys()}
        self._store.put_cameras(added.values())
        self._report.cameras = sorted({(cameras.get(key) or added[key]).name for key in keys})


def found_at(source: Source, state: FileState, progress: Progress) -> Source:
    """A known source that has turned up at a path: it was touched, moved or copied."""
    if state in source.files:
        return source
    others = [file for file in source.files if file.path != state.path and file.path.exists()]
    if source.files[0] not in others:
        return replace(source, files=(state, *others))
    progress.note(f"{state.path} is a copy of {source.path}, and is not indexed twice.")
    return replace(source, files=(*others, state))


def retire_overwritten(store: Store, known: dict[str, Source], files: Sequence[MediaFile], progress: Progress) -> None:
    """Drop what was known of a path once its new content is wholly indexed, and not before."""
    present = {FileState(file.path, file.size, file.mtime_ns) for file in files}
    current = {s.path: key for key, source in known.items() if source.complete for s in source.files if s in present}
    moved, gone = [], []
    for key, source in known.items():
        left = tuple(state for state in source.files if current.get(state.path, key) == key)
        if not left:
            gone.append(key)
            progress.note(f"{source.path} has changed; its new tracks replace the old.")
        elif left != source.files:
            moved.append(replace(source, files=left))
    store.put_sources(moved)
    store.remove_sources(gone)
