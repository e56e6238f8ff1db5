"""Turn a path and its views into an observation: embed, name colour and type, and judge doubtful cases."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from roadsift.indexing.evidence import Evidence
from roadsift.indexing.infrared import is_colourless
from roadsift.indexing.views import Candidate
from roadsift.inference.engine import Engine
from roadsift.tracks.path import KeyFrames
from roadsift.tracks.track import Observation, View

_AHEAD = 64
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 92, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


@dataclass(frozen=True)
class Subject:
    """Something that may be a vehicle."""

    id: str
    source: str
    path: KeyFrames
    views: list[Candidate]
    evidence: Evidence


def describe(subjects: Iterable[Subject], engine: Engine) -> Iterator[Observation]:
    """Observations of those subjects that are vehicles, in order. Embedding works ahead."""
    pending: deque[Callable[[], list[Observation]]] = deque()
    for subject in subjects:
        pending.append(_start(subject, engine))
        if len(pending) > _AHEAD:
            yield from pending.popleft()()
    while pending:
        yield from pending.popleft()()


def encode(picture: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), _JPEG)[1].tobytes()


def _start(subject: Subject, engine: Engine) -> Callable[[], list[Observation]]:
    embedding = engine.embedder.start([view.pixels for view in subject.views])
    views = tuple(View(view.time, tuple(view.box.tolist()), encode(view.pixels)) for view in subject.views)
    # The pixels are let go here: what waits for the embedding is small.
    known = subject.id, subject.source, subject.path, views, float(subject.views[0].quality)
    colourless, evidence = is_colourless(subject.views[0].pixels, subject.views[0].scene), subject.evidence

    def result() -> list[Observation]:
        look, texture = embedding()
        types = evidence.types(engine.heads["type"](look)[:-1])
        if types is None:
            return []
        colours = engine.heads["colour"](look) * (not colourless)
        return [Observation(*known, look, texture, colours, types)]

    return result
