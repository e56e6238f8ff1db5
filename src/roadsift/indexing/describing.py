"""Turn a path and its views into an observation: embed, name colour and type, and judge doubtful cases."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from roadsift.indexing.views import Candidate
from roadsift.inference.detections import PERSON, TWO_WHEELERS, VEHICLES
from roadsift.inference.engine import Engine
from roadsift.tracks.boxes import centres, sizes
from roadsift.tracks.path import KeyFrames
from roadsift.tracks.track import Observation, View

_SURE, _SURE_AT_ONCE = 0.88, 0.98
_AHEAD = 64
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 92, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


@dataclass(frozen=True)
class Subject:
    """Something that may be a vehicle."""

    id: str
    source: str
    path: KeyFrames
    views: list[Candidate]
    needs: float = 0.0
    """It is kept if its look is that of a vehicle with at least this probability."""


def proof_needed(kinds: np.ndarray, path: KeyFrames) -> float | None:
    """What a followed thing's look must prove, given its detections; None if it is not worth a look."""
    vehicle = np.sort(kinds[:, VEHICLES].sum(1))[::-1]
    afoot = kinds[:, PERSON].sum() > kinds[:, TWO_WHEELERS].sum() + 0.5 * vehicle.sum()
    # The best quarter, because a vehicle is small or half hidden for much of its pass.
    if vehicle[: max(2, len(vehicle) // 4)].mean() >= (_SURE if len(vehicle) > 1 else _SURE_AT_ONCE):
        return 0.5 if afoot else 0.0
    # From above, a detector takes a car for a phone or a toaster. Those do not cross a road.
    travel = np.linalg.norm(np.ptp(centres(path.boxes), axis=0)) / sizes(path.boxes).mean()
    if not afoot and travel >= 1.5 and (kinds.sum(1) >= _SURE).sum() >= 2:
        return 0.9
    return None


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
    colourless, needs = subject.views[0].colourless, subject.needs

    def result() -> list[Observation]:
        look, texture = embedding()
        types = engine.heads["type"](look)[:-1]
        if types.sum() < needs:
            return []
        colours = engine.heads["colour"](look) * (not colourless)
        return [Observation(*known, look, texture, colours, types)]

    return result
