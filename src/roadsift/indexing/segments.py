"""Index a video in fixed segments. Each depends on its own frames alone, so work can resume at any of them."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from roadsift.footage.video import Frame, Video
from roadsift.indexing.background import Background
from roadsift.indexing.describing import Subject, describe
from roadsift.indexing.evidence import weigh
from roadsift.indexing.following import follow
from roadsift.indexing.prefetch import prefetched
from roadsift.indexing.spans import Span, SpanMaker, longest_step
from roadsift.inference.engine import Engine
from roadsift.progress import Advance
from roadsift.tracks.boxes import edges_touched
from roadsift.tracks.track import Observation, track_id

LENGTH = 300.0
OVERLAP = 2.0
"""A segment reads this many seconds of the next, so that passes can be matched across the seam."""


@dataclass(frozen=True)
class Segment:
    number: int
    observations: list[Observation]
    frames: int
    """How many frames the video has up to the end of this segment."""
    covered: list[tuple[float, float]]
    """The stretches of this segment that were recorded, in seconds into the video."""
    background: np.ndarray
    is_last: bool


def index_video(
    video: Video, source: str, engine: Engine, advance: Advance, first_segment: int = 0, first_frame: int = 0
) -> Iterator[Segment]:
    """The segments from `first_segment` on, which starts at frame number `first_frame`, if there are any."""
    with closing(prefetched(video.frames(first_segment * LENGTH))) as decoded:
        frames = enumerate(decoded, first_frame)
        waiting = list(islice(frames, 1))
        while waiting:
            reader = _SegmentReader(waiting, frames, 1 / video.fps, advance)
            background = Background()
            spans = SpanMaker(engine.spotter, video.width, video.height, video.fps).spans(reader)
            subjects = _subjects(_offered(spans, background), source, reader.number)
            observations = list(describe(subjects, engine))
            waiting = reader.beyond
            yield Segment(reader.number, observations, reader.frames, reader.covered, background.picture(), not waiting)


class _SegmentReader:
    """Yields the frames of one segment and of its overlap, and keeps those that belong to the next."""

    def __init__(
        self, waiting: list[tuple[int, Frame]], rest: Iterator[tuple[int, Frame]], period: float, advance: Advance
    ) -> None:
        self.number = math.floor(waiting[0][1].time / LENGTH)
        self.beyond: list[tuple[int, Frame]] = []
        self.covered: list[tuple[float, float]] = []
        self.frames = 0
        self._source, self._period, self._advance = chain(waiting, rest), period, advance

    def __iter__(self) -> Iterator[tuple[int, Frame]]:
        end = (self.number + 1) * LENGTH
        for number, frame in self._source:
            if frame.time < end:
                self.frames = number + 1
                self._cover(frame.time)
            else:
                self.beyond.append((number, frame))
                if frame.time >= end + OVERLAP:
                    return
            yield number, frame

    def _cover(self, time: float) -> None:
        start, until = self.covered[-1] if self.covered else (time, time)
        if self.covered and time - until <= longest_step(1 / self._period):
            self.covered[-1] = start, time + self._period
        else:
            self.covered.append((time, time + self._period))
        self._advance(time + self._period - until)


def _offered(spans: Iterable[Span], background: Background) -> Iterator[Span]:
    for span in spans:
        background.offer(span.picture)
        yield span


def _subjects(spans: Iterable[Span], source: str, segment: int) -> Iterator[Subject]:
    for number, one in enumerate(follow(spans)):
        path, views = one.path(), one.views.best()
        if evidence := weigh(np.array(one.kinds), path, is_whole=not edges_touched(views[0].box, *one.size)):
            yield Subject(track_id(source, segment, number), source, path.simplified(), views, evidence)
