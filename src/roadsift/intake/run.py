"""Read sources and commit their tracks.

LanceDB commits each table apart, so tracks are written before the source that says they are done. A run
that stops between the two repeats that segment, and its tracks replace themselves.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from roadsift.errors import UnreadableError
from roadsift.footage.files import MediaFile, fingerprint
from roadsift.footage.pictures import read_picture
from roadsift.footage.video import Video
from roadsift.indexing import segments
from roadsift.indexing.describing import describe, encode
from roadsift.indexing.stills import crop_subjects, photo_subjects
from roadsift.inference.engine import Engine
from roadsift.intake.planning import Planner, found_at, retire_overwritten
from roadsift.intake.report import IndexReport, Request
from roadsift.progress import Advance, Progress
from roadsift.store.records import Source
from roadsift.store.tables import Store
from roadsift.tracks.stitching import stitch

_PICTURES_A_COMMIT = 512


def take_in(
    files: Sequence[MediaFile], request: Request, store: Store, engine: Engine, report: IndexReport, progress: Progress
) -> float:
    """Index what is new among the files, and return the seconds that went on loading models."""
    planner = Planner(store, request, report, progress)
    waiting = planner.plan(files)
    began = time.perf_counter()
    if waiting:
        engine.load(detector=any(source.kind != "crop" for source in waiting))
    loading = time.perf_counter() - began
    _Run(store, planner.known, engine, report, progress).read(waiting)
    retire_overwritten(store, planner.known, files, progress)
    return loading


class _Run:
    def __init__(
        self, store: Store, known: dict[str, Source], engine: Engine, report: IndexReport, progress: Progress
    ) -> None:
        self._store, self._known, self._engine = store, known, engine
        self._report, self._progress = report, progress
        self._copied: set[str] = set()

    def read(self, sources: Sequence[Source]) -> None:
        if videos := [source for source in sources if source.kind == "video"]:
            with self._progress.task("Indexing video", sum(map(_seconds_left, videos)), "seconds") as advance:
                for source in videos:
                    self._video(source, advance)
        for kind in ("photo", "crop"):
            if pictures := [source for source in sources if source.kind == kind]:
                with self._progress.task(f"Indexing {kind}s", len(pictures), "pictures") as advance:
                    for first in range(0, len(pictures), _PICTURES_A_COMMIT):
                        self._pictures(pictures[first : first + _PICTURES_A_COMMIT], advance)
        self._store.put_sources([self._known[content] for content in self._copied])

    def _video(self, planned: Source, advance: Advance) -> None:
        try:
            if source := self._claim(planned):
                with Video(source.path, source.assumed_fps) as video:
                    self._segments(source, video, advance)
            else:
                advance(planned.duration)
        except UnreadableError as error:
            self._report.failures[planned.path] = str(error)

    def _segments(self, source: Source, video: Video, advance: Advance) -> None:
        if not source.segments:
            self._store.remove_tracks([source.fingerprint])
        done = source.segments, source.frames
        for segment in segments.index_video(video, source.fingerprint, self._engine, advance, *done):
            seam = segment.number * segments.LENGTH
            earlier = self._store.observations_after(source.fingerprint, seam) if source.segments else []
            tracks = stitch(earlier, segment.observations, seam, segments.OVERLAP)
            self._store.put_tracks(tracks)
            seconds = sum(end - start for start, end in segment.covered)
            self._keep_background(source.camera, segment.background, seconds)
            source = replace(
                source,
                segments=segment.number + 1,
                frames=segment.frames,
                covered=(*source.covered, *segment.covered),
                complete=segment.is_last,
                damage=video.damage or source.damage,
            )
            self._commit([source])
            self._report.tracks += len({track.id for track in tracks} - {track.id for track in earlier})
            self._report.footage_seconds += seconds

    def _pictures(self, planned: Sequence[Source], advance: Advance) -> None:
        read: list[Source] = []

        def pictures() -> Iterator[tuple[str, np.ndarray]]:
            for one in planned:
                try:
                    if source := self._claim(one):
                        picture = read_picture(source.path)
                        height, width = picture.pixels.shape[:2]
                        read.append(replace(source, width=width, height=height, complete=True, damage=picture.damage))
                        self._known[source.fingerprint] = read[-1]
                        yield source.fingerprint, picture.pixels
                except UnreadableError as error:
                    self._report.failures[one.path] = str(error)
                advance(1)

        if planned[0].kind == "crop":
            tracks = list(describe(crop_subjects(pictures()), self._engine))
        else:
            tracks = list(describe(photo_subjects(pictures(), self._engine.spotter), self._engine))
            if empty := len(read) - len({track.source for track in tracks}):
                self._progress.note(f"No vehicle was found in {empty} photos. If they are crops, use --crops.")
        self._store.remove_tracks([source.fingerprint for source in planned if source.fingerprint])
        self._store.put_tracks(tracks)
        self._commit([self._known[source.fingerprint] for source in read])
        self._report.tracks += len(tracks)

    def _claim(self, source: Source) -> Source | None:
        """The source with its fingerprint, or None if it proves to be a copy of one from this run."""
        if source.fingerprint:
            return self._known[source.fingerprint]
        content = fingerprint(source.path)
        if content not in self._known:
            return replace(source, fingerprint=content)
        self._known[content] = found_at(self._known[content], source.files[0], self._progress)
        self._copied.add(content)
        self._report.skipped += 1
        return None

    def _commit(self, sources: Sequence[Source]) -> None:
        self._store.put_sources(sources)
        for source in sources:
            self._known[source.fingerprint] = source
            self._report.indexed += source.complete
            if source.damage:
                self._report.failures[source.path] = f"{source.path} {source.damage}. The rest is indexed."

    def _keep_background(self, key: str, picture: np.ndarray, seconds: float) -> None:
        camera = self._store.cameras()[key]
        if seconds > 2 * camera.background_seconds:
            self._store.put_cameras([replace(camera, background=encode(picture), background_seconds=seconds)])


def _seconds_left(source: Source) -> float:
    return max(source.duration - source.segments * segments.LENGTH, 0)
