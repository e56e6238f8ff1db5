"""A photo or a ready-made crop as tracks of one view."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from roadsift.indexing.describing import Subject
from roadsift.indexing.evidence import Evidence, weigh_still
from roadsift.indexing.views import candidate, qualities
from roadsift.inference.detections import Detections, Spotter
from roadsift.tracks.path import KeyFrames
from roadsift.tracks.track import track_id

_AHEAD = 4


def crop_subjects(pictures: Iterable[tuple[str, np.ndarray]]) -> Iterator[Subject]:
    """Each (fingerprint, picture) is one vehicle."""
    for source, picture in pictures:
        height, width = picture.shape[:2]
        yield _subject(source, 0, picture, np.array([0.0, 0.0, width, height]), np.sqrt(width * height), Evidence())


def photo_subjects(pictures: Iterable[tuple[str, np.ndarray]], spotter: Spotter) -> Iterator[Subject]:
    """The vehicles that the detector finds in each (fingerprint, picture)."""
    pending: deque[tuple[str, np.ndarray, Callable[[], Detections]]] = deque()

    def oldest() -> Iterator[Subject]:
        source, picture, answer = pending.popleft()
        found = answer()
        quality = qualities(found.boxes, found.vehicle, *picture.shape[1::-1])
        for number, (box, kinds) in enumerate(zip(found.boxes, found.kinds, strict=True)):
            if evidence := weigh_still(kinds, box):
                yield _subject(source, number, picture, box, quality[number], evidence)

    for source, picture in pictures:
        pending.append((source, picture, spotter.start(picture)))
        if len(pending) > _AHEAD:
            yield from oldest()
    while pending:
        yield from oldest()


def _subject(
    source: str, number: int, picture: np.ndarray, box: np.ndarray, quality: float, evidence: Evidence
) -> Subject:
    path = KeyFrames(np.array([[0, 0, *box]]))
    return Subject(track_id(source, 0, number), source, path, [candidate(quality, 0.0, box, picture)], evidence)
