"""From embeddings to the distances that rank a gallery, through the steps that follow the network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from roadsift.matching.cameras import whiten_cameras
from roadsift.matching.tracks import Tracks
from roadsift.matching.vectors import query_blocks, squared_distances, unit


@dataclass(frozen=True, eq=False)
class Side:
    """The queries, or the gallery."""

    features: list[np.ndarray]
    """(items, width) for each member of an ensemble, of any length."""
    cameras: np.ndarray
    """-1 is unknown."""
    tracks: np.ndarray | None = None
    """Only the gallery's are used. Without them the track steps do nothing."""
    orientations: np.ndarray | None = None
    """(items, width): embeddings that are alike for vehicles seen from one side."""

    def __post_init__(self) -> None:
        arrays = (*self.features, self.tracks, self.orientations)
        if not self.features or any(len(array) != len(self) for array in arrays if array is not None):
            raise ValueError(f"A side needs features, and a row in every array for each of its {len(self)} cameras.")

    def __len__(self) -> int:
        return len(self.cameras)


@dataclass(frozen=True)
class Steps:
    """In the order in which they apply."""

    camera_whitening: bool = False
    """Average the distances with those between features whitened for each camera."""
    weighted_tracks: bool = False
    """Compare queries with one weighted feature for each gallery track."""
    rerank: bool = False
    k1: int = 20
    k2: int = 6
    rerank_lambda: float = 0.3
    orientation_lambda: float = 0.1
    """How much being seen from one side adds to a distance, if both sides have orientations."""
    image_to_track: bool = False
    remove_same_camera: bool = False
    """This hides a vehicle that returns, and under the junk rule it removes only wrong answers."""

    def __post_init__(self) -> None:
        if min(self.k1, self.k2) < 1 or not 0 <= self.rerank_lambda <= 1:
            raise ValueError("k1 and k2 must be at least 1, and rerank_lambda from 0 to 1.")


def distances(query: Side, gallery: Side, steps: Steps) -> Iterator[np.ndarray]:
    """Blocks of consecutive queries, (rows, gallery). A removed pair is infinitely far apart.

    With no step, these are Euclidean distances between unit vectors, averaged over the ensemble.
    """
    if not len(query) or not len(gallery):
        yield np.empty((len(query), len(gallery)), np.float32)
        return
    tracks = None if gallery.tracks is None else Tracks(gallery.tracks)
    weighted = tracks if steps.weighted_tracks else None
    measures = [_measure(*member, weighted, steps) for member in _members(query, gallery, steps)]
    facing = [unit(side.orientations) for side in (query, gallery) if side.orientations is not None]

    for queries in query_blocks(len(query), len(gallery)):
        block = measures[0](queries)
        for measure in measures[1:]:
            block += measure(queries)
        block /= len(measures)
        if weighted:
            block = block.take(weighted.of_image, axis=1)
        if len(facing) == 2 and steps.orientation_lambda:
            block += (steps.orientation_lambda * facing[0][queries]) @ facing[1].T
        if tracks and steps.image_to_track:
            block = tracks.image_to_track(block)
        if steps.remove_same_camera:
            block[(query.cameras[queries, None] == gallery.cameras) & (gallery.cameras >= 0)] = np.inf
        yield block


def _members(query: Side, gallery: Side, steps: Steps) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The unit features of each member of the ensemble. Its whitened ones join as another member."""
    for asked, held in zip(map(unit, query.features), map(unit, gallery.features), strict=True):
        yield asked, held
        if steps.camera_whitening:
            yield whiten_cameras(asked, query.cameras, held, gallery.cameras)


def _measure(
    query: np.ndarray, gallery: np.ndarray, weighted: Tracks | None, steps: Steps
) -> Callable[[slice], np.ndarray]:
    """What gives one member's distances from a run of queries to each image, or to each weighted track."""
    if weighted:
        gallery = weighted.weighted_features(query, gallery)
    if not steps.rerank:
        return lambda queries: np.sqrt(squared_distances(query[queries], gallery))
    # Importing scipy takes longer than a search does.
    from roadsift.matching.reranking import Reranking

    return Reranking(query, gallery, steps.k1, steps.k2, steps.rerank_lambda)
