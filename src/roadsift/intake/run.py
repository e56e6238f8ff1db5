"""Read sources and commit their tracks.

LanceDB commits each table apart, so tracks are written before the source that says they are done. A run
that stops between the two repeats that segment, and its tracks replace themselves.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from roadsift.errors import UnreadableError
from roadsift.footage.files import MediaFile, fingerprint
from roadsift.footage.pictures import read_picture
from roadsift.footage.video import Video
from roadsift.indexing import segments
from roadsift.indexing.describing import describe, encode
from roadsift.indexing.stills import crop_subjects, photo_subjects
from roadsift.inference.engine import Engine
from roadsift.intake.gaps import without
from roadsift.intake.joining import store_joins
from roadsift.intake.labelling import store_labels, unlabelled
from roadsift.intake.moving import store_motion
from roadsift.intake.placing import note_overlaps
from roadsift.intake.planning import Planner
from roadsift.intake.probing import Prober
from roadsift.intake.recognising import found_at
from roadsift.intake.report import IndexReport, Request
from roadsift.progress import Advance, Progress
from roadsift.store.reader import Reader
from roadsift.store.records import Source
from roadsift.store.tables import Store
from roadsift.tracks.stitching import stitch

_PICTURES_A_COMMIT = 512
_TRACKS_A_SETTLING = 500


def take_in(
    files: Sequence[MediaFile],
    request: Request,
    store: Store,
    reader: Reader,
    engine: Engine,
    report: IndexReport,
    progress: Progress,
) -> float:
    """Index what is new among the files, and return the seconds that went on loading models."""

    def settle() -> None:
        """Work out whatever stored tracks still lack, from this run or from one that was interrupted."""
        timeline = reader.timeline()
        store_motion(store, timeline)
        store_joins(store, timeline)
        for model in store.models.labellers:
            if len(slots := unlabelled(timeline, model)):
                store_labels(store, timeline, slots, model, engine.labellers[model], progress)

    planner = Planner(store, request, report, progress)
    waiting = planner.plan(files, Prober(request, report, progress))
    began = time.perf_counter()
    if waiting:
        engine.load(detector=any(source.kind != "crop" for source in waiting))
    loading = time.perf_counter() - began
    _Run(store, planner, engine, report, progress).read(waiting, settle)
    settle()
    note_overlaps(waiting, planner.known.values(), progress)
    return loading


class _Run:
    def __init__(self, store: Store, planner: Planner, engine: Engine, report: IndexReport, progress: Progress) -> None:
        self._store, self._engine, self._cameras = store, engine, store.cameras()
        self._known, self._succession, self._gaps = planner.known, planner.succession, planner.gaps
        self._report, self._progress = report, progress
        self._copied: set[str] = set()

    def read(self, sources: Sequence[Source], settle: Callable[[], None]) -> None:
        settled = 0
        if videos := [source for source in sources if source.kind == "video"]:
            with self._progress.task("Indexing video", sum(map(_seconds_left, videos)), "seconds") as advance:
                for source in videos:
                    self._video(source, advance)
                    if self._report.tracks >= settled + _TRACKS_A_SETTLING:
                        settle()
                        settled = self._report.tracks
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
            self._clear([source])
        done = source.segments, source.frames
        for segment in segments.index_video(video, source.fingerprint, self._engine, advance, *done):
            seam = segment.number * segments.LENGTH
            # After a break in the recording, the last frame may lie long before the seam.
            since = min(seam, source.covered[-1][1] - 2 / video.fps) if source.covered else seam
            earlier = self._store.observations_after(source.fingerprint, since) if source.segments else []
            tracks = stitch(earlier, segment.observations, seam, segments.OVERLAP)
            tracks = [track for track in tracks if not self._gaps.hide(source, track.path)]
            self._store.put_tracks(tracks)
            seconds = sum(end - start for start, end in segment.covered)
            if not self._gaps.touch(source):
                self._keep_background(source.camera, segment.background, seconds)
            source = replace(
                source,
                segments=segment.number + 1,
                frames=segment.frames,
                covered=(*source.covered, *without(segment.covered, self._gaps.times(source))),
                complete=segment.is_last,
                damage=video.damage or source.damage,
            )
            self._commit([source])
            self._report.tracks += len({track.id for track in tracks} - {track.id for track in earlier})
            self._report.footage_seconds += seconds
        if not source.complete:
            damage = video.damage or f"has no frames after {source.segments * segments.LENGTH:g} s"
            self._commit([replace(source, complete=True, damage=damage)])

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
        self._clear(read)
        self._store.put_tracks(tracks)
        self._commit([self._known[source.fingerprint] for source in read])
        self._report.tracks += len(tracks)

    def _claim(self, source: Source) -> Source | None:
        """The source with its fingerprint, or None if it proves to be a copy of one from this run."""
        content = source.fingerprint or fingerprint(source.path)
        if content not in self._known:
            return replace(source, fingerprint=content)
        if source.files[0] in self._known[content].files:
            return self._known[content]
        self._known[content] = found_at(self._known[content], source.files, self._progress)
        self._copied.add(content)
        self._report.skipped += 1
        return None

    def _clear(self, sources: Sequence[Source]) -> None:
        """Remove what an earlier reading of these sources left."""
        if read_before := [source.fingerprint for source in sources if source.fingerprint in self._had_tracks]:
            self._store.remove_tracks(read_before)

    @cached_property
    def _had_tracks(self) -> set[str]:
        """Found in one scan, because asking for each file would take longer as the library grows."""
        batches = self._store.track_batches(["source"])
        return {content for batch in batches for content in batch["source"].unique().to_pylist()}

    def _commit(self, sources: Sequence[Source]) -> None:
        if replaced := [old for source in sources if source.complete for old in self._succession.conclude(source)]:
            self._store.remove_sources(replaced)
            for content in replaced:
                self._known.pop(content, None)
        self._store.put_sources(sources)
        for source in sources:
            self._known[source.fingerprint] = source
            self._report.indexed += source.complete
            if source.damage:
                self._report.failures[source.path] = f"{source.path} {source.damage}. The rest is indexed."

    def _keep_background(self, key: str, picture: np.ndarray, seconds: float) -> None:
        if seconds > 2 * self._cameras[key].background_seconds:
            self._cameras[key] = replace(self._cameras[key], background=encode(picture), background_seconds=seconds)
            self._store.put_cameras([self._cameras[key]])


def _seconds_left(source: Source) -> float:
    return max(source.duration - source.segments * segments.LENGTH, 0)
