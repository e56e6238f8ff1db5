"""Run a network over a data set, with each process taking a share."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from accelerate.utils import gather_object

from roadsift.inference.pixels import resized
from roadsift.models.base import TrainedNetwork
from roadsift.progress import Unit
from roadsift.training.machine import Machine

_BATCH = 32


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
        for numbers in (share[first : first + _BATCH] for first in range(0, len(share), _BATCH)):
            parts.append(work(numbers.tolist()))
            advance(len(numbers))
    return [np.concatenate(output) for output in zip(*gather_object(parts), strict=True)]
