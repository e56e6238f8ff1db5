"""Batches by number. Every random choice is seeded by that number, whichever process makes it."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from roadsift.errors import RoadsiftError
from roadsift.training.machine import Machine

Batch = dict[str, Tensor]


def as_batch(**columns: ArrayLike) -> Batch:
    """Each column has a row, or an array, for each example."""
    return {name: torch.from_numpy(np.asarray(column)) for name, column in columns.items()}


def shuffled_batch(count: int, size: int, number: int, seed: int) -> np.ndarray:
    """The items of one batch, where each epoch of count // size batches is a new shuffle."""
    epoch, place = divmod(number, count // size)
    return _shuffle(count, seed, epoch)[place * size : (place + 1) * size]


@lru_cache(maxsize=4)
def _shuffle(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


class _Seeded(Dataset):
    def __init__(self, batch: Callable[[int], Batch], seed: int) -> None:
        self._batch, self._seed = batch, seed

    def __getitem__(self, number: int) -> Batch | RoadsiftError:
        seed_randomness(self._seed, number, 0)
        try:
            return self._batch(number)
        except RoadsiftError as error:  # raised in a loader, it would arrive wrapped in a traceback
            return error


def loaded(make: Callable[[int], Batch], numbers: range, seed: int, machine: Machine) -> Iterator[Batch]:
    """The batches on the device. Each leaves torch seeded for the step that takes it."""
    options: dict[str, Any] = {"num_workers": machine.loaders, "pin_memory": machine.device.type == "cuda"}
    if machine.loaders:
        options |= {"multiprocessing_context": "fork", "worker_init_fn": lambda _: cv2.setNumThreads(0)}
    loader = DataLoader(_Seeded(make, seed), batch_size=None, sampler=numbers, **options)
    for number, batch in zip(numbers, loader, strict=True):
        if isinstance(batch, RoadsiftError):
            raise batch
        seed_randomness(seed, number, 1)
        yield {name: value.to(machine.device, non_blocking=True) for name, value in batch.items()}


def seed_randomness(*numbers: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))
