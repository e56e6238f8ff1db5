"""What training and scoring have in common for the two tasks that give whole pictures labels."""

from pathlib import Path

import numpy as np
import torch
from pydantic import Field
from torch import nn

from roadsift.datasets.labelled import Labelled, LabelledData, kinds_of
from roadsift.models.base import TrainedNetwork
from roadsift.models.starts import Start
from roadsift.training import runs
from roadsift.training.augment import Augmentation, augmented, erasure
from roadsift.training.held_out import part_to_train, remember
from roadsift.training.loop import Batch, Stage, fit, shuffled_batch
from roadsift.training.machine import Machine
from roadsift.training.pictures import Pictures, outputs
from roadsift.training.tuning import TuningRecipe, rates, share_of


class LabellingRecipe(TuningRecipe):
    batch: int = Field(ge=2)
    least_steps: int = Field(default=0, ge=0)
    """A small data set gets more epochs, to reach so many steps."""
    augmentation: Augmentation


class Lesson:
    """The readable pictures that a recipe trains on."""

    def __init__(self, data: LabelledData[Labelled], recipe: LabellingRecipe, machine: Machine) -> None:
        self._data, self._recipe, self._machine = data, recipe, machine
        whole = part_to_train(data, machine.progress)
        self._chosen = whole[share_of(kinds_of(whole.labels), recipe.share, recipe.seed)]
        self._pictures = Pictures(self._chosen.paths)
        self._rows = machine.once(lambda: self._pictures.readable(machine.progress))
        self.labels = self._chosen.labels[self._rows]

    def teach(self, network: TrainedNetwork, objective: nn.Module, start: Start, out: Path) -> dict[str, object]:
        """The objective's batches hold `pixels`, where they `stay` unerased, and `labels`."""
        recipe, machine, count = self._recipe, self._machine, len(self._rows)
        summary, names = runs.summary_of(self._chosen[self._rows], self._data.root), network.facts["labels"]
        origin = runs.begin(out, network.task, recipe, summary, machine, init=start.revision, labels=names)
        size, side = min(recipe.batch, count), network.preprocessing.size

        def batch(number: int) -> Batch:
            chosen = shuffled_batch(count, size, number, recipe.seed)
            pixels = [augmented(self._pictures[row], side, recipe.augmentation) for row in self._rows[chosen].tolist()]
            stay = [erasure(side, recipe.augmentation)[None] for _ in chosen]
            columns = {"pixels": np.stack(pixels), "stay": np.stack(stay), "labels": self.labels[chosen]}
            return {name: torch.from_numpy(column) for name, column in columns.items()}

        least = recipe.least_steps * recipe.schedule.accumulate * machine.processes / (count // size)
        schedule = recipe.schedule.but(epochs=max(recipe.schedule.epochs, least))
        stage = Stage(network.task, objective, batch, count // size, schedule, rates(objective, recipe))
        fit(stage, recipe, out, machine)
        machine.once(lambda: remember(self._data.train, out))
        machine.once(lambda: network.save(out, origin))
        return {"model": str(out), "images": count, "skipped": len(self._chosen) - count, "labels": len(names)}


def predictions(network: TrainedNetwork, test: Labelled, machine: Machine) -> tuple[Labelled, np.ndarray]:
    """The pictures that can be read, and what the network gives for each."""
    pictures = Pictures(test.paths)
    rows = machine.once(lambda: pictures.readable(machine.progress))
    return test[rows], outputs(network, lambda number: pictures[int(rows[number])], len(rows), machine)[0]


def some_names(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)
