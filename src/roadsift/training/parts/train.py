"""Train a part segmentation model."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from roadsift.datasets.coco import read_coco
from roadsift.datasets.images import Files
from roadsift.datasets.masks import IGNORED, mirrored
from roadsift.errors import UsageError
from roadsift.models.setr import PartNetwork, UpsamplingHead
from roadsift.models.starts import find_start
from roadsift.progress import Progress
from roadsift.training import runs
from roadsift.training.held_out import part_to_train, remember
from roadsift.training.loop import Batch, Moment, Stage, fit, seed_randomness, shuffled_batch
from roadsift.training.machine import Machine
from roadsift.training.parts.examples import LabelledPictures, example
from roadsift.training.parts.recipes import RECIPES, PartRecipe
from roadsift.training.recipes import load_recipe
from roadsift.training.tuning import initialise, rates, share_of


def train(
    data: Path,
    out: Path,
    recipe: PartRecipe | str | Path = "cpu",
    *,
    init: str | Path | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> dict[str, object]:
    """Train on a COCO file or folder, and write a model folder. A rerun carries on where it stopped."""
    recipe, found, out = load_recipe(recipe, RECIPES), read_coco(Path(data)), Path(out)
    machine, mirror = Machine(device, recipe.precision, progress), mirrored(found.names)
    masked = part_to_train(found, machine.progress)
    if mirror is None and recipe.flip:
        machine.progress.note("Some part has a side but no twin on the other side, so pictures are not mirrored.")
    masked = masked[share_of(np.zeros(len(masked)), recipe.share, recipe.seed)]
    pictures = LabelledPictures(masked)
    rows = machine.once(lambda: pictures.readable(machine.progress))
    if len(rows) < recipe.batch:
        raise UsageError(
            f"{data} is too small: it has {len(rows)} pictures to train on, and a batch takes {recipe.batch}."
        )
    start = find_start(init or recipe.encoder, machine.progress)
    seed_randomness(recipe.seed)
    preprocessing = start.preprocessing(recipe.size)
    network = PartNetwork(preprocessing, start.shape, found.names, recipe.width, recipe.stride, recipe.drop_path)
    initialise(network, start)
    objective = PartObjective(network, recipe, recipe.frozen if start.weights else 0)
    facts = [*runs.summary_of(Files(masked.paths[rows]), found.root), np.array(b"".join(masked.regions[rows]))]
    origin = runs.begin(out, "parts", recipe, facts, machine, init=start.revision, labels=found.names)

    def batch(number: int) -> Batch:
        chosen = rows[shuffled_batch(len(rows), recipe.batch, number, recipe.seed)].tolist()
        examples = [
            example(pictures[i], masked.mask(i, found.names), mirror, recipe, preprocessing.size) for i in chosen
        ]
        pixels, masks = (torch.from_numpy(np.stack(column)) for column in zip(*examples, strict=True))
        return {"pixels": pixels, "masks": masks}

    stage = Stage("parts", objective, batch, len(rows) // recipe.batch, recipe.schedule, rates(objective, recipe))
    fit(stage, recipe, out, machine)
    machine.once(lambda: remember(found.train, out))
    machine.once(lambda: network.save(out, origin))
    return {"model": str(out), "images": len(rows), "skipped": len(masked) - len(rows), "labels": found.names}


class PartObjective(nn.Module):
    def __init__(self, network: PartNetwork, recipe: PartRecipe, frozen: float) -> None:
        super().__init__()
        self.network, self._recipe, encoder = network, recipe, network.encoder
        depth, classes = len(encoder.blocks), len(network.facts["labels"])
        self._read_after = [max(round(share * depth), 1) for share in recipe.auxiliary]
        self.auxiliary = nn.ModuleList(UpsamplingHead(encoder, recipe.width, classes, 2) for _ in self._read_after)
        if count := round(frozen * depth):
            encoder.requires_grad_(False)
            nn.ModuleList([*encoder.blocks[count:], encoder.norm]).requires_grad_(True)

    def forward(self, batch: Batch, moment: Moment) -> dict[str, Tensor]:
        encoder, masks = self.network.encoder, batch["masks"].long()
        tokens = [encoder.embed(self.network.normalise(batch["pixels"]))]
        for block in encoder.blocks:
            tokens.append(block(tokens[-1]))

        def loss(head: nn.Module, read: Tensor) -> Tensor:
            return pixel_loss(head(read, masks.shape[-1]), masks, self._recipe.balance)

        return {"pixels": loss(self.network.head, encoder.norm(tokens[-1]))} | {
            f"auxiliary {number}": self._recipe.auxiliary_weight * loss(head, tokens[after])
            for number, (head, after) in enumerate(zip(self.auxiliary, self._read_after, strict=True), 1)
        }


def pixel_loss(logits: Tensor, masks: Tensor, balance: float) -> Tensor:
    """The weighted mean of the labelled pixels' cross-entropy."""
    counts = masks.flatten().bincount(minlength=IGNORED + 1)[: logits.shape[1]]
    return functional.cross_entropy(logits, masks, counts.clamp(min=1).float() ** -balance, ignore_index=IGNORED)
