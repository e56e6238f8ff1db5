"""What the re-identification networks share."""

import torch
from torch import Tensor, nn

from roadsift.models.base import TrainedNetwork


class IdentifyingNetwork(TrainedNetwork):
    """Unit features, and optionally a fixed whitening of them."""

    task = "reid"
    centre: Tensor
    directions: Tensor
    damping: Tensor

    def add_whitening(self, width: int, rank: int) -> None:
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("directions", torch.zeros(rank, width))
        self.register_buffer("damping", torch.zeros(rank))

    def forward(self, pixels: Tensor, sides: Tensor | None = None) -> tuple[Tensor, ...]:
        """`sides` (batch, 2) holds each picture's camera and view as training numbered them, or -1."""
        features = self.unwhitened(pixels, sides)
        with torch.autocast(pixels.device.type, enabled=False):
            centred = features - self.centre
            if len(self.damping):
                centred = centred - (centred @ self.directions.T * self.damping) @ self.directions
        return (centred,)

    def unwhitened(self, pixels: Tensor, sides: Tensor | None = None) -> Tensor:
        raise NotImplementedError


def neck(width: int) -> nn.BatchNorm1d:
    """The batch norm without a shift that stands between the triplet loss and the classifier."""
    norm = nn.BatchNorm1d(width)
    norm.bias.requires_grad_(False)
    return norm
