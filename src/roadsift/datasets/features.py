"""Embeddings that another program made, as an .npz file to be scored."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from roadsift.datasets.images import numbered
from roadsift.datasets.protocols import cameras_cross
from roadsift.errors import UsageError

_SIDES = ("query", "gallery")
_NEEDED = ("query", "gallery", "query_ids", "gallery_ids", "query_cameras", "gallery_cameras")


@dataclass(frozen=True, eq=False)
class Features:
    """Embeddings are float32, (items, width). Labels are int64, and -1 is unknown."""

    query: np.ndarray
    gallery: np.ndarray
    query_ids: np.ndarray
    gallery_ids: np.ndarray
    query_cameras: np.ndarray
    gallery_cameras: np.ndarray
    gallery_tracks: np.ndarray | None = None

    @property
    def junk(self) -> bool:
        """Whether the junk rule can apply. With one dummy camera it would drop every match."""
        return cameras_cross(self.query_ids, self.query_cameras, self.gallery_ids, self.gallery_cameras)


def read_features(path: Path) -> Features:
    arrays = _load(path)
    query, gallery = (_embeddings(path, side, arrays[side]) for side in _SIDES)
    if query.shape[1] != gallery.shape[1]:
        raise UsageError(f"{path}: query is {query.shape[1]} wide, but gallery is {gallery.shape[1]} wide.")
    query_ids, gallery_ids = _labels(path, arrays, "query_ids", "gallery_ids")
    query_cameras, gallery_cameras = _labels(path, arrays, "query_cameras", "gallery_cameras")
    tracks = _labels(path, arrays, "gallery_tracks")[0] if "gallery_tracks" in arrays else None
    if not (np.intersect1d(query_ids, gallery_ids) >= 0).any():
        raise UsageError(f"{path}: none of query_ids is in gallery_ids, so there is nothing to score.")
    return Features(query, gallery, query_ids, gallery_ids, query_cameras, gallery_cameras, tracks)


def _load(path: Path) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(path):
        raise UsageError(
            f"{path} {'is not an .npz file. Write it with numpy.savez' if path.exists() else 'does not exist'}."
        )
    try:
        with np.load(path, allow_pickle=False) as archive:
            if missing := [name for name in _NEEDED if name not in archive]:
                raise UsageError(f"{path} lacks these arrays: {', '.join(missing)}. Give -1 for an unknown camera.")
            return {name: archive[name] for name in (*_NEEDED, "gallery_tracks") if name in archive}
    except UsageError:
        raise
    except Exception as error:  # A damaged archive or header can raise nearly anything.
        raise UsageError(
            f"{path} must hold undamaged arrays of numbers or strings, not Python objects: {error}"
        ) from error


def _embeddings(path: Path, name: str, values: np.ndarray) -> np.ndarray:
    if values.ndim != 2 or not values.size or values.dtype.kind not in "fiu":
        raise UsageError(f"{path}: {name} must be numbers shaped (items, width), not {values.dtype} {values.shape}.")
    values = values.astype(np.float32, copy=False)
    if len(broken := np.flatnonzero(~np.isfinite(values).all(1))):
        raise UsageError(f"{path}: {name} has NaN or infinity in {len(broken):,} rows, first in row {broken[0]}.")
    return values


def _labels(path: Path, arrays: dict[str, np.ndarray], *names: str) -> list[np.ndarray]:
    """Arrays of labels as numbers, with one number for a string in all of them."""
    parts = []
    for name in names:
        side, labels = name.partition("_")[0], arrays[name]
        if labels.size != len(arrays[side]) or labels.squeeze().ndim > 1:
            raise UsageError(f"{path}: {name} is shaped {labels.shape}, but {side} has {len(arrays[side]):,} rows.")
        if labels.dtype.kind not in "iuSU" and not (labels.dtype.kind == "f" and (np.modf(labels)[0] == 0).all()):
            raise UsageError(f"{path}: {name} must be whole numbers or strings.")
        parts.append(labels.ravel())
    texts = [part.dtype.kind in "SU" for part in parts]
    if not any(texts):
        return [part.astype(np.int64) for part in parts]
    if not all(texts):
        raise UsageError(f"{path}: {' and '.join(names)} must both be numbers, or both be strings.")
    joined = np.concatenate([np.strings.decode(part, "latin-1") if part.dtype.kind == "S" else part for part in parts])
    return np.split(
        numbered(np.where(joined == "-1", "", joined)), np.cumsum([len(part) for part in parts[:-1]], dtype=int)
    )
