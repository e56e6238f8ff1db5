"""The tables of a library: sources, cameras and tracks, and what is worked out from the tracks."""

import os
import shutil
import threading
import uuid
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from itertools import islice
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout

# Lance reads this on import. Without it, routine events are logged over the progress bar.
os.environ.setdefault("LANCEDB_LOG", "error")

import lancedb

from roadsift.errors import BusyError, UsageError
from roadsift.models.choice import ROLES, ModelRef, Models
from roadsift.store import rows
from roadsift.store.edits import EditsFile
from roadsift.store.manifest import kept_model, read_models, write_models, written_at
from roadsift.store.records import Camera, Source
from roadsift.store.snapshot import Snapshot
from roadsift.tracks.track import Observation

_KEYS = {"sources": "fingerprint", "cameras": "key", "scenes": "key"}
_SCHEMAS = {
    "sources": rows.SOURCES,
    "tracks": rows.TRACKS,
    "motions": rows.MOTIONS,
    "joins": rows.JOINS,
    "labels": rows.LABELS,
}
_BATCH, _WHOLE_ROWS = 4096, 512
_MOST_FRAGMENTS = 64
_LONGEST_READ = timedelta(minutes=1)
_REMOVED = ".removed-"


class Store:
    def __init__(self, folder: Path, models: Models) -> None:
        self.folder, self.models, self.edits = folder, models, EditsFile(folder)
        self._tables: dict[str, lancedb.table.Table] = {}
        self._switching = threading.Lock()
        self.era = 0
        """Changes when the library takes up other models."""

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the one writer, creating the library if need be. Readers are not held up."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".writer", timeout=0).acquire()
        except Timeout:
            raise BusyError(f"Another roadsift is writing to {self.folder}. Try again when it is done.") from None
        with lock:
            recorded = read_models(self.folder)
            if recorded is None:
                write_models(self.folder, self.models)
            elif recorded != self.models:
                raise UsageError(f"{self.folder} was filled by other models, and the two cannot be mixed.")
            yield

    def follow_manifest(self) -> bool:
        """Take up the models that another process may have switched to. False if there is no library."""
        with self._switching:
            if recorded := read_models(self.folder):
                followed = replace(self.models, **{role: getattr(recorded, role) for role in ROLES.values()})
                # A model that was dropped and taken up again has new tables of the old names.
                if (followed, stamp := written_at(self.folder)) != (self.models, self.era):
                    self.models, self.era, self._tables = followed, stamp, {}
        return recorded is not None

    def sources(self, fingerprints: Collection[str] | None = None) -> dict[str, Source]:
        found = self.read("sources", None, _among("fingerprint", fingerprints))
        return {row["fingerprint"]: rows.source_of(row) for row in found}

    def cameras(self) -> dict[str, Camera]:
        return {row["key"]: Camera(**row) for row in self.read("cameras", None)}

    def track_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        return self._batches("tracks", columns)

    def snapshot(self, name: str) -> Snapshot:
        """A table as it is now, whatever is written later."""
        pinned = None
        if self._table(name) is not None:
            pinned = self._connection.open_table(name)
            pinned.checkout(pinned.version)
        return Snapshot(pinned, _SCHEMAS[name.partition("-")[0]])

    def observations_after(self, source: str, offset: float) -> list[Observation]:
        """The tracks of a source that last until `offset` or later."""
        where = f"{_among('source', [source])} AND `end` >= {offset!r}"
        return [rows.observation_of(row) for row in self.read("tracks", None, where)]

    def put_sources(self, sources: Collection[Source]) -> None:
        self._put("sources", pa.Table.from_pylist([rows.source_row(one) for one in sources], rows.SOURCES))

    def put_cameras(self, cameras: Collection[Camera]) -> None:
        self._put("cameras", pa.Table.from_pylist([vars(one) for one in cameras], rows.CAMERAS))

    def put_tracks(self, observations: Sequence[Observation]) -> None:
        """Add tracks, or replace those of the same id."""
        made_by = {"look": self.models.embedder, "texture": self.models.identity}
        tags = {column: f"{model.name}@{model.revision}" for column, model in made_by.items()}
        if observations:
            self._put("tracks", rows.track_table(observations, tags))

    def put_scenes(self, scenes: Sequence[rows.Row]) -> None:
        self._put("scenes", pa.Table.from_pylist(scenes, rows.SCENES))

    def put_motions(self, motions: pa.Table) -> None:
        self._put("motions", motions)

    def put_joins(self, joins: pa.Table) -> None:
        self._put("joins", joins)

    def put_labels(self, model: ModelRef, labels: pa.Table) -> None:
        self._put(labels_table(model), labels)

    def observations(self) -> Iterator[Observation]:
        for batch in self._batches("tracks", None, size=_WHOLE_ROWS):
            yield from map(rows.observation_of, batch.to_pylist())

    def switch(self, models: Models, observations: Iterable[Observation] = ()) -> None:
        """Take up other models, with all the tracks if the identity model changes. Until then, the old ones serve."""
        successor, remaining = Store(self.folder, models), iter(observations)
        while some := list(islice(remaining, _WHOLE_ROWS)):
            successor.put_tracks(some)
        write_models(self.folder, models)
        self.follow_manifest()
        self.drop_unused()

    def drop_unused(self, but: ModelRef | None = None) -> None:
        """Delete the tables and copies of models that are not in use. One model may keep its copy and its labels."""
        used = [*self.models.by_role().values(), *filter(None, [but])]
        tables = {tracks_table(self.models), *map(labels_table, used)}
        for folder in [*self.folder.glob("tracks-*.lance"), *self.folder.glob("labels-*.lance")]:
            if folder.stem not in tables:
                self._tables.pop(folder.stem, None)
                # Moved aside first, or an interruption would leave half a table that looks whole.
                folder.rename(self.folder / f"{_REMOVED}{uuid.uuid4().hex}")
        for folder in self.folder.glob("models/*"):
            if str(folder) not in (kept_model(self.folder, model.revision).name for model in used):
                shutil.rmtree(folder)
        for folder in self.folder.glob(f"{_REMOVED}*"):
            shutil.rmtree(folder)

    def remove_sources(self, fingerprints: Collection[str]) -> None:
        # The source goes first: tracks without one are never shown, while the reverse would look finished.
        self._delete("sources", "fingerprint", fingerprints)
        self.remove_tracks(fingerprints)

    def remove_tracks(self, sources: Collection[str]) -> None:
        for name in ("motions", "joins", *(folder.stem for folder in self.folder.glob("labels-*.lance")), "tracks"):
            self._delete(name, "source", sources)

    def rewrite(self, name: str, kept: Callable[[pa.RecordBatch], pa.Array]) -> None:
        """Leave on disk only some rows of a table. Deleting and compacting would only mark the others."""
        if (table := self._table(name)) is None:
            shutil.rmtree(self.folder / f"{self._stored_as(name)}.lance", ignore_errors=True)
            return
        batches = (batch.filter(kept(batch)) for batch in self._batches(name, None, size=_WHOLE_ROWS))
        table.add(pa.RecordBatchReader.from_batches(table.schema, batches), mode="overwrite")
        # LanceDB warns that readers of an older version will fail. Ours then read again.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            table.optimize(cleanup_older_than=timedelta(0), delete_unverified=True)

    def versions(self) -> dict[str, int]:
        """Of each table that readers use."""
        names = ["sources", "cameras", tracks_table(self.models), "motions", "joins"]
        names += map(labels_table, self.models.labellers)
        found = {name: table.version for name in names if (table := self._table(name)) is not None}
        edits = self.edits.read()
        return found | {"era": self.era, "corrections": edits.corrections_stamp, "forgettings": edits.forgettings}

    def read(self, name: str, columns: list[str] | None, where: str = "") -> Iterator[rows.Row]:
        for batch in self._batches(name, columns, where):
            yield from batch.to_pylist()

    def _batches(
        self, name: str, columns: list[str] | None, where: str = "", size: int = _BATCH
    ) -> Iterator[pa.RecordBatch]:
        if (table := self._table(name)) is not None:
            query = table.search().limit(None)
            query = query.select(columns) if columns else query
            yield from (query.where(where) if where else query).to_batches(size)

    def _put(self, name: str, data: pa.Table) -> None:
        if not len(data):
            return
        if (table := self._table(name)) is None:
            self._connection.create_table(self._stored_as(name), data)
        else:
            table.merge_insert(_KEYS.get(name, "id")).when_matched_update_all().when_not_matched_insert_all().execute(
                data
            )
            _compact(table)

    def _delete(self, name: str, column: str, values: Collection[str]) -> None:
        table = self._table(name)
        # Deleting nothing would still make a new version.
        if values and table is not None and table.count_rows(_among(column, values)):
            table.delete(_among(column, values))

    def _table(self, name: str) -> lancedb.table.Table | None:
        name = self._stored_as(name)
        tables = self._tables
        # A table whose creation was interrupted has a folder but no version.
        if name not in tables and any((self.folder / f"{name}.lance/_versions").glob("*.manifest")):
            tables[name] = self._connection.open_table(name)
        return tables.get(name)

    def _stored_as(self, name: str) -> str:
        return tracks_table(self.models) if name == "tracks" else name

    @cached_property
    def _connection(self) -> lancedb.DBConnection:
        return lancedb.connect(self.folder, read_consistency_interval=timedelta(0))


def _compact(table: lancedb.table.Table) -> None:
    """Compacting rewrites the table, so the larger that is, the more fragments it is left to gather."""
    fragments = table.stats()["fragment_stats"]["num_small_fragments"]  # type: ignore[index]
    if fragments > max(_MOST_FRAGMENTS, table.count_rows() // 256):
        table.optimize(cleanup_older_than=_LONGEST_READ)


def tracks_table(models: Models) -> str:
    return f"tracks-{models.identity.revision[:12]}"


def labels_table(model: ModelRef) -> str:
    return f"labels-{model.revision[:12]}"


def _among(column: str, values: Collection[str] | None) -> str:
    if values is None:
        return ""
    quoted = ", ".join("'" + value.replace("'", "''") + "'" for value in values)
    return f"{column} IN ({quoted})" if values else "false"
