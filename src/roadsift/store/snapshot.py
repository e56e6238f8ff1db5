"""Read one version of a table, in which each row has an address."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

if TYPE_CHECKING:
    from lancedb.table import Table

_BATCH = 2048
_SCAN_FROM = 0.25
"""For more than this share of the rows, reading them all is quicker than picking."""


class Snapshot:
    """Rows come with their address, as "_rowid". A table that is not there yet reads as empty."""

    def __init__(self, table: "Table | None", schema: pa.Schema) -> None:
        self._table, self._schema = table, schema.append(pa.field("_rowid", pa.uint64()))
        self.version = None if table is None else table.version

    def listed(self, columns: Sequence[str]) -> pa.Table:
        if self._table is None:
            return self._schema.empty_table().select([*columns, "_rowid"])
        return self._table.search().select(list(columns)).with_row_id(True).limit(None).to_arrow()

    def at(self, addresses: np.ndarray, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Some rows, in any order."""
        if self._table is None or not len(addresses):
            return
        if len(addresses) <= max(_BATCH, _SCAN_FROM * self._table.count_rows()):
            for first in range(0, len(addresses), _BATCH):
                query = self._table.take_row_ids(addresses[first : first + _BATCH].tolist(), with_row_id=True)
                yield from query.select(list(columns)).to_arrow().combine_chunks().to_batches()
            return
        addresses = np.sort(addresses)
        for batch in self._table.search().select(list(columns)).with_row_id(True).limit(None).to_batches(_BATCH):
            found = batch["_rowid"].to_numpy()
            wanted = addresses.take(addresses.searchsorted(found), mode="clip") == found
            if wanted.any():
                yield batch if wanted.all() else batch.filter(wanted)
