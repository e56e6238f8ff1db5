"""Tracks joined with their sources' cameras and clocks, and narrowed by camera and time."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from roadsift.errors import UsageError
from roadsift.store import rows
from roadsift.store.records import Source
from roadsift.store.tables import Store
from roadsift.tracks.track import Track, View


@dataclass(frozen=True)
class Selection:
    cameras: Collection[str] = ()
    """Names; none means all."""
    after: datetime | None = None
    before: datetime | None = None
    ids: Collection[str] | None = None


EVERYTHING = Selection()


@dataclass(frozen=True)
class Batch:
    ids: np.ndarray
    cameras: np.ndarray
    """Positions in Timeline.cameras."""
    vectors: dict[str, np.ndarray]


class Timeline:
    """A reader's view of the library, with the sources and cameras as they were when it was made."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.version = store.version()
        sources = list(store.read("sources", ["fingerprint", "camera", "start", "zone"]))
        self._cameras = store.cameras()
        cameras = [self._cameras[source["camera"]] for source in sources]
        self.cameras = sorted({camera.name for camera in cameras})
        self.zones: dict[str, set[str]] = {name: set() for name in self.cameras}
        for source, camera in zip(sources, cameras, strict=True):
            self.zones[camera.name].add(source["zone"])
        numbers = {name: number for number, name in enumerate(self.cameras)}
        self._source_numbers = {source["fingerprint"]: number for number, source in enumerate(sources)}
        self._camera_numbers = np.array([numbers[camera.name] for camera in cameras], int)
        self._starts = np.array([s["start"] + c.correction for s, c in zip(sources, cameras, strict=True)])

    def camera_named(self, name: str) -> str:
        """A camera's name as stored, given in any letter case."""
        alike = [known for known in self.cameras if known.casefold() == name.strip().casefold()]
        if name in alike or len(alike) == 1:
            return name if name in alike else alike[0]
        raise UsageError(f"No camera is called '{name}'. The cameras are: {', '.join(self.cameras) or 'none'}.")

    def scan(self, vectors: list[str], selection: Selection = EVERYTHING) -> Iterator[Batch]:
        """The selected tracks' vectors, a batch at a time, so that memory does not grow with the library."""
        for batch in self._store.track_batches(["id", "source", "start", "end", *vectors], selection.ids):
            kept, sources = self._selected(batch, selection)
            if len(kept):
                batch = batch if len(kept) == len(batch) else batch.take(kept)
                matrices = {name: rows.matrix(batch[name]) for name in vectors}
                yield Batch(np.array(batch["id"].to_pylist()), self._camera_numbers[sources], matrices)

    def tracks(self, selection: Selection = EVERYTHING) -> list[Track]:
        """In order of time."""
        columns = ["id", "source", "start", "end", "colour", "type", "path"]
        found = []
        for batch in self._store.track_batches(columns, selection.ids):
            found += batch.take(self._selected(batch, selection)[0]).to_pylist()
        sources = self._store.sources(None if selection.ids is None else {row["source"] for row in found})
        tracks = [self._track(row, sources[row["source"]]) for row in found if row["source"] in sources]
        return sorted(tracks, key=lambda track: (track.start, track.camera, track.id))

    def views(self, ids: Collection[str]) -> dict[str, tuple[View, ...]]:
        batches = self._store.track_batches(["id", "views"], ids)
        return {row["id"]: rows.views_of(row) for batch in batches for row in batch.to_pylist()}

    def _track(self, row: rows.Row, source: Source) -> Track:
        camera = self._cameras[source.camera]
        began = source.start + timedelta(seconds=camera.correction)
        return Track(
            id=row["id"],
            source=source.path,
            camera=camera.name,
            start=began + timedelta(seconds=row["start"]),
            end=began + timedelta(seconds=row["end"]),
            colour=row["colour"],
            type=row["type"],
            offset=row["start"],
            zone=source.zone,
            time_is_guess=source.guess,
            path=rows.path_of(row),
        )

    def _selected(self, batch: pa.RecordBatch, selection: Selection) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are selected, and the number of the source of each."""
        sources = np.array([self._source_numbers.get(source, -1) for source in batch["source"].to_pylist()], int)
        kept = np.flatnonzero(sources >= 0)
        starts, wanted = self._starts[sources[kept]], np.ones(len(kept), bool)
        if selection.cameras:
            numbers = [self.cameras.index(name) for name in selection.cameras]
            wanted &= np.isin(self._camera_numbers[sources[kept]], numbers)
        if selection.after:
            wanted &= starts + batch["end"].to_numpy()[kept] >= selection.after.timestamp()
        if selection.before:
            wanted &= starts + batch["start"].to_numpy()[kept] < selection.before.timestamp()
        return kept[wanted], sources[kept[wanted]]
