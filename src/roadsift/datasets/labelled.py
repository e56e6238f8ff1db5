"""Pictures with labels, in a part to train on and a part to test on."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from roadsift.datasets.images import Files

PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""What people call each part."""
_HELD_OUT = 0.2

Part = TypeVar("Part", bound=Files)


@dataclass(frozen=True, eq=False)
class Labelled(Files):
    labels: np.ndarray
    """Classes: a place in the names. Attributes: a column for each name, holding 1, 0, or -1 where unknown."""


@dataclass(frozen=True)
class LabelledData(Generic[Part]):
    root: Path
    names: list[str]
    train: Part
    test: Part
    held_out: bool
    """Whether the data set has no test part of its own, so that `test` was taken from its training part."""
    notes: list[str] = field(default_factory=list)


def divided(
    root: Path,
    names: list[str],
    pictures: Labelled,
    parts: Sequence[str],
    notes: Sequence[str] = (),
    vehicles: np.ndarray | None = None,
) -> LabelledData[Labelled]:
    """Test on the test part, or else on the validation part, or else on a fifth of each kind of picture.

    Pictures with one number in `vehicles` are held out together.
    """
    part = np.array(parts, np.str_)
    train, test = part == "train", part == ("test" if "test" in parts else "val")
    if test.any():
        return LabelledData(root, names, pictures[train], pictures[test], False, [*notes])
    test = held_out(root, pictures, kinds_of(pictures.labels), vehicles)
    return LabelledData(root, names, pictures[~test], pictures[test], True, [*notes])


def kinds_of(labels: np.ndarray) -> np.ndarray:
    """What to stratify by: each picture's class, or the rarest attribute that it has."""
    if labels.ndim == 1:
        return labels
    present = labels == 1
    rarest_first = np.argsort(present.sum(0), kind="stable")
    return np.where(present.any(1), rarest_first[present[:, rarest_first].argmax(1)], -1)


def group_of(label: str) -> str:
    """The column that an attribute comes from."""
    return label.partition("=")[0]


def held_out(root: Path, pictures: Files, kinds: np.ndarray, vehicles: np.ndarray | None = None) -> np.ndarray:
    """A fifth of each kind, by a hash of each name, so that moving the data or sorting its table changes nothing."""
    vehicles = np.arange(len(pictures)) if vehicles is None else vehicles
    names = (path.removeprefix(os.fsencode(root)) for path in pictures.paths.tolist())
    lots = np.frombuffer(b"".join(hashlib.sha256(name).digest()[:8] for name in names), "<u8")
    order = np.argsort(lots)
    leaders = order[np.sort(np.unique(vehicles[order], return_index=True)[1])]
    kinds = kinds[leaders]
    alike = (leaders[kinds == kind] for kind in np.unique(kinds))
    chosen = np.concatenate([members[: round(_HELD_OUT * len(members))] for members in alike])
    return np.isin(vehicles, vehicles[chosen])
