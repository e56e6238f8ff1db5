"""Score the selected tracks and keep the best."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from roadsift.store.timeline import Batch, Selection, Timeline
from roadsift.tracks.track import Track


@dataclass(frozen=True)
class Hit:
    track: Track
    score: float
    """Higher is better. For a sentence, from 0 to 1; for a photo or a track, a cosine."""
    weak: bool
    """It is the nearest that the library has, but probably not what was asked for."""

    def summary(self) -> dict[str, Any]:
        return {**self.track.summary(), "score": self.score, "weak": self.weak}


class Scorer(Protocol):
    vectors: list[str]
    """The columns that it reads."""

    def score(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each track's score, which is -inf to leave it out, and whether it would be a weak hit."""


def rank(timeline: Timeline, scorer: Scorer, selection: Selection, limit: int) -> list[Hit]:
    ids, scores, weak = np.empty(0, str), np.empty(0), np.empty(0, bool)
    for batch in timeline.scan(scorer.vectors, selection):
        found = zip((ids, scores, weak), (batch.ids, *scorer.score(batch)), strict=True)
        ids, scores, weak = (np.concatenate(pair) for pair in found)
        best = np.lexsort((ids, -scores))[:limit]
        best = best[np.isfinite(scores[best])]
        ids, scores, weak = ids[best], scores[best], weak[best]
    tracks = {track.id: track for track in timeline.tracks(Selection(ids=ids.tolist()))}
    ranked = zip(ids.tolist(), scores.tolist(), weak.tolist(), strict=True)
    return [Hit(tracks[one], score, is_weak) for one, score, is_weak in ranked if one in tracks]
