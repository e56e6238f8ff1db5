"""Draw what a trained model makes of pictures."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from roadsift.inference.pixels import resized
from roadsift.models.base import TrainedNetwork
from roadsift.models.contours import gradient_contours
from roadsift.models.mae import MaskedAutoencoder
from roadsift.models.setr import PartNetwork
from roadsift.models.trained import load_trained
from roadsift.progress import Progress
from roadsift.training.applying.gradcam import heat_maps
from roadsift.training.applying.inputs import Inputs, Results
from roadsift.training.machine import Machine
from roadsift.training.parts.drawing import legend, mask_of, painted

_LEAST_SIDE, _CAPTION, _GAP = 256, 26, 4


def explain(
    model: Path,
    paths: Iterable[Path],
    out: Path = Path("explained"),
    *,
    device: str = "auto",
    progress: Progress | None = None,
) -> Results:
    """Write a row of captioned panels for each picture into the folder `out`."""
    network, machine = load_trained(Path(model)), Machine(device, "float32", progress)
    inputs, side = Inputs(paths, out, machine.progress), max(network.preprocessing.size, _LEAST_SIDE)
    machine.place(network)
    for (one,) in inputs.batches(network.preprocessing.size, 1):
        picture, pixels = resized(one.pixels, side, side), torch.from_numpy(one.pixels[None]).to(machine.device)
        panels = {"input": picture} | {
            name: resized(view, side, side) for name, view in _views(network, pixels).items()
        }
        # A network that crops its input has seen nothing of the margin.
        margin = round(network.arguments.get("margin", 0) * side / network.preprocessing.size)
        panels |= {
            f"Grad-CAM: {name}": _heated(picture, heat, margin) for name, heat in heat_maps(network, pixels).items()
        }
        sheet = np.hstack([_captioned(panel, name) for name, panel in panels.items()])
        if isinstance(network, PartNetwork):
            sheet = np.vstack([sheet, legend(network.facts["labels"], sheet.shape[1])])
        if file := inputs.save(Image.fromarray(sheet), one.path, "explained", out):
            inputs.results.rows.append({"path": str(one.path), "file": file, "panels": [*panels]})
    return inputs.results


@torch.no_grad()
def _views(network: TrainedNetwork, pixels: Tensor) -> dict[str, np.ndarray]:
    """What some tasks have to show besides their heat maps."""
    if isinstance(network, PartNetwork):
        mask = mask_of(network(pixels)[0][0].cpu().numpy(), *pixels.shape[1:3])
        return {"parts": painted(pixels[0].cpu().numpy(), mask)}
    views = {"translated": network(pixels)[0]} if network.task == "translate" else {}
    if isinstance(network, MaskedAutoencoder):
        with torch.random.fork_rng([pixels.device] * pixels.is_cuda):
            torch.manual_seed(0)  # One mask, so that two models can be compared.
            views["masked"], views["reconstruction"] = network.reconstruct(pixels)
        views["contours"] = 255 * gradient_contours(pixels)[..., None].expand(-1, -1, -1, 3)
    return {name: view[0].clamp(0, 255).byte().cpu().contiguous().numpy() for name, view in views.items()}


def _heated(picture: np.ndarray, heat: np.ndarray, margin: int) -> np.ndarray:
    inner = len(picture) - 2 * margin
    levels = np.pad(cv2.resize(255 * heat, (inner, inner), interpolation=cv2.INTER_LINEAR), margin).astype(np.uint8)
    colours = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB)
    return cv2.addWeighted(picture, 0.5, colours, 0.5, 0)


def _captioned(panel: np.ndarray, caption: str) -> np.ndarray:
    tile = Image.fromarray(np.pad(panel, [(_CAPTION, _GAP), (_GAP, _GAP), (0, 0)], constant_values=255))
    caption, font = " ".join(caption.split()), ImageFont.load_default(14)
    size = min(14, max(int(14 * panel.shape[1] / font.getlength(caption)), 8))
    ImageDraw.Draw(tile).text((_GAP, 5), caption, "black", ImageFont.load_default(size))
    return np.asarray(tile)
