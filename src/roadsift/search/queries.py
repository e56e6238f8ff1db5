"""Answer a query: sentences, a photo or a track, and marks."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from roadsift.errors import UsageError
from roadsift.inference.engine import Engine
from roadsift.inference.runner import urgently
from roadsift.progress import Progress
from roadsift.search import photos
from roadsift.search.feedback import taught
from roadsift.search.filters import Filters, is_set, select
from roadsift.search.identity import SHORTLIST, Identities
from roadsift.search.looks import worded
from roadsift.search.ranking import Hit, Marks, Reason, Scores, best, reasons
from roadsift.search.sentences import read_all, sentence_scores
from roadsift.search.space import IdentitySpace, identity_space
from roadsift.store.timeline import Timeline

MOST_MARKS = 1000
_SPREAD = 0.04
"""Beside a sentence, this much more cosine makes the same vehicle e times as likely."""


@dataclass(frozen=True, eq=False)
class Query:
    sentences: Sequence[str] | None
    photo: photos.Photo | None
    box: Sequence[float] | None
    like: str | None
    right: Sequence[str]
    wrong: Sequence[str]
    limit: int
    rerank: bool
    filters: Filters

    def __post_init__(self) -> None:
        marks, asks = len(self.right) + len(self.wrong), self.has_example or self.sentences is not None
        faults = {
            "Search by a sentence, a photo, a track to be like, or a filter.": not (asks or is_set(self.filters)),
            "Give a photo or a track to be like, not both.": self.photo is not None and self.like is not None,
            "The limit must be 1 or more.": self.limit < 1,
            "A box needs a photo.": self.box is not None and self.photo is None,
            "Re-ranking needs a photo or a track to be like, and no sentence.": self.rerank
            and (self.sentences is not None or not self.has_example),
            "Marks need the sentence, photo or track whose hits they judge.": marks and not asks,
            f"Give at most {MOST_MARKS} marks.": marks > MOST_MARKS,
            "A track cannot be both right and wrong.": set(self.wrong) & {*self.right, self.like},
        }
        for message, is_at_fault in faults.items():
            if is_at_fault:
                raise UsageError(message)

    @property
    def has_example(self) -> bool:
        return self.photo is not None or self.like is not None


class Searcher:
    """Serves any number of threads."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._lock = progress, threading.Lock()
        self._space: IdentitySpace | None = None

    def space(self, timeline: Timeline) -> IdentitySpace:
        with self._lock:
            self._space = identity_space(timeline, self._space)
            return self._space

    def prepare(self, timeline: Timeline) -> None:
        """For a writer that has changed the library: bring up to date what searches derive from it."""
        if timeline.present.any():
            self.space(timeline)

    @urgently()
    def answer(self, query: Query, timeline: Timeline, engine: Engine) -> list[Hit]:
        chosen = select(timeline, query.filters)
        if query.sentences is None and not query.has_example:
            return [Hit(track, 1.0, False) for track in timeline.tracks(timeline.in_time(chosen, query.limit))]
        readings = () if query.sentences is None else read_all(query.sentences, engine)
        like = _slots(timeline, [] if query.like is None else [query.like])
        right, wrong = _slots(timeline, query.right), _slots(timeline, query.wrong)
        if not timeline.present.any():
            return []
        marks = Marks(np.hstack([right, wrong]), np.arange(len(right) + len(wrong)) < len(right))
        chosen[like] = False
        confirmed = right[chosen[right]][: query.limit]
        chosen[marks.slots] = False

        said = sentence_scores(readings, timeline, engine)
        if query.has_example:
            slots, scores, said = self._by_example(query, timeline, engine, said, chosen, like, marks)
        else:
            said = taught(timeline, said, chosen, marks) if len(marks.slots) else said
            slots, scores = best(timeline, said.log, chosen, query.limit), np.exp(said.log)
        slots = slots[: query.limit - len(confirmed)]
        tracks = timeline.tracks(np.hstack([confirmed, slots]))
        first = [Hit(track, 1.0, False, (Reason("marked right", 1.0),), readings) for track in tracks[: len(confirmed)]]
        return first + [
            Hit(track, float(scores[slot]), bool(said.weak[slot]), reasons(timeline, said.parts, slot), readings)
            for slot, track in zip(slots, tracks[len(confirmed) :], strict=True)
        ]

    def _by_example(
        self,
        query: Query,
        timeline: Timeline,
        engine: Engine,
        said: Scores,
        chosen: np.ndarray,
        like: np.ndarray,
        marks: Marks,
    ) -> tuple[np.ndarray, np.ndarray, Scores]:
        """The best slots, every slot's score, and all the parts."""
        identities = Identities(timeline, self.space(timeline))
        if query.photo is None:
            likeness = identities.like_track(like[0], marks)
        else:
            likeness = identities.like_photo(*photos.embedded(query.photo, query.box, engine, self._progress), marks)
        part = worded("alike", (likeness.cosines - likeness.strong) / _SPREAD)
        both = Scores([*said.parts, part], said.look + part.log, said.rest, said.weak | part.weak)
        if said.parts:
            return best(timeline, both.log, chosen, query.limit), np.exp(both.log), both
        slots = best(timeline, likeness.cosines, chosen, max(query.limit, SHORTLIST * query.rerank))
        return identities.reranked(slots, likeness) if query.rerank else slots, likeness.cosines, both


def _slots(timeline: Timeline, ids: Sequence[str]) -> np.ndarray:
    ids = list(dict.fromkeys(ids))
    slots = timeline.known_slots(ids) if ids else np.empty(0, int)
    if not (present := timeline.present[slots]).all():
        raise UsageError(f"{ids[int(present.argmin())]} is struck out. `roadsift tracks undo` brings it back.")
    return slots
