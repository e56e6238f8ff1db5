"""What training and scoring have in common for the two tasks that give whole pictures labels."""

from pathlib import Path

import numpy as np
import torch
from pydantic import Field
from torch import nn

from roadsift.datasets.labelled import Labelled, LabelledData, kinds_of
from roadsift.errors import UnreadableError, UsageError
from roadsift.files import replacing
from roadsift.footage.files import fingerprint
from roadsift.models.base import TrainedNetwork
from roadsift.models.starts import Start
from roadsift.training import runs
from roadsift.training.augment import Augmentation, augmented, erasure
from roadsift.training.loop import Batch, Stage, fit, shuffled_batch
from roadsift.training.machine import Machine
from roadsift.training.pictures import Pictures, outputs
from roadsift.training.tuning import TuningRecipe, rates, share_of

_SEEN = "trained-on.npy"


class LabellingRecipe(TuningRecipe):
    batch: int = Field(ge=2)
    least_steps: int = Field(default=0, ge=0)
    """A small data set gets more epochs, to reach so many steps."""
    augmentation: Augmentation


class Lesson:
    """The readable pictures that a recipe trains on."""

    def __init__(self, data: LabelledData, recipe: LabellingRecipe, machine: Machine) -> None:
        self._data, self._recipe, self._machine = data, recipe, machine
        if not data.train:
            raise UsageError(f"{data.root} has no training part.")
        held = [f"There is no test part, so {len(data.test):,} pictures are held out for `evaluate`."] * data.held_out
        for note in data.notes + held:
            machine.progress.note(note)
        self._chosen = data.train[share_of(kinds_of(data.train.labels), recipe.share, recipe.seed)]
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

        def save() -> None:
            with replacing(out / _SEEN) as path:
                np.save(path, np.unique(_contents(self._data.train)))
            network.save(out, origin)

        least = recipe.least_steps * recipe.schedule.accumulate * machine.processes / (count // size)
        schedule = recipe.schedule.but(epochs=max(recipe.schedule.epochs, least))
        fit(
            Stage(network.task, objective, batch, count // size, schedule, rates(objective, recipe)),
            recipe,
            out,
            machine,
        )
        machine.once(save)
        return {"model": str(out), "images": count, "skipped": len(self._chosen) - count, "labels": len(names)}


def part_to_score(data: LabelledData, model: Path, machine: Machine) -> Labelled:
    """The data set's own. Failing that, every picture that was not in the model's training part.

    So a data set that has grown since cannot leak, and one that the model never met is scored whole.
    """
    notes, test = [*data.notes], data.test
    if (model / _SEEN).exists():
        try:
            seen = np.load(model / _SEEN)
        except (OSError, ValueError, EOFError) as error:
            raise UsageError(f"{model / _SEEN} is damaged. Delete it, or run the training command again.") from error
        if data.held_out:
            test = Labelled(*map(np.concatenate, zip(vars(data.train).values(), vars(test).values(), strict=True)))
        met = machine.once(lambda: np.isin(_contents(test), seen[seen != 0]))
        if met.any() and data.held_out:
            notes.append(f"There is no test part. Leaving out the {met.sum():,} pictures of the model's training part.")
            test = test[~met]
        elif met.any():
            notes.append(f"{met.sum():,} test pictures were in the model's training part too, so its scores flatter.")
    elif data.held_out:
        notes.append("There is no test part, so the fifth that training holds out is scored.")
    for note in notes:
        machine.progress.note(note)
    if not test:
        raise UsageError(f"{data.root} has no pictures to test on that the model was not trained on.")
    return test


def predictions(network: TrainedNetwork, test: Labelled, machine: Machine) -> tuple[Labelled, np.ndarray]:
    """The pictures that can be read, and their probabilities."""
    pictures = Pictures(test.paths)
    rows = machine.once(lambda: pictures.readable(machine.progress))
    return test[rows], outputs(network, lambda number: pictures[int(rows[number])], len(rows), machine)[0]


def some_names(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)


def _contents(files: Labelled) -> np.ndarray:
    """A number for each file's bytes, and 0 if it cannot be read."""

    def content(row: int) -> int:
        try:
            return int(fingerprint(files.path(row))[:15], 16)
        except UnreadableError:
            return 0

    return np.fromiter(map(content, range(len(files))), np.int64, len(files))
