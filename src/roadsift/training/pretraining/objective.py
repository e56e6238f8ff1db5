"""VehicleMAE's losses, weighted (Eq. 9)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from roadsift.models.contours import gradient_contours
from roadsift.models.mae import MaskedAutoencoder
from roadsift.training.batches import Batch
from roadsift.training.loop import Moment
from roadsift.training.pretraining.recipes import PretrainRecipe
from roadsift.training.pretraining.semantics import SemanticPrior
from roadsift.training.pretraining.structure import StructuralPrior


class PretrainObjective(nn.Module):
    """A batch holds `pixels`. It may bring `contours`, and for a semantic prior `taught` or else `teacher_pixels`."""

    def __init__(
        self,
        network: MaskedAutoencoder,
        recipe: PretrainRecipe,
        semantic: SemanticPrior | None = None,
        teacher: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.network, self._weights, self.semantic, self._teacher = network, recipe.weights, semantic, teacher
        self.structural = StructuralPrior(network, recipe.structure) if recipe.weights.structural else None

    def forward(self, batch: Batch, moment: Moment) -> dict[str, Tensor]:
        network = self.network
        pictures = network.normalise(batch["pixels"])
        order = network.shuffle(pictures)
        whole, patches = network.decode(pictures, order)
        losses = {"reconstruction": network.errors(pictures, order, patches).mean()}
        if self.structural:
            contours = batch["contours"] / 255 if "contours" in batch else gradient_contours(batch["pixels"])
            hidden, decoded = order[:, network.visible :], [whole, patches[:, network.visible :]]
            found = self.structural(network, contours, hidden, decoded, moment)
            losses["contour_class"], losses["contour_patches"] = found
        if self.semantic:
            taught = self._teacher(batch["teacher_pixels"]) if self._teacher else batch["taught"]
            losses |= self.semantic(patches, order, taught)
        return {name: weight * losses[name] for name, weight in vars(self._weights).items() if weight}

    def after_step(self, moment: Moment) -> None:
        if self.structural:
            self.structural.follow(self.network, moment)

    def compile_parts(self) -> None:
        """Blocks that are alike share their compiled code, so this takes far less time than the whole would."""
        for block in self.modules():
            if hasattr(block, "attn"):
                block.compile(dynamic=False)
        if self.structural:
            self.structural.distil = torch.compile(self.structural.distil, dynamic=False)
