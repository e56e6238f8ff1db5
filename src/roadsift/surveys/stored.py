"""Read a library's identity features as journeys take them."""

from collections.abc import Collection, Iterator

import numpy as np

from roadsift.matching.reducing import Reader
from roadsift.matching.whitening import joined
from roadsift.store.timeline import EVERYTHING, Selection, Timeline


def feature_reader(timeline: Timeline, selection: Selection = EVERYTHING) -> Reader:
    def read(ids: Collection[str] | None) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for batch in timeline.scan(["look", "texture"], selection if ids is None else Selection(ids=ids)):
            yield batch.ids, batch.cameras, joined(**batch.vectors)

    return read
