"""One version of a table, held in memory. The next version reuses all that has not changed.

A row is known by its stamp, a hash of its content, because compaction moves rows. In memory it has a slot, which it
keeps from version to version: new rows get new slots, and those of removed rows stay empty.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadsift.store.compact import Centres, Vectors
from roadsift.store.snapshot import Snapshot

_Form = TypeVar("_Form", Vectors, Centres)
_BATCH = 2048
_EMPTY = np.iinfo(np.uint64).max


class Mirror:
    size: int
    """The number of slots."""

    def __init__(self, snapshot: Snapshot, columns: Sequence[str], earlier: Self | None = None) -> None:
        """`columns` are small, and are read now."""
        self.version, self._snapshot = snapshot.version, snapshot
        self._is_unclaimed = threading.Lock()
        names = ["stamp", *columns]
        if earlier and earlier.size:
            listed = snapshot.listed(["stamp"])
            slots = positions(listed["stamp"], earlier.columns["stamp"])
        # Once a third of the slots would be empty, it is time to start again.
        if not earlier or not earlier.size or 3 * (slots >= 0).sum() < 2 * earlier.size:
            listed = snapshot.listed(names)
            self._addresses = listed["_rowid"].to_numpy()
            self.columns: dict[str, pa.Array] = {name: listed[name].combine_chunks() for name in names}
            self._kept: dict[str, Any] = {}
            self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        else:
            addresses, self._kept = listed["_rowid"].to_numpy(), earlier._kept
            # Only one successor can share what is kept, since another might give out the slots differently.
            if not earlier._is_unclaimed.acquire(blocking=False):
                self._kept = {}
            self._locks = earlier._locks
            added = list(snapshot.at(addresses[slots < 0], names))
            self._addresses = np.hstack([np.full(earlier.size, _EMPTY), *(batch["_rowid"] for batch in added)])
            self._addresses[slots[slots >= 0]] = addresses[slots >= 0]
            self.columns = {
                name: pa.concat_arrays([earlier.columns[name], *(batch[name] for batch in added)]) for name in names
            }
        self.size, self.filled = len(self._addresses), self._addresses != _EMPTY
        # A row that comes back gets a new slot.
        self.columns["stamp"] = pa.array(self.columns["stamp"].to_numpy() * self.filled)

    def fetch(self, slots: np.ndarray, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """Rows from disk, in any order, each batch with its slots."""
        slots = slots[self.filled[slots]]
        slots = slots[np.argsort(self._addresses[slots])]
        addresses = self._addresses[slots]
        for batch in self._snapshot.at(addresses, columns):
            yield slots[addresses.searchsorted(batch["_rowid"].to_numpy())], batch

    def loaded(self, column: str, form: type[_Form]) -> _Form:
        """A large column, read when it is first needed. A later version may have given it more slots."""
        with self._locks[column]:
            held = self._kept.get(column) or form()
            if held.size < self.size:
                pieces = self.fetch(np.arange(held.size, self.size), [column])
                held = self._kept[column] = held.extended(self.size, ((at, batch[column]) for at, batch in pieces))
            return held

    def derived(self, name: str, keys: np.ndarray | int, compute: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A value for each slot, computed from some slots at a time, and again only where a slot's key changes."""
        keys = np.broadcast_to(keys, self.size)
        with self._locks[name]:
            known, values = self._kept.get(name, (keys[:0], None))
            changed = np.ones(self.size, bool)
            changed[: len(known)] = known[: self.size] != keys[: len(known)]
            stale = np.flatnonzero(changed)
            if len(stale):
                fresh = np.concatenate([compute(stale[at : at + _BATCH]) for at in range(0, len(stale), _BATCH)])
                earlier = fresh[:0] if values is None else values[: self.size]
                values = np.concatenate([earlier, fresh[: self.size - len(earlier)]])
                values[stale] = fresh
                self._kept[name] = keys, values
            return values[: self.size]


def positions(values: pa.Array | np.ndarray, among: pa.Array | np.ndarray) -> np.ndarray:
    """Where each value stands among others, or -1."""
    among = pa.array(among) if isinstance(among, np.ndarray) else among
    return pc.index_in(values, value_set=among).fill_null(-1).to_numpy()
