"""Tell which of a camera's videos follow each other. All is done on arrays, since there may be 100,000."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from roadsift.store import rows
from roadsift.store.arrays import positions
from roadsift.store.records import Camera
from roadsift.store.timeline import Timeline
from roadsift.tracks.seams import LONGEST_GAP, LONGEST_OVERLAP


@dataclass(frozen=True, eq=False)
class Seams:
    earlier: np.ndarray
    """Rows of the sources."""
    later: np.ndarray
    gaps: np.ndarray
    """Seconds between the two by their clocks; negative for an overlap."""
    sure: np.ndarray
    stamps: np.ndarray
    """Of all that the joins at each depend on."""


@dataclass(frozen=True, eq=False)
class Recordings:
    """Arrays with a place for each source."""

    starts: np.ndarray
    """Seconds since 1970, with the correction of the clock."""
    begins: np.ndarray
    """With `ends`, where its indexed footage lies, in seconds into it."""
    ends: np.ndarray
    guesses: np.ndarray
    contents: np.ndarray
    """The sum of its tracks' stamps."""
    series: np.ndarray
    """A number for each camera name and picture size, or -1 for what is no finished video."""
    files: np.ndarray
    """For each slot, its source."""

    @classmethod
    def of(cls, timeline: Timeline, cameras: Mapping[str, Camera]) -> Self:
        def column(name: str) -> pa.Array:
            return timeline.source_column(name).combine_chunks()

        width, height, start, guesses, complete = (
            column(name).to_numpy(zero_copy_only=False) for name in ("width", "height", "start", "guess", "complete")
        )
        keys = positions(column("camera"), pa.array(list(cameras), pa.string())).astype(np.int64)
        names = np.unique([camera.name for camera in cameras.values()], return_inverse=True)[1]
        corrections = np.array([camera.correction for camera in cameras.values()])
        owners, times = rows.stretches(column("covered"))
        begins, ends = np.zeros((2, len(start)))
        begins[owners[::-1]], ends[owners] = times[::-1, 0], times[:, 1]
        series = np.where(complete & (ends > 0), names[keys] << 40 | width << 20 | height, -1)
        files, contents = timeline.files, np.zeros(len(start), np.int64)
        np.add.at(contents, files[timeline.stored], timeline.stamps[timeline.stored])
        return cls(start + corrections[keys], begins, ends, guesses, contents, series, files)

    def seams(self) -> Seams:
        """Those with tracks on both sides."""
        firsts, lasts = self.starts + self.begins, self.starts + self.ends
        order = np.lexsort((self.contents, -lasts, firsts, self.series))
        order = order[self.series[order] >= 0]
        # A clip that lies within another, as that of an alarm does, is no part of the run.
        runs = np.split(order, np.flatnonzero(np.diff(self.series[order])) + 1)
        order = np.hstack([run[np.diff(np.maximum.accumulate(lasts[run]), prepend=-np.inf) > 0] for run in runs])
        earlier, later = order[:-1], order[1:]
        gaps = (firsts[later] - lasts[earlier]).round(3)
        kept = (self.series[earlier] == self.series[later]) & (gaps >= -LONGEST_OVERLAP) & (gaps <= LONGEST_GAP)
        kept &= (self.contents[earlier] != 0) & (self.contents[later] != 0)
        earlier, later, gaps = earlier[kept], later[kept], gaps[kept]
        sure = ~(self.guesses[earlier] | self.guesses[later])
        times = (np.round(1000 * seconds) for seconds in (gaps, self.ends[earlier], self.begins[later]))
        return Seams(earlier, later, gaps, sure, rows.mixed(self.contents[earlier], self.contents[later], sure, *times))
