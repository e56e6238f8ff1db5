"""Large columns in memory, in forms that are small and quick to go through. Adding rows makes a new value."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from roadsift.store.rows import matrix

Pieces = Iterable[tuple[np.ndarray, pa.Array]]
"""Parts of a column, each with the slots of its rows."""

_BLOCK = 2048


@dataclass(frozen=True, eq=False)
class _Block:
    """Rows are `low + step * codes`."""

    slots: np.ndarray
    codes: np.ndarray
    low: np.ndarray
    step: np.ndarray

    @classmethod
    def of(cls, slots: np.ndarray, values: np.ndarray) -> Self:
        """A full block gets a byte for each value, and uses up `values`. A shorter one stays exact."""
        if len(slots) < _BLOCK:
            return cls(slots, values, np.zeros_like(values[0]), np.ones_like(values[0]))
        low = values.min(0)
        step = ((values.max(0) - low) / 255).clip(1e-12)
        values -= low - step / 2
        values /= step
        return cls(slots, values.astype(np.uint8), low, step)


@dataclass(frozen=True, eq=False)
class Vectors:
    """Embeddings. The bytes change a cosine by less than 0.001. A slot without a row reads as zeros."""

    size: int = 0
    blocks: tuple[_Block, ...] = ()
    places: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int32))
    """The block and the row of each slot."""

    @property
    def width(self) -> int:
        return len(self.blocks[0].low)

    def extended(self, size: int, pieces: Pieces) -> Self:
        blocks, places = list(self.blocks), np.pad(self.places, ((0, size - self.size), (0, 0)), constant_values=-1)
        for slots, column in pieces:
            values = matrix(column)
            if blocks and len(blocks[-1].slots) < _BLOCK:
                last = blocks.pop()
                slots, values = np.hstack([last.slots, slots]), np.vstack([last.codes, values])
            places[slots] = np.column_stack([np.full(len(slots), len(blocks)), np.arange(len(slots))])
            blocks.append(_Block.of(slots, values))
        return replace(self, size=size, blocks=tuple(blocks), places=places)

    def times(self, queries: np.ndarray) -> np.ndarray:
        """(queries, slots): the dot products with (queries, width)."""
        queries, products = queries.astype(np.float32), np.zeros((len(queries), self.size), np.float32)
        floats = np.empty((max((len(block.slots) for block in self.blocks), default=0), queries.shape[1]), np.float32)
        for block in self.blocks:
            codes = floats[: len(block.slots)]
            np.copyto(codes, block.codes)
            products[:, block.slots] = (queries * block.step) @ codes.T + (queries @ block.low)[:, None]
        return products

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        numbers, rows = self.places[slots].T
        values = np.zeros((len(slots), self.width), np.float32)
        for number in np.unique(numbers[numbers >= 0]):
            block, inside = self.blocks[number], numbers == number
            values[inside] = block.codes[rows[inside]] * block.step + block.low
        return values


@dataclass(frozen=True, eq=False)
class Centres:
    """The middle of each path's box at each key frame, in runs of whole paths."""

    size: int = 0
    runs: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    """The slot of each point, and the points as (2, points)."""

    def extended(self, size: int, pieces: Pieces) -> Self:
        runs = list(self.runs)
        for slots, column in pieces:
            paths = column.to_pylist()
            boxes = np.frombuffer(b"".join(paths), "<f8").reshape(-1, 6)[:, 2:].T
            owners = slots.astype(np.int32).repeat([len(path) // 48 for path in paths])
            points = np.ascontiguousarray((boxes[:2] + boxes[2:]) / 2, np.float32)
            if runs and len(runs[-1][0]) < 32 * _BLOCK:
                owners, points = (np.hstack(pair) for pair in zip(runs.pop(), (owners, points), strict=True))
            runs.append((owners, points))
        return replace(self, size=size, runs=tuple(runs))
