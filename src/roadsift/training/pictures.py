"""Read a data set's pictures."""

import os
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from typing import Self

import numpy as np

from roadsift.errors import UnreadableError, UsageError
from roadsift.footage.pictures import read_picture
from roadsift.progress import Progress
from roadsift.training.machine import Machine

_KEPT_BYTES = 256 * 2**20
_CHECKED_AT_ONCE = 1024


class Pictures:
    """Pictures by number. As many as fit a small budget stay decoded, which is all of a small data set."""

    def __init__(self, paths: np.ndarray) -> None:
        self.paths = paths
        self._kept: dict[bytes, np.ndarray] = {}
        self._room = _KEPT_BYTES

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> np.ndarray:
        if (pixels := self._kept.get(path := self.paths[number])) is None:
            pixels = read_picture(Path(os.fsdecode(path))).pixels
            if pixels.nbytes <= self._room:
                self._kept[path], self._room = pixels, self._room - pixels.nbytes
        return pixels

    def only(self, rows: np.ndarray) -> Self:
        """Some of them, numbered anew, to use in place of these. What is decoded stays so."""
        some = copy(self)
        some.paths = self.paths[rows]
        return some

    def check(self, machine: Machine) -> None:
        """Name an unreadable picture now, and not at the end of a long job."""
        if faults := machine.once(lambda: self._faults(machine.progress)):
            raise UsageError(_some_of(faults))

    def readable(self, machine: Machine) -> np.ndarray:
        """The numbers of the pictures that can be read. The others are counted in a note."""
        faults = machine.once(lambda: self._faults(machine.progress))
        if faults and len(faults) == len(self):
            raise UsageError(f"No picture can be read. {_some_of(faults)}")
        if faults:
            machine.progress.note(f"Skipping {len(faults):,} of {len(self):,} pictures. {_some_of(faults)}")
        return np.delete(np.arange(len(self)), list(faults))

    def _faults(self, progress: Progress) -> dict[int, str]:
        def fault(number: int) -> str | None:
            try:
                self[number]
            except UnreadableError as error:
                return str(error)
            return None

        faults: dict[int, str] = {}
        with progress.task("Checking pictures", len(self), "pictures") as advance, ThreadPoolExecutor() as readers:
            for first in range(0, len(self), _CHECKED_AT_ONCE):
                numbers = range(len(self))[first : first + _CHECKED_AT_ONCE]
                faults |= {one: text for one, text in zip(numbers, readers.map(fault, numbers), strict=True) if text}
                advance(len(numbers))
        return faults


def _some_of(faults: dict[int, str]) -> str:
    return " ".join([*faults.values()][:3]) + f" And {len(faults) - 3:,} more." * (len(faults) > 3)
