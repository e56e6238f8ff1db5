"""Read a data set's pictures, and run a network over them."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from accelerate.utils import gather_object

from roadsift.errors import UnreadableError, UsageError
from roadsift.footage.pictures import read_picture
from roadsift.inference.pixels import resized
from roadsift.models.base import TrainedNetwork
from roadsift.progress import Progress, Unit
from roadsift.training.machine import Machine

_KEPT_BYTES = 256 * 2**20
_BATCH = 32


class Pictures:
    """Pictures by number. As many as fit a small budget stay decoded, which is all of a small data set."""

    def __init__(self, paths: np.ndarray) -> None:
        self.paths = paths
        self._kept: dict[int, np.ndarray] = {}
        self._room = _KEPT_BYTES

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> np.ndarray:
        if (pixels := self._kept.get(number)) is None:
            pixels = read_picture(Path(os.fsdecode(self.paths[number]))).pixels
            if pixels.nbytes <= self._room:
                self._kept[number], self._room = pixels, self._room - pixels.nbytes
        return pixels

    def check(self, progress: Progress) -> None:
        """Name an unreadable picture now, and not at the end of a long job."""
        if faults := self._faults(progress):
            raise UsageError(_some_of(faults))

    def readable(self, progress: Progress) -> np.ndarray:
        """The numbers of the pictures that can be read. The others are counted in a note."""
        faults = self._faults(progress)
        if faults and len(faults) == len(self):
            raise UsageError(f"No picture can be read. {_some_of(faults)}")
        if faults:
            progress.note(f"Skipping {len(faults):,} of {len(self):,} pictures. {_some_of(faults)}")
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
            for numbers in map(np.ndarray.tolist, batched(np.arange(len(self)), 1024)):
                faults |= {one: text for one, text in zip(numbers, readers.map(fault, numbers), strict=True) if text}
                advance(len(numbers))
        return faults


def _some_of(faults: dict[int, str]) -> str:
    return " ".join([*faults.values()][:3]) + f" And {len(faults) - 3:,} more." * (len(faults) > 3)


def batched(numbers: np.ndarray, size: int = _BATCH) -> Iterator[np.ndarray]:
    return (numbers[first : first + size] for first in range(0, len(numbers), size))


def outputs(
    network: TrainedNetwork,
    picture: Callable[[int], np.ndarray],
    count: int,
    machine: Machine,
    run: Callable[..., tuple[torch.Tensor, ...]] | None = None,
    *columns: np.ndarray,
) -> list[np.ndarray]:
    """Each output of a network, or of `run`, for `count` pictures in order. It also gets their rows of `columns`."""
    machine.place(network.eval())
    side = network.preprocessing.size

    def work(numbers: list[int]) -> list[np.ndarray]:
        pixels = np.stack([*readers.map(lambda number: resized(picture(number), side, side), numbers)])
        return run_batch(run or network, machine, pixels, *(column[numbers] for column in columns))

    with ThreadPoolExecutor() as readers:
        return in_shares("Running the model", count, work, machine)


def run_batch(run: Callable[..., tuple[torch.Tensor, ...]], machine: Machine, *inputs: np.ndarray) -> list[np.ndarray]:
    with torch.inference_mode(), machine.autocast():
        results = run(*(torch.from_numpy(one).to(machine.device) for one in inputs))
    return [result.float().cpu().numpy() for result in results]


def in_shares(
    title: str, count: int, work: Callable[[list[int]], list[np.ndarray]], machine: Machine, unit: Unit = "pictures"
) -> list[np.ndarray]:
    """Work through `count` items in batches, each item in just one process, and give every process all results."""
    share, parts = np.array_split(np.arange(count), machine.processes)[machine.rank], []
    with machine.progress.task(title, len(share), unit) as advance:
        for numbers in batched(share):
            parts.append(work(numbers.tolist()))
            advance(len(numbers))
    return [np.concatenate(output) for output in zip(*gather_object(parts), strict=True)]
