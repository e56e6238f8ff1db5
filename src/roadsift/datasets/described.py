"""Tracks with the sentences that describe them."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from roadsift.datasets.images import pack_paths
from roadsift.datasets.labelled import Labelled, divided
from roadsift.tracks.motion import Motion

Layout = Literal["cityflow", "classes", "table"]


class View(NamedTuple):
    file: str
    frame: int = 0
    """Counted from 1 if the file is a video, and 0 if it is a picture."""
    box: tuple[float, ...] | None = None
    """Left, top, width and height, unless the picture is already a crop."""


@dataclass(frozen=True, eq=False)
class Described:
    key: str
    sentences: tuple[str, ...]
    views: Sequence[View]
    """In order of time; none if the data set came without its frames."""
    motion: Motion | None = None
    sequence: np.ndarray | None = None
    """Its motion step by step."""


@dataclass(frozen=True)
class Challenge:
    """Queries whose answers are kept secret, and the tracks to rank for them."""

    queries: dict[str, tuple[str, ...]]
    tracks: list[Described]


@dataclass(frozen=True)
class DescribedData:
    root: Path
    layout: Layout
    train: list[Described]
    test: list[Described]
    held_out: bool
    """Whether the data set has no test answers of its own, so that `test` was taken from its training part."""
    notes: list[str] = field(default_factory=list)


def in_parts(
    root: Path, layout: Layout, tracks: Sequence[Described], parts: Sequence[str], notes: Sequence[str]
) -> DescribedData:
    """Test on the test part, or else on the validation part, or else on a fifth of the tracks."""
    by_key = {track.key.removeprefix(str(root)).encode("unicode_escape").decode(): track for track in tracks}
    split = divided(root, [], Labelled(pack_paths(by_key), np.zeros(len(by_key), np.int64)), parts)
    train, test = ([by_key[key.decode()] for key in part.paths.tolist()] for part in (split.train, split.test))
    return DescribedData(root, layout, train, test, split.held_out, [*notes])


def sentences_among(values: Iterable[object]) -> tuple[str, ...]:
    """The texts that have words, with plain spaces between those."""
    worded = (text for text in values if isinstance(text, str) and any(map(str.isalnum, text)))
    return tuple(unicodedata.normalize("NFC", " ".join(text.split())) for text in worded)
