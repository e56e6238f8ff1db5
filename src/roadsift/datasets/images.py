"""A list of pictures with their labels, held as arrays."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class Files:
    """Parallel arrays with a row per file. A loader's workers would each end up copying a list of objects."""

    paths: np.ndarray
    """Absolute paths, as bytes."""

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def path(self, row: int) -> Path:
        return Path(os.fsdecode(self.paths[row]))


@dataclass(frozen=True, eq=False)
class Images(Files):
    identities: np.ndarray
    """int64; -1 is unknown."""
    cameras: np.ndarray
    """int64; -1 is unknown."""
    tracks: np.ndarray
    """int64; an image with no track has one of its own."""

    @classmethod
    def of(
        cls,
        paths: Iterable[str | Path] = (),
        identities: ArrayLike = UNKNOWN,
        cameras: ArrayLike = UNKNOWN,
        tracks: ArrayLike = UNKNOWN,
    ) -> Self:
        packed = pack_paths(paths)
        identities, cameras, tracks = (
            np.full(len(packed), labels, np.int64) for labels in (identities, cameras, tracks)
        )
        alone = tracks == UNKNOWN
        tracks[alone] = tracks.max(initial=UNKNOWN) + 1 + np.arange(alone.sum())
        return cls(packed, identities, cameras, tracks)

    @classmethod
    def join(cls, parts: Sequence["Images"]) -> Self:
        """Several data sets as one. Labels are numbered from 0, and no two parts share one."""
        return cls(
            np.concatenate([part.paths for part in parts]),
            _apart([part.identities for part in parts]),
            _apart([part.cameras for part in parts]),
            _apart([part.tracks for part in parts]),
        )

    def followed_by(self, other: "Images") -> "Images":
        """Two parts of one data set, which share identities and cameras but not tracks."""
        return Images(
            np.concatenate([self.paths, other.paths]),
            np.concatenate([self.identities, other.identities]),
            np.concatenate([self.cameras, other.cameras]),
            _apart([self.tracks, other.tracks]),
        )


def pack_paths(paths: Iterable[str | Path]) -> np.ndarray:
    return np.array([os.fsencode(path) for path in paths], np.bytes_)


def numbered(names: ArrayLike) -> np.ndarray:
    """A number from 0 for each distinct name, in sorted order. An empty name is unknown."""
    texts = np.asarray(names, np.str_)
    return _ranks(texts, texts != "")


def _apart(parts: Sequence[np.ndarray]) -> np.ndarray:
    shifted, first = [], 0
    for labels in parts:
        ranks = _ranks(labels, labels != UNKNOWN)
        shifted.append(np.where(ranks == UNKNOWN, UNKNOWN, ranks + first))
        first += ranks.max(initial=UNKNOWN) + 1
    return np.concatenate(shifted)


def _ranks(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    ranks = np.full(len(labels), UNKNOWN, np.int64)
    ranks[known] = np.unique(labels[known], return_inverse=True)[1]
    return ranks
