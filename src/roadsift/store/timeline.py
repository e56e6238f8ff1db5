"""Tracks joined with their sources, cameras, clocks, motion and labels."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadsift.errors import NotFoundError, UsageError
from roadsift.models.choice import ModelRef
from roadsift.store import rows
from roadsift.store.compact import Centres, Vectors
from roadsift.store.corrections import Corrections
from roadsift.store.mirror import Mirror, positions
from roadsift.store.records import Source
from roadsift.store.tables import Store, labels_table, tracks_table
from roadsift.tracks.motion import COLUMNS, LINKS, Motion
from roadsift.tracks.track import Track, View

_OF_TRACKS = ("id", "source", "start", "end", "colours", "types")
_OF_MOTIONS = ("of", "scene", "values", "links", "strengths")
_OF_LABELS = ("of", "labels")


@dataclass(frozen=True, eq=False)
class Motions:
    known: np.ndarray
    """Stills have no motion, and the rest of their values are 0."""
    values: np.ndarray
    """(slots, COLUMNS)"""
    links: np.ndarray
    """(LINKS, slots): the slots of its neighbours."""
    strengths: np.ndarray
    """(LINKS, slots): 0 where there is none."""


class Timeline:
    """A reader's view of the library at one moment, which threads can share.

    Its arrays have a place, or slot, for each track. Slots that are not `stored` hold no track, and those that are
    not `present` either were struck out or merged into another.
    """

    def __init__(self, store: Store, earlier: Self | None = None) -> None:
        self.folder, self.versions, self.models = store.folder, store.versions(), store.models
        self._store = store
        held = dict(earlier._mirrors) if earlier and earlier.versions["era"] == self.versions["era"] else {}
        self._mirrors: dict[str, Mirror] = {name: one for name, one in held.items() if name in self.versions}
        # Writers commit a camera before its sources, so these are read the other way round.
        self._sources = store.snapshot("sources").listed(rows.SOURCES.names).drop_columns("_rowid")
        cameras = list(store.read("cameras", ["key", "name", "correction"]))
        keys = positions(self._sources["camera"], pa.array([camera["key"] for camera in cameras], pa.string()))
        self.cameras: list[str] = sorted({cameras[key]["name"] for key in np.unique(keys)})
        numbers = {name: number for number, name in enumerate(self.cameras)}
        self._source_cameras = np.array([numbers.get(camera["name"], 0) for camera in cameras], int)[keys]
        self._shifts = np.array([camera["correction"] for camera in cameras])[keys]

        self._tracks = self._mirror(tracks_table(self.models), _OF_TRACKS)
        self.size, self.ids = self._tracks.size, self._tracks.columns["id"]
        self.stamps = self._tracks.columns["stamp"].to_numpy()
        self._source_numbers = positions(self._tracks.columns["source"], self._sources["fingerprint"].combine_chunks())
        self.stored = self._tracks.filled & (self._source_numbers >= 0)
        self.corrections = Corrections(store.edits.read(), self._continued(), self.stored_slots)
        self.present = self.stored.copy()
        self.present[self.corrections.hidden] = False
        self.camera_numbers = self._of_sources(self._source_cameras)
        """Positions in `cameras`."""
        began = self._of_sources(self._sources["start"].to_numpy() + self._shifts)
        self.starts, self.ends = (began + self._tracks.columns[name].to_numpy() for name in ("start", "end"))
        """Seconds since 1970."""
        self.corrections.widen(self.starts, self.ends)

    @cached_property
    def zones(self) -> dict[str, set[str]]:
        pairs = pa.table({"camera": self._source_cameras, "zone": self._sources["zone"]})
        zones: dict[str, set[str]] = {name: set() for name in self.cameras}
        for pair in pairs.group_by(["camera", "zone"]).aggregate([]).to_pylist():
            zones[self.cameras[pair["camera"]]].add(pair["zone"])
        return zones

    def camera_named(self, name: str) -> str:
        """A camera's name as stored, given in any letter case."""
        alike = [known for known in self.cameras if known.casefold() == name.strip().casefold()]
        if name in alike or len(alike) == 1:
            return name if name in alike else alike[0]
        raise UsageError(f"No camera is called '{name}'. The cameras are: {', '.join(self.cameras) or 'none'}.")

    def slots(self, ids: Sequence[str]) -> np.ndarray:
        """The slot of each id, or -1. A merged track answers to the id of each of its parts."""
        slots = self.shown_slots(ids)
        return np.where(np.append(self.present, False)[slots], slots, -1)

    def shown_slots(self, ids: Sequence[str]) -> np.ndarray:
        """The same, for struck tracks too."""
        return np.append(self.corrections.leaders, -1)[self.stored_slots(ids)]

    def known_slots(self, ids: Sequence[str]) -> np.ndarray:
        """The same, but an unknown id is refused."""
        if ((slots := self.shown_slots(ids)) < 0).any():
            raise NotFoundError(
                f"No track has the id '{ids[int(slots.argmin())]}'. Ids are shown with the hits of a search."
            )
        return slots

    def stored_slots(self, ids: Sequence[str]) -> np.ndarray:
        wanted = pa.array([one if one.isascii() else "" for one in ids], pa.string())
        found = np.flatnonzero(self.stored & pc.is_in(self.ids, wanted).to_numpy(zero_copy_only=False))
        return np.append(found, -1)[positions(wanted, self.ids.take(found))]

    def sample(self, most: int) -> np.ndarray:
        """Slots. Ids are hashes, so the lowest are a fair sample, and the same whatever order the files came in."""
        slots = np.flatnonzero(self.present)
        return slots[pc.sort_indices(self.ids.take(slots))[:most].to_numpy()]

    def in_time(self, chosen: np.ndarray, limit: int | None = None) -> np.ndarray:
        """The slots of a mask, earliest first."""
        slots = np.flatnonzero(chosen)
        if limit and limit < len(slots):
            slots = slots[self.starts[slots] <= np.partition(self.starts[slots], limit)[limit]]
        keys = {"start": self.starts[slots], "camera": self.camera_numbers[slots], "id": self.ids.take(slots)}
        return slots[pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]).to_numpy()][:limit]

    def probabilities(self, name: str) -> np.ndarray:
        """Of "colours" or of "types"."""
        found = rows.matrix(self._tracks.columns[name])
        return self.corrections.retyped(found) if name == "types" else found

    def vectors(self, name: str) -> Vectors:
        """The "look" or the "texture" of all tracks. It may have more slots than `size`."""
        return self._tracks.loaded(name, Vectors)

    def centres(self) -> Centres:
        return self._tracks.loaded("path", Centres)

    def derived(self, name: str, keys: np.ndarray | int, compute: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """See Mirror.derived."""
        return self._tracks.derived(name, keys, compute)

    def fetch(self, slots: np.ndarray, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """Stored rows, in any order, each batch with its slots."""
        return self._tracks.fetch(slots, columns)

    def source_column(self, name: str) -> tuple[pa.ChunkedArray, np.ndarray]:
        """A column of the sources, and the row in it of each slot."""
        return self._sources[name], self._source_numbers

    @cached_property
    def motions(self) -> Motions:
        mirror, at = self._motion_rows
        known = at >= 0
        if not known.any():
            none = np.zeros((len(LINKS), self.size), np.int32)
            return Motions(known, np.zeros((self.size, len(COLUMNS)), np.float32), none, none.astype(np.float32))
        links = mirror.columns["links"].flatten().to_numpy().reshape(-1, len(LINKS))[at].T
        links = positions(links.ravel(), self.stamps).reshape(links.shape)
        strengths = rows.matrix(mirror.columns["strengths"])[at].T * (known & (links >= 0) & self.present[links])
        values = np.asfortranarray(rows.matrix(mirror.columns["values"])[at] * known[:, None])
        return Motions(known, values, links, np.ascontiguousarray(strengths))

    def scenes(self) -> np.ndarray:
        """The stamp of the scene by which each track's motion was judged, or 0."""
        mirror, at = self._motion_rows
        return np.append(mirror.columns["scene"].to_numpy(), 0)[at]

    def sequences(self, slots: np.ndarray) -> np.ndarray:
        """Motion frame by frame, flattened, for some tracks that have motion."""
        mirror, at = self._motion_rows
        return mirror.loaded("sequence", Vectors)[at[slots]]

    def labelled_by(self, model: ModelRef) -> np.ndarray:
        return self._beside(labels_table(model), _OF_LABELS)[1] >= 0

    def with_labels(self, names: Collection[str]) -> np.ndarray:
        """The tracks that have any of some labels."""
        found = np.zeros(self.size, bool)
        for labels, at in self._labels:
            named = pc.is_in(labels.flatten(), pa.array(names, pa.string()))
            found |= (at >= 0) & np.isin(at, pc.list_parent_indices(labels).filter(named).to_numpy())
        return found

    def sources(self, slots: np.ndarray) -> list[Source]:
        numbers, places = np.unique(self._source_numbers[slots], return_inverse=True)
        found = [rows.source_of(row) for row in self._sources.take(numbers).to_pylist()]
        return [found[place] for place in places]

    def tracks(self, slots: np.ndarray) -> list[Track]:
        return self.corrections.applied(slots, self._source_numbers, self.as_indexed)

    def as_indexed(self, slots: np.ndarray) -> list[Track]:
        found = {
            slot: row
            for some, batch in self.fetch(slots, ["id", "start", "end", "colour", "type", "path"])
            for slot, row in zip(some.tolist(), batch.to_pylist(), strict=True)
        }
        labels = [column.take(pa.array(at[slots], mask=at[slots] < 0)).to_pylist() for column, at in self._labels]
        motions, tracks = self.motions, []
        ahead, behind = (
            self.ids.take(pa.array(motions.links[link, slots], mask=motions.strengths[link, slots] == 0)).to_pylist()
            for link in map(LINKS.index, ("ahead", "behind"))
        )
        for place, (slot, source) in enumerate(zip(slots.tolist(), self.sources(slots), strict=True)):
            row, number = found[slot], self._source_numbers[slot]
            began = source.start + timedelta(seconds=self._shifts[number])
            track = Track(
                id=row["id"],
                source=source.path,
                camera=self.cameras[self.camera_numbers[slot]],
                start=began + timedelta(seconds=row["start"]),
                end=began + timedelta(seconds=row["end"]),
                colour=row["colour"],
                type=row["type"],
                offset=row["start"],
                zone=source.zone,
                time_is_guess=source.guess,
                path=rows.path_of(row),
                motion=Motion.from_vector(motions.values[slot]) if motions.known[slot] else None,
                ahead=ahead[place],
                behind=behind[place],
                labels=tuple(dict.fromkeys(name for given in labels for name in given[place] or ())),
            )
            tracks.append(track)
        return tracks

    def views(self, ids: Sequence[str]) -> dict[str, tuple[View, ...]]:
        slots = np.unique(self.stored_slots(ids))
        batches = self.fetch(slots[slots >= 0], ["id", "views"])
        return {row["id"]: rows.views_of(row) for _, batch in batches for row in batch.to_pylist()}

    def _continued(self) -> np.ndarray:
        """For each slot, that of the track in the file before which it carries on, or -1."""
        mirror, at = self._beside("joins", ("of", "continues"))
        continues = np.append(mirror.columns["continues"].to_numpy(), 0)[at]
        found, joined = np.full(self.size, -1), np.flatnonzero((continues != 0) & self.stored)
        found[joined] = positions(continues[joined], self.stamps)
        return np.where(self.stored[found], found, -1)

    @cached_property
    def _motion_rows(self) -> tuple[Mirror, np.ndarray]:
        return self._beside("motions", _OF_MOTIONS)

    @cached_property
    def _labels(self) -> list[tuple[pa.ListArray, np.ndarray]]:
        tables = (self._beside(labels_table(model), _OF_LABELS) for model in self.models.labellers)
        return [(mirror.columns["labels"], at) for mirror, at in tables]

    def _beside(self, table: str, columns: Sequence[str]) -> tuple[Mirror, np.ndarray]:
        """A table of what was worked out from tracks, and the row in it of each slot, or -1."""
        mirror = self._mirror(table, columns)
        filled = np.flatnonzero(mirror.filled)
        return mirror, np.append(filled, -1)[positions(self.stamps, mirror.columns["of"].take(filled))]

    def _mirror(self, table: str, columns: Sequence[str]) -> Mirror:
        earlier = self._mirrors.get(table)
        if earlier is None or earlier.version != self.versions.get(table, -1):
            self._mirrors[table] = Mirror(self._store.snapshot(table), columns, earlier)
        return self._mirrors[table]

    def _of_sources(self, values: np.ndarray) -> np.ndarray:
        return np.append(values, 0).astype(values.dtype)[self._source_numbers]
