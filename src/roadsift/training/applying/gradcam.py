"""Grad-CAM (Selvaraju et al. 2017): where in a picture a network found the reasons for its answer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from roadsift.training.applying.predict import chosen, labels_of

_MOST_MAPS = 4


def heat_maps(network: Any, pixels: Tensor) -> dict[str, np.ndarray]:
    """For one picture, (1, size, size, 3), a small map from 0 to 1 for each thing that the network says."""
    seen: list[list[Tensor]] = []

    def keep(_module: nn.Module, _inputs: object, output: Tensor | list[Tensor]) -> Tensor | list[Tensor]:
        # Cut off from what came before, so that only the layers after it keep a graph.
        seen.append([one.detach().requires_grad_() for one in (output if isinstance(output, list) else [output])])
        return seen[-1] if isinstance(output, list) else seen[-1][0]

    with watched_layer(network.requires_grad_(False)).register_forward_hook(keep):
        scores = _scores(network, pixels)
    maps = {}
    for name, score in [*scores.items()][:_MOST_MAPS]:
        gradients = torch.autograd.grad(score, seen[0], retain_graph=True)
        stages = [
            _scaled((_on_grid(network, gradient).mean((1, 2), keepdim=True) * _on_grid(network, features)).sum(0))
            for features, gradient in zip(seen[0], gradients, strict=True)
        ]
        alike = [functional.interpolate(one[None, None], stages[0].shape, mode="bilinear") for one in stages]
        maps[name] = _scaled(torch.cat(alike).sum((0, 1))).cpu().numpy()
    return maps


def watched_layer(network: Any) -> nn.Module:
    """Of a ViT the last block but one, as the class token reads no patch after the last. Else the feature maps."""
    if hasattr(network, "encoder"):
        return network.encoder.blocks[-2:][0]
    return network.backbone if hasattr(network, "backbone") else network.onward[8 + network.arguments["blocks"]]


def _scores(network: Any, pixels: Tensor) -> dict[str, Tensor]:
    """What is explained, by name. The picture itself is the first that the network runs on."""
    labels = labels_of(network)
    match network.task:
        case "attributes" | "classify" | "orientation":
            logits = (
                network(pixels)[1] if network.task == "orientation" else network.logits(network.normalise(pixels))
            )[0]
            odds = (logits.sigmoid() if network.task == "attributes" else logits.softmax(0)).detach().cpu().numpy()
            return {f"{labels[n]} {odds[n]:.2f}": logits[n] for n in chosen(network, odds) or [int(odds.argmax())]}
        case "parts":
            logits = network.logits(network.normalise(pixels))[0]
            mask = logits.argmax(0)
            areas = mask.flatten().bincount()
            found = [n for n in areas.argsort(descending=True).tolist() if n and areas[n]] or [0]
            return {labels[n]: logits[n][mask == n].sum() for n in found}
        case "translate":
            return {"change": (network(pixels)[0] - pixels).abs().mean()}
        case "reid" if not hasattr(network, "encoder") and len(network.damping):
            # An embedding names no class. A whitened one is centred, so its length is how unlike others it is.
            return {"embedding": network(pixels)[0].square().sum()}
        case _:
            # These have all but one length, so what counts is what sets them apart from an empty picture's.
            own, empty = (network(one)[0] for one in (pixels, torch.full_like(pixels, 128)))
            return {"embedding": -functional.cosine_similarity(own, empty.detach()).sum()}


def _on_grid(network: Any, values: Tensor) -> Tensor:
    """(channels, rows, columns)."""
    if values.ndim == 4:
        return values[0].detach()
    return values[0, network.encoder.prefix :].detach().T.unflatten(1, (network.encoder.grid,) * 2)


def _scaled(heat: Tensor) -> Tensor:
    return heat.relu() / heat.max().clamp(min=1e-30)
