"""Score tracks by how much they look like one vehicle."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from roadsift.errors import UsageError
from roadsift.files import replacing
from roadsift.matching.whitening import SAMPLE, Whitening, camera_sums, joined
from roadsift.search.ranking import Hit
from roadsift.store.timeline import Batch, Selection, Timeline

_VECTORS = ["look", "texture"]
SHORTLIST = 200
# Nine times in ten, no other vehicle scores higher than this. Small libraries are less well whitened.
_STRONG_TRACK, _STRONG_PHOTO, _STRONG_IN_ONE = 0.13, 0.21, 0.2


@dataclass(frozen=True)
class IdentitySpace:
    """A library's whitening. It is derived from the raw embeddings, and redone when the library changes."""

    whitening: Whitening
    size: int


def identity_space(timeline: Timeline, cache: Path) -> IdentitySpace | None:
    """None for a library without tracks."""
    with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(cache) as saved:
        if saved["version"] == timeline.version:
            return IdentitySpace(Whitening(saved["means"], saved["directions"], saved["damping"]), int(saved["size"]))
    space = _fit(timeline)
    # A library on a read-only disk can still be searched.
    if space:
        with suppress(OSError), replacing(cache) as path:
            np.savez(path, version=timeline.version, size=space.size, **vars(space.whitening))
    return space


class IdentityScorer:
    vectors = _VECTORS

    def __init__(self, space: IdentitySpace, queries: np.ndarray, strong: float, skip: str = "") -> None:
        """`queries` holds the whitened vehicle as it is compared with each camera."""
        self._space, self.queries, self._skip = space, queries, skip
        self._strong = strong + _STRONG_IN_ONE / space.size

    def whitened(self, batch: Batch) -> np.ndarray:
        return self._space.whitening(joined(**batch.vectors), batch.cameras)

    def score(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        likeness = np.einsum("ij,ij->i", self.whitened(batch), self.queries[batch.cameras])
        return np.where(batch.ids == self._skip, -np.inf, likeness), likeness < self._strong


def like_track(track_id: str, timeline: Timeline, space: IdentitySpace) -> IdentityScorer:
    found = next(timeline.scan(_VECTORS, Selection(ids=[track_id])), None)
    if found is None:
        raise UsageError(f"No track has the id '{track_id}'. Ids are shown with the hits of a search.")
    query = space.whitening(joined(**found.vectors), found.cameras)
    return IdentityScorer(space, query.repeat(len(timeline.cameras), 0), _STRONG_TRACK, skip=track_id)


def like_photo(look: np.ndarray, texture: np.ndarray, space: IdentitySpace) -> IdentityScorer:
    """A photo's camera is unknown, so against each camera it is centred as that camera's tracks are."""
    queries = space.whitening(joined(look, texture), np.arange(len(space.whitening.means)))
    return IdentityScorer(space, queries, _STRONG_PHOTO)


def reranked(hits: list[Hit], scorer: IdentityScorer, timeline: Timeline) -> list[Hit]:
    """Order a shortlist by k-reciprocal re-ranking, which pays when a vehicle was seen many times."""
    from roadsift.matching.pipeline import Side, Steps, distances

    if not hits:
        return hits
    batches = list(timeline.scan(_VECTORS, Selection(ids=[hit.track.id for hit in hits])))
    by_id = {hit.track.id: hit for hit in hits}
    shortlist = [by_id[one] for batch in batches for one in batch.ids]
    cameras = np.hstack([batch.cameras for batch in batches])
    gallery = Side([np.vstack([scorer.whitened(batch) for batch in batches])], cameras)
    query = Side([scorer.queries[cameras].mean(0, keepdims=True)], np.array([-1]))
    (apart,) = next(distances(query, gallery, Steps(rerank=True)))
    return [shortlist[place] for place in np.argsort(apart, kind="stable")]


def _fit(timeline: Timeline) -> IdentitySpace | None:
    # Ids are hashes, so the lowest are a fair sample, and the same whatever order the files came in.
    ids = np.sort(np.concatenate([np.empty(0, str), *(batch.ids for batch in timeline.scan([]))]))
    if not len(ids):
        return None
    last_sampled = ids[:SAMPLE][-1]
    sums, counts, sample, cameras = np.zeros(1), np.zeros(1), [], []
    for batch in timeline.scan(_VECTORS):
        features = joined(**batch.vectors)
        more, seen = camera_sums(features, batch.cameras, len(timeline.cameras))
        sums, counts = sums + more, counts + seen
        sample.append(features[batch.ids <= last_sampled])
        cameras.append(batch.cameras[batch.ids <= last_sampled])
    return IdentitySpace(Whitening.fit(sums, counts, np.vstack(sample), np.hstack(cameras)), len(ids))
